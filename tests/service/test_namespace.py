"""The wheel takes no name but its own."""

import subprocess
import sys
import zipfile
from pathlib import Path

from tests.service.harness import Deployment, table_job

OWN = {"app/__init__.py": "app", "store.py": "store", "worker/__init__.py": "worker"}


def test_the_wheel_and_a_project_with_its_own_app_store_and_worker_both_work(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert all(path.name.startswith("apportion") for path in site.iterdir())
    for path, name in OWN.items():
        (site / path).parent.mkdir(exist_ok=True)
        (site / path).write_text(f"NAME = 'their {name}'\n")

    with Deployment(
        tmp_path / "service", environment={"PYTHONPATH": str(site), "APPORTION_CONFIG": ""}
    ) as service:
        script = "import app, store, worker, apportion_app.cli as ours\n"
        script += "print(app.NAME, store.NAME, worker.NAME, ours.__file__)"
        printed = subprocess.check_output(
            [sys.executable, "-P", "-c", script], env=service.environment, text=True
        )
        assert printed == f"their app their store their worker {site}/apportion_app/cli.py\n"
        service.serve()
        assert service.result(service.submit(table_job((0, 1, 2, 4))))["values"] == [1.5, 2.5]
