"""A job that computes or waits for long neither holds the worker nor loses its work."""

import uuid

from tests.service.harness import mock_job, scripted_job, wait_until


def pondering(service, client):
    """A job whose estimator is concluding, and goes on until it is hurried."""
    body = scripted_job(words=8)
    name = str(service.folder / "journals" / uuid.uuid4().hex)
    body["config"]["explanation"] |= {"estimator": "pondering", "estimator_options": {"file": name}}
    job, file = service.submit(body, client), service.folder / name
    wait_until(file.exists)
    return job, file


def test_it_makes_way_and_is_not_begun_again(service, client):
    job, file = pondering(service, client)
    assert service.finish(scripted_job(words=3), service.new_tenant())["status"] == "succeeded"
    assert service.poll(job, client)["status"] == "running"
    file.with_suffix(".hurry").touch()
    assert service.final(job, client)["status"] == "succeeded"
    assert file.read_text() == "began\nended\n"
    assert file.name not in client.get(f"/v1/jobs/{job['id']}/manifest").text


def test_a_second_one_is_handed_back_and_a_cancel_stops_both(service, client):
    (first, first_file), (second, second_file) = pondering(service, client), pondering(service, client)
    assert service.finish(mock_job(), service.new_tenant())["status"] == "succeeded"
    wait_until(lambda: second_file.read_text().endswith("ended\nbegan\n"))
    for job in (first, second):
        client.post(f"/v1/jobs/{job['id']}/cancel")
    wait_until(lambda: all(file.read_text().endswith("ended\n") for file in (first_file, second_file)))
    assert first_file.read_text() == "began\nended\n"


def test_a_job_whose_server_is_silent_makes_way_for_other_models(service, client):
    job = service.submit(body := scripted_job(delay=600, fault="silence", words=3), client)
    wait_until(lambda: service.journal(body))
    assert service.finish(mock_job(), service.new_tenant())["status"] == "succeeded"
    service.hurry(body)
    assert service.final(job, client)["status"] == "succeeded"
    assert len(service.journal(body)) == 1 + 2**3
