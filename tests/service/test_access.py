"""Nobody reads what is not theirs."""

import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from redis import Redis

from apportion_app.api import create_app
from apportion_app.routes import exports
from apportion_store.jobs import read_part
from apportion_store.keys import SCOPES, revoke_key
from tests.service.harness import (
    children,
    mock_job,
    mock_study,
    run_command,
    scripted_job,
    table_job,
    wait_until,
)

OPERATIONS = [
    (method.upper(), path, operation)
    for path, methods in create_app().openapi()["paths"].items()
    for method, operation in methods.items()
]
OPEN = {"/healthz", "/readyz", "/v1/signing-keys"}
# What each scope allows, written out apart from the code under test.
GRANTS = {
    "status": {"status"},
    "submit": {"status", "submit"},
    "manifests": {"status", "manifests"},
    "read": {"status", "manifests", "read"},
    "erase": {"status", "erase"},
    "admin": {"status", "submit", "manifests", "read", "erase", "admin"},
    "metrics": {"metrics"},
}
BODY = {"explanation": {}, "metadata": {"customer": "c1"}}


def finished_study(client, body):
    return client.post("/v1/studies", json=body, headers={"Prefer": "wait=120"}).json()


def filled(path, job_id, study_id):
    return path.format(job_id=job_id, study_id=study_id, other_id=study_id)


@pytest.fixture(scope="module")
def owner(service):
    owner = service.new_tenant()
    owner.job = service.finish(mock_job("The secret words", metadata={"customer": "c1"}), owner)
    owner.study = finished_study(owner, mock_study(1))
    return owner


@pytest.fixture(scope="module")
def by_scope(service, owner):
    assert set(GRANTS) == set(SCOPES)
    return {scope: service.client(service.key(scope, tenant=owner.tenant)) for scope in GRANTS}


@pytest.mark.parametrize(
    ("method", "path", "operation"), OPERATIONS, ids=[f"{m} {p}" for m, p, _ in OPERATIONS]
)
def test_every_route_refuses_no_key_a_wrong_scope_and_another_tenant(
    service, owner, by_scope, method, path, operation
):
    def call(client, job_id=owner.job["id"], study_id=owner.study["id"]):
        body = {"metadata": BODY["metadata"]} if path == "/v1/erasures" else BODY
        return client.request(method, filled(path, job_id, study_id), json=body if method == "POST" else None)

    if path in OPEN:
        assert call(service.client(None)).status_code == 200
        return
    assert call(service.client(None)).status_code == call(service.client("apn_0_wrong")).status_code == 401
    needed = set(operation["security"][0]["key"])
    lacking = [scope for scope, granted in GRANTS.items() if not needed <= granted]
    assert {call(by_scope[scope]).status_code for scope in lacking} == {403}
    stranger = service.new_tenant()
    seen = call(stranger)
    assert owner.job["id"] not in seen.text
    assert owner.study["id"] not in seen.text
    assert owner.tenant not in seen.text
    if "_id}" in path:
        assert seen.status_code == 404
        assert seen.json()["detail"] == call(stranger, "0" * 32, "0" * 32).json()["detail"]
    assert service.poll(owner.job, owner) == owner.job
    assert owner.get(f"/v1/studies/{owner.study['id']}").json() == owner.study


def test_a_manifests_key_sees_no_free_text_on_any_route(service, client):
    marker = uuid.uuid4().hex
    bodies = [
        scripted_job(f"{marker} words", fault=fault, metadata={marker: marker}) for fault in (None, "backend")
    ]
    ended = [service.finish(body, client) for body in bodies]
    assert marker in ended[1]["error"]["message"]
    study = finished_study(client, mock_study(2, metadata={marker: marker}))
    dashboard = service.client(service.key("manifests", tenant=client.tenant))
    answers = [
        dashboard.get(filled(path, job["id"], study["id"]))
        for method, path, _ in OPERATIONS
        if method == "GET"
        for job in ended
    ]
    assert sum(answer.is_success for answer in answers) > 20
    assert not any(marker in answer.text for answer in answers)


@pytest.mark.parametrize("path", ["jobs", "manifests", "exports/jobs", "exports/manifests"])
def test_a_manifests_key_cannot_learn_metadata_from_a_filter(owner, by_scope, path):
    for customer in ("c1", "nobody"):
        assert by_scope["manifests"].get(f"/v1/{path}?metadata=customer={customer}").status_code == 403
    assert owner.job["id"] in by_scope["read"].get(f"/v1/{path}?metadata=customer=c1").text


