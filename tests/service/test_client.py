"""`apportion.Client` against the real service, and against a scripted one for what a network does."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

import apportion
from apportion import BackendError, CapReached, Client, RequestError, ServiceError
from tests.backends.fake_server import serving
from tests.service.harness import children, free_port, mock_job, mock_study, scripted_job, wait_until


@pytest.fixture
def python(service, client):
    with Client(f"{service.url}/", client.headers["Authorization"].removeprefix("Bearer ") + "\n") as python:
        yield python


def test_it_returns_and_raises_what_explain_does(python, capsys):
    body = mock_job("请问 can I return it", {"curves": True})
    assert python.explain(body) == apportion.explain(body)
    assert python.plan(body).evaluations >= 2
    faults = (
        mock_job(explanation={"estimater": "x"}),
        mock_job("half \ud800"),
        mock_job(metadata={"a": 1e999}),
    )
    for faulty in faults:
        with pytest.raises(RequestError) as local:
            apportion.explain(faulty)
        with pytest.raises(RequestError) as remote:
            python.explain(faulty)
        assert remote.value.args == local.value.args
    with pytest.raises(BackendError, match="the weights are missing"):
        python.explain(scripted_job(model_id="broken"))
    assert capsys.readouterr() == ("", "")


def test_a_wrong_key_or_address_is_named(service):
    with pytest.raises(ServiceError, match="unknown or revoked"):
        Client(service.url, "apn_no").plan(mock_job())
    with pytest.raises(ServiceError, match=r"no answer from http://127\.0\.0\.1"):
        Client(f"http://127.0.0.1:{free_port()}", "apn_no", patience=0).plan(mock_job())


def test_it_shows_progress_in_a_notebook_and_waits_through_a_restart(
    service, client, python, capsys, monkeypatch
):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    body = scripted_job(words=5, delay=600)
    with ThreadPoolExecutor(1) as thread:
        explaining = thread.submit(python.explain, body)
        try:
            wait_until(lambda: "starting" in capsys.readouterr().err)
            (api,) = (one for one in children(service.process) if "api" in one.cmdline())
            api.kill()
        finally:
            service.hurry(body)
        assert len(explaining.result().values) == 5
    assert len(client.get("/v1/jobs").json()["items"]) == 1


def test_an_interrupt_cancels_the_job(client, python, monkeypatch):
    monkeypatch.setattr(python, "result", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        python.explain(scripted_job(delay=600, fault="silence"))
    assert [job["status"] for job in client.get("/v1/jobs").json()["items"]] == ["canceled"]


def test_a_lost_answer_and_a_busy_service_make_one_job(service, client):
    def proxy(body):
        if len(flaky.bodies) == 1:
            return 429, {"code": "too_many_jobs", "detail": "wait"}, {"Retry-After": "0.05"}
        key = {"Idempotency-Key": flaky.headers[-1]["Idempotency-Key"]}
        accepted = client.post("/v1/jobs", json=body, headers=key).json()
        return (502, b"<html>") if len(flaky.bodies) == 2 else (202, accepted)

    with serving(proxy) as flaky:
        job_id = Client(flaky.url, "key").submit(mock_job())
    assert len(flaky.bodies) == 3
    assert [job["id"] for job in client.get("/v1/jobs").json()["items"]] == [job_id]


def test_a_daily_cap_is_an_error_at_once():
    with serving(lambda _: (429, {"code": "daily_cap", "detail": "spent"}, {"Retry-After": "2"})) as capped:
        with pytest.raises(CapReached, match="spent") as raised:
            Client(capped.url, "key").explain(mock_job())
        assert (raised.value.retry_after, len(capped.bodies)) == (2, 1)


def test_studies_from_a_list_and_from_a_file(python, tmp_path):
    body, file = mock_study(3), tmp_path / "logs.jsonl"
    logs, config = body["snapshots"], body["config"]
    file.write_text("\r\n".join(map(json.dumps, logs)), "utf-16")
    assert python.plan_study(file, config=config).conversations == 3
    first, second = python.study(iter(logs), config=config), python.study(str(file), config=config)
    assert {one.text for one in first.summary().players} >= {"Be brief.", "Ferns grow here."}
    assert {one.difference for one in first.compare(second).players} == {0}
    assert [one.fixed[0].text for one in second.results()] == [f"Where is order {n}?" for n in range(3)]
    file.write_text(json.dumps(logs[0]) + "\n" + json.dumps({"messages": []}))
    with pytest.raises(RequestError, match="line 2"):
        python.study(file, config=config)
