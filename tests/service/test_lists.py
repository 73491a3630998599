"""Lists and exports over HTTP. tests/store/test_search.py tries the filters in every combination."""

import csv
import io
import json

from tests.service.harness import mock_job, table_job


def test_filters_cursors_and_etags(service, client):
    bodies = [table_job(metadata={"user": "a=b"}), mock_job(), table_job(explanation={"estimand": "banzhaf"})]
    bodies[1]["config"]["backend"]["model_id"] = "my stub"
    first, second, third = (service.finish(body, client) for body in bodies)

    def found(**query):
        jobs = [job["id"] for job in client.get("/v1/jobs", params=query).json()["items"]]
        assert jobs == [one["job_id"] for one in client.get("/v1/manifests", params=query).json()["items"]]
        return jobs

    assert found(model="table", status="succeeded", estimator="exact") == [third["id"], first["id"]]
    assert found(model="my stub") == found(model="mock:my stub") == [second["id"]]
    assert found(estimand="banzhaf") == [third["id"]]
    assert found(metadata="user=a=b") == [first["id"]]
    assert found(created_from=second["created_at"], created_before=third["created_at"]) == [second["id"]]
    assert found(created_from="2000-01-01", status="failed") == []
    assert client.get("/v1/jobs", params={"created_from": "2027"}).json()["field"] == "created_from"

    page = client.get("/v1/manifests", params={"limit": 2})
    unchanged = {"If-None-Match": page.headers["etag"]}
    assert client.get("/v1/manifests", params={"limit": 2}, headers=unchanged).status_code == 304
    service.finish(table_job(), client)
    assert client.get("/v1/manifests", params={"limit": 2}, headers=unchanged).status_code == 200
    assert found(cursor=page.json()["next_cursor"]) == [first["id"]]


def test_exports_hold_every_row_and_text_stays_text_in_a_spreadsheet(service, client):
    names = ["=1+1", "+1", "-1", "@x", "\t=1", "007", 'a,"b"\nc', "日本"]
    job = service.finish({"snapshot": {"players": names, "payoffs": [-n for n in range(256)]}}, client)

    def rows(name):
        exported = client.get(f"/v1/exports/{name}", params={"format": "csv"}).content
        return list(csv.DictReader(io.StringIO(exported.decode("utf-8-sig"), newline="")))

    assert [row["text"] for row in rows("values")] == [f"'{name}" for name in names[:6]] + names[6:]
    assert [float(row["value"]) for row in rows("values")] == service.result(job, client)["values"]
    assert [
        json.loads(line)["text"] for line in client.get("/v1/exports/values").content.splitlines()
    ] == names
    [listed], [manifest] = rows("jobs"), rows("manifests")
    assert (listed["id"], listed["progress.evaluated"]) == (manifest["job_id"], manifest["evaluations"])
    for name in ("jobs", "manifests"):
        assert [client.get(f"/v1/exports/{name}").json()] == client.get(f"/v1/{name}").json()["items"]