def test_a_wait_or_a_stream_delivers_nothing_after_its_key_is_revoked(service, client):
    key = service.key("read", "submit", tenant=client.tenant)
    caller, wait = service.client(key), {"Prefer": "wait=60"}
    job = service.submit(body := scripted_job(delay=600), client)
    wait_until(lambda: service.journal(body))
    with ThreadPoolExecutor() as pool, caller.stream("GET", f"/v1/jobs/{job['id']}/events") as events:
        polls = [
            pool.submit(caller.get, f"/v1/jobs/{job['id']}{part}", headers=wait) for part in ("", "/result")
        ]
        posted = pool.submit(caller.post, "/v1/jobs", json=table_job(), headers=wait)
        wait_until(lambda: len(client.get("/v1/jobs").json()["items"]) == 2)
        revoke_key(service.store, key.split("_")[1])
        assert [poll.result().status_code for poll in polls] == [401, 401]
        assert (posted.result().status_code, posted.result().json()["finished_at"]) == (202, None)
        assert b"succeeded" not in events.read()
    service.hurry(body)


def test_an_export_breaks_off_when_its_key_is_revoked(service, client, monkeypatch):
    key = service.key("read", tenant=client.tenant)
    for _ in range(3):
        service.finish(table_job(), client)
    read = []

    def read_then_revoke(*arguments):
        read.append(revoke_key(service.store, key.split("_")[1]))
        return read_part(*arguments)

    monkeypatch.setattr(exports, "read_part", read_then_revoke)
    assert (
        TestClient(service.app()).get("/v1/exports/values", headers={"Authorization": f"Bearer {key}"}).text
        == ""
    )
    assert read == [True]


def test_a_key_is_stored_hashed_and_stops_the_moment_it_is_revoked(service):
    folder = ["--data-dir", service.data_dir]
    key = run_command("keys", "create", "--tenant", "acme", "--scope", "submit", "--name", "shop", *folder)[
        1
    ].strip()
    _, key_id, secret = key.split("_")
    client = service.client(key)
    job = service.finish(table_job(), client)
    assert not any(secret.encode() in path.read_bytes() for path in service.data_dir.glob("apportion.db*"))
    assert run_command("keys", "revoke", key_id, *folder)[0] == 0
    assert client.get(f"/v1/jobs/{job['id']}").status_code == 401
    assert f"{key_id}\tacme\tsubmit\trevoked\tshop" in run_command("keys", "list", *folder)[1]
    assert "choose scopes" in run_command("keys", "create", "--scope", "everything", *folder)[1]
    assert "no data folder" in run_command("keys", "list", "--data-dir", service.folder / "typo")[1]


def test_no_text_or_key_reaches_logs_metrics_redis_or_a_500(service, client):
    marker = uuid.uuid4().hex
    stuck = scripted_job(f"{marker} words", delay=600, metadata={marker: marker})
    service.submit(stuck, client)
    wait_until(lambda: service.journal(stuck))
    waiting = [
        service.submit(scripted_job(f"{marker} x", fault=fault), client) for fault in ("backend", "bug")
    ]
    [socket] = re.findall(
        r"/\S+redis\.sock", " ".join(children(service.process, "redis-server")[0].cmdline())
    )
    with Redis(unix_socket_path=socket) as redis:
        wait_until(lambda: redis.keys(f"rq:job:{waiting[-1]['id']}-*"))
        queued = repr(
            [(key, redis.hgetall(key) if redis.type(key) == b"hash" else "") for key in redis.scan_iter()]
        )
    service.hurry(stuck)
    failed = [service.final(job, client) for job in waiting][-1]
    client.post("/v1/jobs", json={marker: marker}, headers={"Idempotency-Key": marker})
    client.get(f"/v1/jobs/{marker}x", params={marker: marker}, headers={"X-Request-Id": marker})
    client.get(f"/{marker}")
    with service.store.database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE access_log RENAME TO elsewhere")
    broken = client.get(f"/v1/jobs/{failed['id']}/request")
    with service.store.database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE elsewhere RENAME TO access_log")

    assert (broken.status_code, broken.json()["request_id"]) == (500, broken.headers["x-request-id"])
    wait_until(lambda: service.log.count(broken.json()["request_id"]) == 2)
    key = client.headers["authorization"].rpartition("_")[2]
    for place in (service.log, queued, service.admin.get("/metrics").text, broken.text):
        assert marker not in place
        assert key not in place
    entries = [json.loads(line) for line in service.log.splitlines() if not line.startswith("Apportion is")]
    about = {
        (entry["message"], "request_id" in entry) for entry in entries if entry.get("job_id") == failed["id"]
    }
    assert about >= {("request", True), ("job started", False), ("job finished", False)}


def test_only_the_owner_of_the_data_folder_can_read_keys_and_the_database(service):
    modes = {
        path.name: path.stat().st_mode & 0o777 for path in Path(service.data_dir).iterdir() if path.is_file()
    }
    assert modes.pop("signing.pub") == 0o644
    assert {"admin.key", "signing.key", "apportion.db", "apportion.db-wal"} <= set(modes)
    assert set(modes.values()) == {0o600}
    assert service.data_dir.stat().st_mode & 0o777 == 0o700
