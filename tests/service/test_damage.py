"""One job whose stored data was changed hides no other, and can still be erased."""

import csv
import io
import json

import pytest
from sqlalchemy import text

from tests.dashboard.visitor import Visitor
from tests.service.harness import table_job

ITS_RECORD = "(tenant, position) = (SELECT tenant, manifest_position FROM jobs WHERE id = :id)"
ITS_NUMBER = "number = (SELECT number FROM jobs WHERE id = :id)"
# What is done to the job, and the exports that then show it as damaged.
DAMAGE = {
    "UPDATE jobs SET metadata = x'00ff' WHERE id = :id": {"jobs"},
    "UPDATE jobs SET metadata = 'text' WHERE id = :id": {"jobs"},
    "UPDATE jobs SET created_at = 1e300, started_at = 'noon' WHERE id = :id": {"jobs"},
    "UPDATE jobs SET manifest_position = 1 WHERE id = :id": {"manifests"},
    "UPDATE jobs SET status = 'failed', erasure_position = 1 WHERE id = :id": {"manifests"},
    f"UPDATE records SET statement = x'00ff' WHERE {ITS_RECORD}": {"manifests"},
    f"DELETE FROM records WHERE {ITS_RECORD}": {"manifests"},
    f"UPDATE contents SET result = x'00ff' WHERE {ITS_NUMBER}": {"values"},
    f"DELETE FROM contents WHERE {ITS_NUMBER}": {"values"},
    f"UPDATE job_secrets SET secret = x'00ff' WHERE {ITS_NUMBER}": {"jobs", "values"},
}


@pytest.mark.parametrize(("change", "shown_in"), DAMAGE.items(), ids=range(len(DAMAGE)))
def test_a_damaged_job_is_marked_among_the_others(service, client, change, shown_in):
    older, victim, newer = (service.finish(table_job(metadata={"user": 7}), client) for _ in range(3))
    with service.store.database.write() as connection:
        connection.execute(text(change), {"id": victim["id"]})

    first, middle, last = client.get("/v1/jobs").json()["items"]
    assert (first, middle["id"], "damage" in middle, last) == (newer, victim["id"], "jobs" in shown_in, older)
    manifests = client.get("/v1/manifests").json()
    assert [one["job_id"] for one in manifests["damaged"]] == [victim["id"]] * ("manifests" in shown_in)
    assert len(manifests["items"]) + len(manifests["damaged"]) == 3
    for name in ("jobs", "manifests", "values"):
        lines = list(map(json.loads, client.get(f"/v1/exports/{name}").text.splitlines()))
        table = client.get(f"/v1/exports/{name}?format=csv").content.decode("utf-8-sig")
        for rows in (lines, list(csv.DictReader(io.StringIO(table)))):
            damaged = {row.get("id") or row["job_id"]: bool(row.get("damage")) for row in rows}
            assert damaged.pop(victim["id"], False) == (name in shown_in)
            assert damaged == {newer["id"]: False, older["id"]: False}
    assert client.get("/v1/chain").text.count("\n") == 3 - (" records " in change)
    assert client.get(f"/v1/jobs/{victim['id']}/verification").json()["verified"] is False
    visitor = Visitor(service).sign_in(service.key("read", tenant=client.tenant))
    assert ("Damaged" in visitor.read()) == ("jobs" in shown_in)
    assert "Verification failed" in visitor.job(victim, "/report")

    erased = client.post("/v1/erasures", json={"metadata": {"user": 7}}).json()["erased"]
    assert erased == [newer["id"], victim["id"], older["id"]]
