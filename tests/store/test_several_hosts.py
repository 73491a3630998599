"""The roles of docker-compose.yml as plain processes, on PostgreSQL."""

import shlex
import subprocess
from pathlib import Path

import yaml

from apportion_store.archive.verification import verify_job
from apportion_store.core import open_store
from apportion_store.jobs import get_job
from apportion_store.settings import ServiceSettings
from tests.service.harness import (
    APPORTION,
    Deployment,
    free_port,
    mock_job,
    scripted_job,
    wait_until,
)

COMPOSE = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())["services"]


def test_the_compose_roles_ride_out_a_database_crash_and_restore_from_a_dump(postgresql, tmp_path):
    with Deployment(tmp_path, database_url=postgresql.new_database()) as service:
        service.start_redis()
        port = str(free_port())
        service.url = f"http://127.0.0.1:{port}"
        for role in ("api", "worker"):
            names = {name.removeprefix("APPORTION_").lower() for name in COMPOSE[role]["environment"]}
            assert {"database_url", "redis_url"} <= names & set(ServiceSettings.model_fields)
            command = shlex.split(COMPOSE[role]["command"].replace("0.0.0.0", "127.0.0.1"))
            service.spawn([*APPORTION, *command], APPORTION_REDIS_URL=service.redis_url, APPORTION_PORT=port)
        service.wait_for("/readyz")
        service.admin = service.client((service.data_dir / "admin.key").read_text().strip())
        job = service.submit(body := scripted_job(delay=0.2))
        wait_until(lambda: service.poll(job)["progress"]["evaluated"])

        postgresql.crash()
        try:
            refused = service.admin.post("/v1/jobs", json=mock_job())
            assert (refused.status_code, refused.json()["code"]) == (503, "unavailable")
            assert service.admin.get("/readyz").json()["database"] is False
            service.hurry(body)
        finally:
            postgresql.start()
        assert service.result(job) == service.result(service.submit(twin := scripted_job()))
        assert len(service.journal(body)) == len(service.journal(twin))
        assert len(service.admin.get("/v1/jobs").json()["items"]) == 2

        assert "pg_dump" in service.command("backup", tmp_path / "keys").stdout
        restored_url = postgresql.new_database()
        dump = subprocess.check_output(
            [postgresql.programs / "pg_dump", "--format=custom", service.database_url]
        )
        subprocess.run([postgresql.programs / "pg_restore", "--dbname", restored_url], input=dump, check=True)
    restored = open_store(ServiceSettings(data_dir=tmp_path / "keys", database_url=restored_url))
    assert verify_job(restored, get_job(restored, "default", job["id"])).values == "passed"
    restored.database.engine.dispose()
