"""Erasure removes a job's text from every file, and leaves its signed record valid."""

import json
import uuid

from apportion_store.jobs import get_job
from tests.service.harness import Deployment, mock_job, scripted_job, statement_in, table_job, wait_until


def in_folder(folder, needle):
    return any(needle in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def reanalyze(service, client, job, **body):
    response = client.post(f"/v1/jobs/{job['id']}/reanalyses", json={"explanation": {}, **body})
    return service.final(response.json(), client)


def test_a_marker_is_never_in_a_manifest_and_after_erasure_is_in_no_file(service, client):
    marker = uuid.uuid4().hex
    spans = {"players": "spans", "spans": [{"quote": marker, "name": marker}, {"quote": "tail"}]}
    bodies = [
        scripted_job(f"{marker} and tail", explanation=spans, metadata={marker: marker}),
        scripted_job(f"{marker} fails", fault="backend"),
        {**table_job(), "snapshot": {"players": [marker], "payoffs": [0, 1]}},
    ]
    posts = [
        client.post("/v1/jobs", json=body, headers={"Idempotency-Key": f"{marker}{n}"})
        for n, body in enumerate(bodies)
    ]
    jobs = [service.final(post.json(), client) for post in posts]
    child = reanalyze(service, client, jobs[0], explanation={"estimand": "banzhaf"})
    family = [*jobs, child, reanalyze(service, client, child, metadata={})]
    assert marker in jobs[1]["error"]["message"]
    assert marker in json.dumps(service.result(family[-1], client))
    envelopes = [client.get(f"/v1/jobs/{job['id']}/envelope").content for job in family]
    # The text is stored encrypted, so what must vanish from the files is each job's salt and key.
    stored = [get_job(service.store, client.tenant, job["id"]).secret_bytes for job in family]
    secrets = [half for secret in stored for half in (secret[:32], secret[32:])]
    assert all(in_folder(service.data_dir, secret) for secret in secrets)

    assert [client.delete(f"/v1/jobs/{job['id']}").status_code for job in jobs * 2] == [204] * 6

    assert not any(in_folder(service.data_dir, needle) for needle in [marker.encode(), *secrets])
    assert marker not in json.dumps(
        [statement_in(line) for line in client.get("/v1/chain").content.splitlines()]
    )
    assert client.get("/v1/jobs", params={"metadata": f"{marker}={marker}"}).json()["items"] == []
    assert marker not in client.get("/v1/exports/jobs").text + client.get("/v1/exports/values").text
    for job, envelope in zip(family, envelopes, strict=True):
        path = f"/v1/jobs/{job['id']}"
        assert client.get(f"{path}/request").status_code == client.get(f"{path}/bundle").status_code == 410
        assert client.get(f"{path}/result").status_code == 410
        assert client.get(f"{path}/envelope").content == envelope
        assert (
            client.get(f"{path}/manifest").json()["erasure"]["erased_at"]
            == client.get(path).json()["erased_at"]
        )
        assert client.get(f"{path}/verification").json()["verified"]
    assert client.post(f"/v1/jobs/{child['id']}/reanalyses", json={"explanation": {}}).status_code == 410


def test_erasing_a_running_job_cancels_it_first(service, client):
    job = service.submit(scripted_job(words=30, delay=0.2), client)
    wait_until(lambda: service.poll(job, client)["progress"]["evaluated"])
    assert client.delete(f"/v1/jobs/{job['id']}").status_code == 204
    assert service.finish(mock_job(), client)["status"] == "succeeded"
    assert client.get(f"/v1/jobs/{job['id']}/manifest").json()["status"] == "canceled"
    assert service.poll(job, client)["erased_at"]


def test_erasure_by_metadata_takes_one_customers_jobs_and_respects_holds(service, client):
    plain, held, parent, other = (
        service.finish(table_job(metadata={"user": user}), client) for user in (7, "7", 7, 8)
    )
    child = reanalyze(service, client, parent, metadata={})
    for job in (held, child):
        assert client.put(f"/v1/jobs/{job['id']}/hold").json()["on_hold"]
    assert client.post("/v1/erasures", json={"metadata": {}}).status_code == 422

    report = client.post("/v1/erasures", json={"metadata": {"user": 7}}).json()
    assert report == {"erased": [plain["id"]], "held": [parent["id"], child["id"], held["id"]]}
    assert client.delete(f"/v1/jobs/{parent['id']}").json()["code"] == "legal_hold"
    client.delete(f"/v1/jobs/{child['id']}/hold")
    report = client.post("/v1/erasures", json={"metadata": {"user": 7}}).json()
    assert report == {"erased": [parent["id"], child["id"]], "held": [held["id"]]}
    assert service.result(other, client) == service.result(held, client)


def test_reads_of_text_holds_and_erasures_are_logged_with_their_key(service, client):
    job = service.finish(table_job(), client)
    key = service.key("read", tenant=client.tenant)
    for part in ("", "/manifest", "/result", "/request", "/bundle"):
        service.client(key).get(f"/v1/jobs/{job['id']}{part}")
    client.get("/v1/exports/values")
    for method, part in [("PUT", "/hold"), ("DELETE", "/hold"), ("DELETE", "")]:
        client.request(method, f"/v1/jobs/{job['id']}{part}")
    first = client.get("/v1/access-log", params={"job_id": job["id"], "limit": 4}).json()
    rest = client.get("/v1/access-log", params={"cursor": first["next_cursor"]}).json()
    assert [entry["action"] for entry in first["items"]] == ["erase", "release", "hold", "export"]
    assert [entry["action"] for entry in rest["items"]] == ["bundle", "request", "result"]
    assert {entry["key_id"] for entry in rest["items"]} == {key.split("_")[1]}


def test_the_retention_period_erases_finished_jobs_unless_they_are_held(tmp_path):
    with Deployment(tmp_path, "retention_days = 0.00001") as service:
        service.start_api()
        held, unfinished, expiring = (service.submit(table_job()) for _ in range(3))
        service.admin.put(f"/v1/jobs/{held['id']}/hold")
        for job in (held, expiring):
            service.admin.post(f"/v1/jobs/{job['id']}/cancel")
        wait_until(lambda: service.poll(expiring)["erased_at"])
        assert (
            service.admin.get(f"/v1/jobs/{expiring['id']}/manifest").json()["erasure"]["reason"]
            == "retention"
        )
        assert service.poll(held)["erased_at"] is service.poll(unfinished)["erased_at"] is None
