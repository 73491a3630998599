"""Studies through the API, with a real worker."""

import csv
import io
import json
import uuid

import pytest
from fastapi.testclient import TestClient

from apportion_store.studies.records import get_study
from tests.service.harness import PATIENCE, mock_job, mock_study, scripted_job, wait_until
from tests.service.test_erasure import in_folder

WAIT = {"Prefer": f"wait={PATIENCE}"}


def as_lines(study):
    settings = {key: value for key, value in study.items() if key != "snapshots"}
    return "\r\n".join(map(json.dumps, [settings, *study["snapshots"]])).encode("utf-8-sig")


def scripted_study(*bodies):
    return {"snapshots": [body["snapshot"] for body in bodies], "config": bodies[0]["config"]}


def echo_study(size, **fields):
    """The scripted model repeats the first message of the user, and so has no use for the second."""
    [script, _] = (job := scripted_job(explanation={"players": "sentences"}))["snapshot"]["messages"]
    turns = [
        ("user", "Doors open early. Keys cost more."),
        ("assistant", "Yes."),
        ("user", "Ferns grow here."),
    ]
    messages = [script, *({"role": role, "content": content} for role, content in turns)]
    snapshots = [{"messages": messages, "metadata": {"customer": f"c{index}"}} for index in range(size)]
    return {"snapshots": snapshots, "config": job["config"], **fields}


def post(client, study, **headers):
    response = client.post("/v1/studies", content=as_lines(study), headers=headers)
    assert response.status_code == 202, response.text
    return response.json(), response.headers["location"]


def test_a_study_is_planned_run_summarized_compared_and_erased(service, client):
    marker = uuid.uuid4().hex
    body = echo_study(8, metadata={"week": marker})
    plan = client.post("/v1/study-plans", json=body).json()
    assert client.get("/v1/studies").json() == {"items": [], "next_cursor": None}
    study, path = post(client, body, **WAIT, **{"Idempotency-Key": "monday"})
    assert post(client, body, **{"Idempotency-Key": "monday"})[0] == study == client.get(path).json()
    assert (study["status"], study["jobs"]["succeeded"], study["metadata"]) == (
        "succeeded",
        8,
        {"week": marker},
    )

    first = client.get(f"{path}/jobs", params={"limit": 5}).json()
    members = (
        first["items"] + client.get(f"{path}/jobs", params={"cursor": first["next_cursor"]}).json()["items"]
    )
    assert [job["study"] for job in members] == [
        {"id": study["id"], "index": n, "round": 0} for n in range(8)
    ]
    assert (
        sum(job["progress"]["planned"] for job in members)
        == plan["evaluations"] - plan["check_evaluations"] + plan["guide_evaluations"]
    )
    checks = client.get(f"{path}/jobs", params={"checks": True}).json()["items"]
    assert len(checks) == study["checks"]["succeeded"] >= 8
    for job in (members[3], checks[-1]):
        assert client.get(f"/v1/jobs/{job['id']}/verification").json()["verified"]
        assert client.get(f"/v1/jobs/{job['id']}/manifest").json()["study_id"] == study["id"]

    summary = client.get(f"{path}/summary").json()
    rows = [
        json.loads(row)
        for row in client.get("/v1/exports/values", params={"study": study["id"]}).iter_lines()
    ]
    for player in summary["players"]:
        values = [row["value"] for row in rows if row["text"] == player["text"]]
        assert (player["conversations"], player["mean"]) == (8, pytest.approx(sum(values) / 8))
    assert (rows[0]["model"], rows[0]["value_fn"]) == (members[0]["model"], summary["value_fn"])
    assert rows[0]["metadata"] == {"week": marker, "customer": "c7"}
    table = client.get(f"{path}/summary", params={"format": "csv"}).content.decode("utf-8-sig")
    assert [row["text"] for row in csv.DictReader(io.StringIO(table))] == [
        one["text"] for one in summary["players"]
    ]
    assert [one["text"] for one in summary["players"] if one["safe_to_cut"]] == ["Ferns grow here."]

    shorter, _ = post(client, echo_study(3), **WAIT)
    comparison = client.get(f"{path}/comparisons/{shorter['id']}").json()
    assert comparison["conversations"] == 3
    assert all(low <= 0 <= high for low, high in (one["interval"] for one in comparison["players"]))
    table = client.get(f"{path}/comparisons/{shorter['id']}", params={"format": "csv"}).content
    assert [
        (row["text"], float(row["difference"]), [float(row["low"]), float(row["high"])])
        for row in csv.DictReader(io.StringIO(table.decode("utf-8-sig")))
    ] == [(one["text"], one["difference"], one["interval"]) for one in comparison["players"]]
    assert service.new_tenant().get(f"{path}/comparisons/{shorter['id']}").status_code == 404
    page = client.get("/v1/studies", params={"limit": 1}).json()
    assert page["items"] + client.get("/v1/studies", params={"cursor": page["next_cursor"]}).json()[
        "items"
    ] == [shorter, study]
    log = client.get("/v1/access-log", params={"job_id": members[0]["id"]}).json()["items"]
    assert [entry["action"] for entry in log] == ["summary"] * 3 + ["export", "summary"]

    secret = get_study(service.store, client.tenant, study["id"]).secret_bytes
    client.put(f"/v1/jobs/{checks[-1]['id']}/hold")
    assert client.delete(path).json()["code"] == "legal_hold"
    assert client.get(path).json() == study
    client.delete(f"/v1/jobs/{checks[-1]['id']}/hold")
    assert [client.delete(path).status_code for _ in range(2)] == [204, 204]
    erased = client.get(path).json()
    assert (erased["erased_members"], erased["metadata"], bool(erased["erased_at"])) == (8, {}, True)
    assert (
        client.get(f"{path}/summary").status_code
        == client.get(f"/v1/jobs/{checks[0]['id']}/request").status_code
        == 410
    )
    assert not any(in_folder(service.data_dir, needle) for needle in (marker.encode(), secret[32:]))


