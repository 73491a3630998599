"""Bodies that are too large, too deep or malformed, against an API with little memory or disk to spare."""

import json
import sys
import time
from typing import Annotated

import psutil
import pytest
from fastapi import APIRouter, Body, Depends
from fastapi.testclient import TestClient

from apportion_app.bodies import JobRequest
from apportion_app.posted import Posted, PostedRoute
from tests.service.harness import Deployment, mock_job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits another process through prlimit")

MIB = 2**20
VALID = json.dumps(mock_job("HERE", metadata={"n": 1})).encode()
LIKE_A_JPEG = b"/9j/" * (MIB // 4)


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """An API alone: no Redis, no worker."""
    with Deployment(tmp_path_factory.mktemp("limits"), environment={"MALLOC_ARENA_MAX": "1"}) as service:
        service.api = psutil.Process(service.start_api().pid)
        service.submit(mock_job("word " * 1000))
        service.api.rlimit(psutil.RLIMIT_AS, (service.api.memory_info().vms + 256 * MIB,) * 2)
        yield service


def endless():
    for _ in range(512):
        yield b" " * MIB


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        pytest.param(lambda: b" " * (4 * MIB + 1), 413, "max_body_bytes", id="declared size"),
        pytest.param(lambda: VALID.replace(b"HERE", b"a" * 5 * MIB), 413, "max_body_bytes", id="one word"),
        pytest.param(lambda: b'["%b"%b]' % (LIKE_A_JPEG, b",0" * 3 * MIB), 413, "max_body_bytes", id="after"),
        pytest.param(lambda: b'["%b"]' % (LIKE_A_JPEG * 25), 413, "max_media_bytes", id="media"),
        pytest.param(
            lambda: json.dumps(mock_job("a", {"spans": [{"quote": LIKE_A_JPEG.decode() * 5}]})),
            413,
            "max_body_bytes",
            id="media in a setting",
        ),
        pytest.param(
            lambda: b'{"snapshot":{},"%b":1}' % (LIKE_A_JPEG * 9), 422, "unknown key", id="long key"
        ),
        pytest.param(endless, 413, "max_body_bytes", id="streamed size"),
        pytest.param(lambda: b"[" * 4 * MIB, 422, "nested", id="open brackets"),
        pytest.param(lambda: VALID.replace(b"1}", b"[" * 200 + b"]" * 200 + b"}"), 422, "nested", id="deep"),
        pytest.param(
            lambda: b'{"snapshot":{"messages":[' + b"{}," * MIB + b"{}]}}", 422, "messages", id="wide"
        ),
        pytest.param(lambda: VALID.replace(b"HERE", b"a " * MIB), 422, "limit", id="long text"),
        pytest.param(lambda: VALID.replace(b"1}", b"NaN}"), 422, "NaN", id="NaN"),
        pytest.param(lambda: VALID.replace(b"1}", b"1e999}"), 422, "finite", id="infinity"),
        pytest.param(lambda: VALID.replace(b"1}", b"9" * MIB + b"}"), 422, "digits", id="long number"),
        pytest.param(lambda: VALID.replace(b"HERE", rb"\ud800"), 422, "surrogate", id="surrogate"),
        pytest.param(lambda: VALID.replace(b"HERE", rb"\u0000"), 422, "NUL", id="NUL"),
        pytest.param(lambda: VALID.replace(b"HERE", b"\xff"), 422, "UTF-8", id="not UTF-8"),
        pytest.param(lambda: b'{"\\ud800":1,"\\ud800":2}', 422, "twice", id="duplicate key"),
        pytest.param(lambda: b"", 422, "JSON", id="empty"),
    ],
)
def test_a_hostile_body_is_refused_quickly_under_a_memory_cap(capped, body, status, cause):
    cpu = sum(capped.api.cpu_times()[:2])
    response = capped.admin.post("/v1/jobs", content=body())
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert cause in response.json()["detail"]
    assert len(response.content) < 2000
    assert sum(capped.api.cpu_times()[:2]) - cpu < 3


@pytest.mark.parametrize(
    "kind", [None, "application/json", "application/x-www-form-urlencoded", "text/plain; charset=utf-8"]
)
def test_a_body_is_read_alike_under_any_content_type_and_kept_as_posted(capped, kind):
    headers, saved = {"Content-Type": kind} if kind else {}, b"\xef\xbb\xbf" + VALID + b"\r\n"
    job = capped.admin.post("/v1/jobs", content=saved, headers=headers).json()
    assert capped.admin.get(f"/v1/jobs/{job['id']}/request").content == saved
    for path in ("/v1/jobs", "/v1/plans", "/v1/erasures", f"/v1/jobs/{job['id']}/reanalyses"):
        twice = capped.admin.post(path, content=b'{"metadata": 1, "metadata": 2}', headers=headers)
        assert "stands twice" in twice.json()["detail"]


def test_no_body_is_read_without_a_key(capped):
    assert capped.client(None).post("/v1/jobs", content=b" " * 5 * MIB).status_code == 401


@pytest.mark.parametrize(
    "path",
    ["/v1/jobs/%00", "/v1/jobs?model=%00&cursor=%ff", "/v1/jobs?staus=failed", "/v1/jobs?limit=0", "/v1/x"],
)
def test_a_malformed_address_gets_a_problem(capped, path):
    response = capped.admin.get(path)
    assert response.status_code in (404, 422)
    assert response.headers["content-type"] == "application/problem+json"


def test_a_wrong_method_is_told_the_right_ones(capped):
    response = capped.admin.patch("/v1/jobs/x")
    assert (response.status_code, response.headers["allow"]) == (405, "GET, DELETE")


def test_a_full_disk_gives_503_and_no_half_written_job(capped):
    before = capped.admin.get("/v1/jobs").json()["items"]
    log_size = (capped.data_dir / "apportion.db-wal").stat().st_size
    capped.api.rlimit(psutil.RLIMIT_FSIZE, (log_size + 20_000, psutil.RLIM_INFINITY))
    body = mock_job("word " * 60, metadata={"try": time.time()})
    body["snapshot"]["padding"] = "x" * (log_size + 100_000)
    headers = {"Idempotency-Key": "disk"}
    refused = capped.admin.post("/v1/jobs", json=body, headers=headers)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
    assert capped.admin.get("/v1/jobs").json()["items"] == before
    assert capped.admin.get("/readyz").json()["database"] is False
    capped.api.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
    assert capped.admin.get("/readyz").json()["database"] is True
    job = capped.admin.post("/v1/jobs", json=body, headers=headers).json()
    assert capped.admin.get("/v1/jobs").json()["items"] == [job, *before]
    assert capped.admin.get(f"/v1/jobs/{job['id']}/request").json() == body


def test_a_route_with_a_body_also_gets_its_query_and_dependencies(capped):
    router, app = APIRouter(route_class=PostedRoute), capped.app()

    @router.post("/v1/added")
    def added(
        body: Annotated[Posted[JobRequest], Body()], count: int, seven: Annotated[int, Depends(lambda: 7)]
    ):
        return [body.parse().metadata, count, seven]

    app.include_router(router)
    here = TestClient(app, headers={"Authorization": capped.admin.headers["authorization"]})
    assert here.post("/v1/added?count=2", content=VALID).json() == [{"n": 1}, 2, 7]
    assert here.post("/v1/added?count=two", content=VALID).json()["field"] == "count"
