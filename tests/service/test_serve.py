"""`apportion serve` as a newcomer and an operator meet it."""

import json
import re
import signal
import socket
import subprocess
import sys

import pytest

from apportion.backends.declarations import DEFAULT_MODEL_ID
from tests.service.harness import Deployment, alive, children, mock_job, run_command, scripted_job, wait_until


def has_torch(process):
    return sys.platform == "linux" and any("libtorch" in mapped.path for mapped in process.memory_maps())


def test_the_example_runs_on_the_real_model_and_its_record_outlives_a_restart(tmp_path):
    folder = tmp_path / ("a folder with spaces, 100% 'long' " + "x" * 120)
    with Deployment(folder, f'[[models]]\nkind = "transformers"\nmodel_id = "{DEFAULT_MODEL_ID}"') as service:
        process = service.serve("--example")
        wait_until(lambda: "Ctrl-C stops" in service.log, 220)
        assert "shapley values" in service.log
        assert "lost its job" not in service.log, "the lease lapsed under PyTorch"
        fetch = re.search(r"curl .*/result", service.log)[0]
        result = json.loads(subprocess.run(fetch, shell=True, capture_output=True, check=True).stdout)
        assert sum(result["values"]) == pytest.approx(result["grand_value"] - result["base_value"])
        assert result["grand_value"] > result["base_value"]
        [manifest] = service.admin.get("/v1/manifests").json()["items"]
        assert re.fullmatch("[0-9a-f]{40}", manifest["model"]["revision"])
        assert (manifest["model"]["dtype"], manifest["answer_source"]) == ("float32", "given")
        [api], everyone = children(process, "--fd"), children(process)
        assert not has_torch(api)

        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        assert not any(map(alive, everyone))

        key = service.admin.headers["authorization"]
        process = service.serve()
        assert service.admin.headers["authorization"] == key
        assert service.result({"id": manifest["job_id"]}) == result
        assert service.admin.get(f"/v1/jobs/{manifest['job_id']}/manifest").json() == manifest

        change = {"explanation": {"normalizer": "abs_sum"}}
        derived = service.admin.post(f"/v1/jobs/{manifest['job_id']}/reanalyses", json=change).json()
        assert service.result(derived)["values"] == pytest.approx(result["values"])
        assert not any(map(has_torch, children(process))), "a reanalysis loaded the model"


def test_killing_serve_leaves_no_process_and_a_backup_resumes_its_job(tmp_path):
    with Deployment(tmp_path / "live") as live, Deployment(tmp_path / "restored") as restored:
        process = live.serve()
        done = live.finish(mock_job())
        result = live.result(done)
        running = live.submit(body := scripted_job(delay=0.3))
        wait_until(lambda: live.poll(running)["progress"]["evaluated"])
        assert run_command("backup", restored.data_dir, "--data-dir", live.data_dir)[0] == 0
        assert "name a new folder" in run_command("backup", restored.data_dir, "--data-dir", live.data_dir)[1]
        everyone = children(process)
        process.kill()
        wait_until(lambda: not any(map(alive, everyone)))

        restored.hurry(body)
        restored.serve()
        assert restored.result(done) == result
        assert restored.result(running) == restored.result(restored.submit(twin := scripted_job()))
        assert len(restored.journal(body)) < len(restored.journal(twin))
        assert restored.admin.get(f"/v1/jobs/{running['id']}/verification").json()["verified"]


def test_a_busy_folder_or_port_is_a_plain_error(service, tmp_path):
    second = service.command("serve", "--port", "0")
    assert (second.returncode, second.stderr[:32]) == (1, "error: another `apportion serve`")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = service.command("serve", "--data-dir", tmp_path, "--port", taken.getsockname()[1])
    assert (busy.returncode, len(busy.stderr.splitlines())) == (1, 1)
    assert "choose another --port" in busy.stderr


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("prot = 1", "prot"),
        ("port = ", "cannot read"),
        ('[[models]]\nkind = "api"\nmodel_id = "m"', "base_url"),
    ],
)
def test_a_bad_config_file_is_a_plain_error(tmp_path, config, cause):
    (tmp_path / "bad.toml").write_text(config)
    code, printed = run_command("serve", "--config", tmp_path / "bad.toml")
    assert code == 1
    assert cause in printed


def test_help_imports_nothing_heavy():
    heavy = "{'torch', 'numpy', 'fastapi', 'sqlalchemy', 'pydantic'}"
    script = f"import sys, apportion_app.cli; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