@pytest.mark.parametrize(("fault", "status"), [(None, "succeeded"), ("backend", "failed")])
def test_a_study_fails_only_if_every_member_does(client, fault, status):
    study, path = post(
        client, scripted_study(*(scripted_job(words=3, fault=one) for one in ("backend", fault))), **WAIT
    )
    assert (study["status"], study["error"] and study["error"]["code"]) == (status, fault and "no_result")
    failed = client.get(f"{path}/jobs", params={"status": "failed"}).json()["items"]
    assert len(failed) == study["jobs"]["failed"] == 2 - client.get(f"{path}/summary").json()["conversations"]


def test_single_jobs_pass_a_running_study_which_has_a_summary_and_can_be_canceled(service, client):
    quick = [scripted_job("same words here") for _ in range(2)]
    study, path = post(
        client, scripted_study(*quick, *(scripted_job(words=30, delay=0.1) for _ in range(20)))
    )
    wait_until(lambda: client.get(path).json()["jobs"]["succeeded"] == 2)
    for poster in (service.new_tenant(), client):
        assert service.finish(mock_job(), poster)["status"] == "succeeded"
    summary = client.get(f"{path}/summary").json()
    assert (summary["conversations"], len(summary["players"]), summary["cut"]["status"]) == (
        2,
        3,
        "unchecked",
    )
    assert client.post(f"{path}/cancel").json()["status"] == "canceled"
    study = client.get(path, headers=WAIT).json()
    assert (study["jobs"]["succeeded"], study["jobs"]["canceled"]) == (2, 20)
    assert sum(bool(job["started_at"]) for job in client.get(f"{path}/jobs").json()["items"]) <= 5


def test_a_refusal_names_the_line_or_the_limit_and_leaves_no_job(service, client):
    small = TestClient(service.app(max_study_bytes=4000, max_body_bytes=600, max_unfinished_jobs=4))
    lines = as_lines(mock_study(3))
    refusals = [
        (lines + b'\n{"messages": [}\n', 422, "line 5: not valid JSON"),
        (lines + b'\n{"messages": [{"role": "nobody", "content": "x"}]}', 422, "line 5: snapshot.messages"),
        (lines + b"\n" + json.dumps(mock_job("long " * 200)).encode(), 422, "line 5: this is over the limit"),
        (as_lines(mock_study(5)), 422, "line 6: a study has at most 4"),
        (as_lines(mock_study(2, webhook="nowhere")), 422, "webhook: no endpoint"),
        (b"", 422, "no conversation"),
        (iter([lines] * 9), 413, "max_study_bytes"),
    ]
    for content, status, detail in refusals:
        problem = small.post("/v1/studies", content=content, headers=client.headers).json()
        assert (problem["status"], detail in problem["detail"]) == (status, True), problem
    assert client.get("/v1/jobs").json()["items"] == client.get("/v1/studies").json()["items"] == []
