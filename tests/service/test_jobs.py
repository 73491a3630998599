"""A job from submission to result, over HTTP."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from apportion import explain
from tests.service.harness import mock_job, scripted_job, table_job, wait_until
from tests.service.plugin.scripted import CHUNK


def started(service, job, client):
    return wait_until(lambda: service.poll(job, client)["progress"]["evaluated"])


@pytest.mark.parametrize(("estimand", "value"), [("shapley", 0.25), ("banzhaf", 0.125)])
def test_the_four_word_example_gives_each_estimand_its_own_values(service, client, estimand, value):
    explanation = {
        "estimator": "exact",
        "estimand": estimand,
        "absence_policy": "pad",
        "archive": {"path": ""},
    }
    body = {
        "snapshot": {"turns": [{"messages": [{"role": "user", "text": "cancel my old plan"}]}]},
        "config": {"backend": {"kind": "mock", "model_id": "stub"}, "explanation": explanation},
    }
    response = client.post("/v1/jobs", json=body)
    job = response.json()
    assert (response.status_code, job["status"], job["progress"]["planned"]) == (202, "queued", 16)
    assert (response.headers["location"], response.headers["retry-after"]) == (f"/v1/jobs/{job['id']}", "1")
    result = service.result(job, client)
    manifest = client.get(f"/v1/jobs/{job['id']}/manifest").json()
    assert result["values"] == pytest.approx([value] * 4)
    assert (
        result["estimand"]
        == manifest["estimand"]
        == manifest["config"]["explanation"]["estimand"]
        == estimand
    )
    assert "retry-after" not in client.get(f"/v1/jobs/{job['id']}").headers


@pytest.mark.parametrize(
    "body", [table_job(), mock_job("one two three four five six seven eight nine 十 👩‍👩‍👧")]
)
def test_the_result_equals_the_librarys_and_the_request_is_kept_as_posted(service, client, body):
    posted = json.dumps(body, indent=3).encode("utf-8-sig")
    job = client.post("/v1/jobs", content=posted, headers={"Prefer": "respond-async, wait=100"}).json()
    assert job["status"] == "succeeded"
    assert service.result(job, client) == explain(body).model_dump(mode="json")
    assert client.get(f"/v1/jobs/{job['id']}/request").content == posted


@pytest.mark.parametrize(
    ("body", "field", "remedy"),
    [
        (mock_job(" "), "snapshot", "nothing to attribute"),
        ({**mock_job(), "config": {"backend": {"model_id": "gpt-9"}}}, "config.backend.model_id", "choose"),
        (mock_job("a b c d e f g h", {"budget": {"evaluations": 3}}), "config.explanation.budget", "raise"),
        (mock_job("a " * 60, {"estimator": "exact"}), "config.explanation.estimator", "auto"),
        (mock_job(explanation={"estimater": "exact"}), "config.explanation.estimater", "estimator"),
        (mock_job(explanation={"archive": {"path": "ledger"}}), "config.explanation.archive", "omit"),
        (mock_job(webhook="billing"), "webhook", "operator"),
        (mock_job(deadline_seconds=0), "deadline_seconds", "greater than 0"),
    ],
)
@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/plans"])
def test_a_bad_request_names_its_field_and_remedy_and_stores_nothing(client, path, body, field, remedy):
    response = client.post(path, json=body)
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert response.json()["field"] == field
    assert remedy in response.json()["detail"]
    assert client.get("/v1/jobs").json()["items"] == []


def test_a_plan_says_what_the_job_then_does(service, client):
    body = scripted_job()
    plan = client.post("/v1/plans", json=body).json()
    assert service.journal(body) == []
    result = service.result(service.submit(body, client), client)
    assert (plan["players"], plan["estimator"]) == (result["labels"], result["estimator"])
    assert len(service.journal(body)) <= plan["model_calls"]


def test_offers_name_models_and_estimators_but_no_paths(service, client):
    models = client.get("/v1/models")
    assert {"first", "mock", "table"} <= {model["model_id"] for model in models.json()}
    assert str(service.folder) not in models.text
    assert {"auto", "exact"} <= {estimator["name"] for estimator in client.get("/v1/estimators").json()}


def test_concurrent_posts_with_one_idempotency_key_make_one_job(service, client):
    def post(body, client=client, **options):
        return client.post("/v1/jobs", content=json.dumps(body, **options), headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(8) as pool:
        [job_id] = {response.json()["id"] for response in pool.map(post, [mock_job()] * 16)}
    assert post(mock_job(), indent=2, sort_keys=True).json()["id"] == job_id
    refused = post(mock_job("Another text"))
    assert (refused.status_code, refused.json()["field"]) == (422, "Idempotency-Key")
    assert len(client.get("/v1/jobs").json()["items"]) == 1
    assert post(mock_job(), service.new_tenant()).json()["id"] != job_id


def test_a_retry_gets_its_job_after_the_model_is_undeclared(service, client):
    parent = service.finish(scripted_job(words=3), client)
    posts = {
        "/v1/jobs": scripted_job(words=3),
        f"/v1/jobs/{parent['id']}/reanalyses": {"explanation": {"estimand": "banzhaf"}},
    }
    without_it = TestClient(service.app(), headers={"Authorization": client.headers["authorization"]})
    for path, body in posts.items():
        key = {"Idempotency-Key": path}
        first = client.post(path, json=body, headers=key).json()
        for api in (client, without_it):
            assert api.post(path, content=json.dumps(body, indent=1), headers=key).json()["id"] == first["id"]
            assert (
                api.post(path, json=body | {"deadline_seconds": 9}, headers=key).json()["field"]
                == "Idempotency-Key"
            )
        assert without_it.post(path, json=body, headers={"Idempotency-Key": "new"}).status_code == 422


def test_cancel_stops_within_a_chunk_and_leaves_a_signed_record(service, client):
    body = scripted_job(words=30, delay=0.2)
    job = service.submit(body, client)
    started(service, job, client)
    assert client.get(f"/v1/jobs/{job['id']}/result").json()["code"] == "unfinished"
    canceled = client.post(f"/v1/jobs/{job['id']}/cancel").json()
    assert canceled["status"] == "canceled"
    assert service.finish(mock_job(), client)["status"] == "succeeded"
    # The first prompt is the full one, which gives the answer to explain.
    assert len(service.journal(body)) <= 1 + canceled["progress"]["evaluated"] + CHUNK
    assert client.post(f"/v1/jobs/{job['id']}/cancel").json() == service.poll(job, client) == canceled
    assert client.get(f"/v1/jobs/{job['id']}/result").json()["code"] == "no_result"
    assert client.get(f"/v1/jobs/{job['id']}/verification").json()["verified"]


def test_a_deadline_ends_a_job_that_is_stuck_and_one_that_is_still_waiting(service, client):
    stuck = scripted_job(delay=600, deadline_seconds=2)
    jobs = [service.submit(body, client) for body in (stuck, scripted_job(deadline_seconds=0.5))]
    try:
        assert [service.final(job, client)["error"]["code"] for job in jobs] == ["deadline_exceeded"] * 2
    finally:
        service.hurry(stuck)


def test_events_report_progress_and_end_with_the_final_state(service, client):
    body, events = scripted_job(delay=0.1), []
    with client.stream("GET", f"/v1/jobs/{service.submit(body, client)['id']}/events") as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        lines = filter(None, stream.iter_lines())
        for name in lines:
            events.append((name, json.loads(next(lines).removeprefix("data: "))["progress"]["evaluated"]))
            if events[-1][1]:
                service.hurry(body)
    names, counts = zip(*events, strict=True)
    assert (set(names[:-1]), names[-1]) == ({"event: progress"}, "event: succeeded")
    assert list(counts) == sorted(counts)
    assert counts[-1] == 192
    assert any(0 < count < 192 for count in counts)


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        (scripted_job(model_id="broken"), "backend_error", "the weights are missing"),
        (scripted_job("some words", fault="backend"), "backend_error", "cannot answer some words"),
        (scripted_job(fault="bug"), "internal_error", "ValueError"),
    ],
)
def test_a_failing_model_fails_its_job_with_the_reason_and_no_other(service, client, body, code, message):
    failed = service.finish(body, client)
    assert (failed["status"], failed["error"]["code"]) == ("failed", code)
    assert message in failed["error"]["message"]
    assert service.finish(mock_job(), client)["status"] == "succeeded"


def test_long_jobs_and_a_backlog_make_way_for_a_short_job_and_pay_nothing_twice(service, client):
    backlog = [scripted_job(words=35, delay=0.3) for _ in range(20)]
    jobs = [service.submit(body, client) for body in backlog]
    started(service, jobs[0], client)
    other = service.new_tenant()
    short = service.finish(scripted_job(words=3), other)
    assert short["status"] == "succeeded"
    assert not any(job["finished_at"] for job in client.get("/v1/jobs").json()["items"])
    assert sum(bool(service.journal(body)) for body in backlog) < 10
    for job in jobs[1:]:
        client.post(f"/v1/jobs/{job['id']}/cancel")
    service.hurry(backlog[0])
    undisturbed = scripted_job(words=35)
    assert service.result(jobs[0], client) == service.result(service.submit(undisturbed, other), other)
    assert len(service.journal(backlog[0])) == len(service.journal(undisturbed))


def test_a_tenant_over_its_backlog_gets_429_and_others_do_not(service, client):
    stuck = scripted_job(delay=600)
    try:
        jobs = [service.submit(stuck, client) for _ in range(60)]
        refused = client.post("/v1/jobs", json=mock_job())
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
        service.submit(mock_job(), service.new_tenant())
        client.post(f"/v1/jobs/{jobs[-1]['id']}/cancel")
        service.submit(mock_job(), client)
    finally:
        service.hurry(stuck)


def test_metrics_count_the_queue_the_evaluations_and_backend_errors(service, client):
    def read():
        families = text_string_to_metric_families(service.admin.get("/metrics").text)
        samples = [one for family in families for one in family.samples]
        return {one.name: one.value for one in samples if one.labels == {"model": "scripted:second"}}

    before, stuck = read(), scripted_job(delay=600, words=3, model_id="second")
    service.submit(stuck, client)
    wait_until(lambda: service.journal(stuck))
    waiting = service.submit(scripted_job(fault="backend", model_id="second"), client)
    during = read()
    service.hurry(stuck)
    service.final(waiting, client)
    wait_until(lambda: read()["apportion_job_seconds_count"] == before["apportion_job_seconds_count"] + 2)
    assert (during["apportion_queue_depth"], during["apportion_jobs_running"]) == (1, 1)
    assert during["apportion_queue_age_seconds"] > 0
    grown = {name: value - before[name] for name, value in read().items()}
    assert (grown["apportion_evaluations_total"], grown["apportion_backend_errors_total"]) == (8, 1)
