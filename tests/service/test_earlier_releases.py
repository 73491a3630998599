"""What each release stored (see tests/fixtures/make.py) still opens, verifies and resumes."""

import json
import shutil
from pathlib import Path

import pytest
from sqlalchemy import select

from apportion.schema.study import Summary
from apportion_store.tables import holds, spending
from tests.service.harness import PATIENCE, Deployment, mock_study, run_command, table_job

RELEASES = sorted(path.parent for path in (Path(__file__).parents[1] / "fixtures").glob("*/bundle.zip"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_the_first_release_is_kept():
    assert RELEASES[0].name == "0.1.0"


@each_release
def test_its_bundle_verifies(release):
    code, printed = run_command("verify", release / "bundle.zip", "--key", release / "signing.pub")
    assert code == 0, printed
    assert "values follow from the ledger" in printed


@each_release
def test_its_data_folder_opens_whole_and_its_unfinished_jobs_end(release, tmp_path):
    with Deployment(tmp_path) as service:
        shutil.unpack_archive(release / "data.zip", service.data_dir)
        service.serve()
        admin = service.admin
        jobs = [service.final(job) for job in admin.get("/v1/jobs", params={"limit": 500}).json()["items"]]
        assert sorted(job["status"] for job in jobs if job["status"] != "succeeded") == ["canceled", "failed"]
        assert sum(bool(job["erased_at"]) for job in jobs) == 1
        for job in jobs:
            report = admin.get(f"/v1/jobs/{job['id']}/verification").json()
            has_values = job["status"] == "succeeded" and not job["erased_at"]
            assert (report["verified"], report["values"]) == (True, "passed" if has_values else "skipped"), (
                job
            )

        [held] = admin.get("/v1/jobs", params={"metadata": "case=held"}).json()["items"]
        assert admin.delete(f"/v1/jobs/{held['id']}").json()["code"] == "legal_hold"
        child = admin.post(f"/v1/jobs/{held['id']}/reanalyses", json={"explanation": {"estimand": "banzhaf"}})
        assert service.result(child.json())["values"] == pytest.approx([1 / 16] * 5)
        body = table_job(metadata={"case": "queued"})
        assert admin.post("/v1/jobs", json=body, headers={"Idempotency-Key": "first"}).json() in jobs

        for name, path in {"chain": "/v1/chain", "head": "/v1/chain/head"}.items():
            (tmp_path / name).write_bytes(admin.get(path).content)
        options = ["--head", tmp_path / "head", "--key", service.data_dir / "public-keys"]
        assert run_command("verify-chain", tmp_path / "chain", *options)[1].startswith(
            f"OK: {len(jobs) + 2} "
        )

        if (release / "studies.json").exists():
            assert_studies_end_and_charges_stay(service, json.loads((release / "studies.json").read_text()))


def assert_studies_end_and_charges_stay(service, shown):
    shop = service.client(service.key("admin", tenant="shop"))
    ids, summaries = {}, {}
    for listed in shop.get("/v1/studies").json()["items"]:
        case, path = listed["metadata"]["case"], f"/v1/studies/{listed['id']}"
        study = shop.get(path, headers={"Prefer": f"wait={PATIENCE}"}).json()
        assert study["status"] == "succeeded", study
        assert study["checks"]["succeeded"] == study["checks"]["total"]
        ids[case], summaries[case] = study["id"], Summary(**shop.get(f"{path}/summary").json())
    assert summaries["finished"] == Summary(**shown["summary"])
    assert summaries["checking"].cut.status == summaries["finished"].cut.status == "passed"
    assert summaries["running"].conversations == 3
    body = json.dumps(mock_study(3, metadata={"case": "running"}))
    retried = shop.post("/v1/studies", content=body, headers={"Idempotency-Key": "first"})
    assert retried.json()["id"] == ids["running"]

    for checks in (False, True):
        jobs = shop.get(f"/v1/studies/{ids['finished']}/jobs", params={"checks": checks}).json()["items"]
        assert {shop.get(f"/v1/jobs/{job['id']}/verification").json()["values"] for job in jobs} == {"passed"}
    # The API shows only today's charges, and this service has no cap, so it adds none.
    with service.store.database.read() as connection:
        assert sum(connection.scalars(select(spending.c.tokens))) == shown["charged_tokens"] > 0
        assert not connection.execute(select(holds)).all()
