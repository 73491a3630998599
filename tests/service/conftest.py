import pytest

from tests.service.harness import Deployment


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One `apportion serve` with one worker, for tests that break nothing."""
    with Deployment(
        tmp_path_factory.mktemp("service"), "turn_seconds = 0.3\nmax_unfinished_jobs = 60"
    ) as service:
        service.process = service.serve()
        yield service


@pytest.fixture
def client(service):
    """The admin of a new tenant. What it leaves unfinished is canceled."""
    client = service.new_tenant()
    yield client
    for job in client.get("/v1/jobs", params={"limit": 500}).json()["items"]:
        if not job["finished_at"]:
            client.post(f"/v1/jobs/{job['id']}/cancel")
