"""Install what would be released, outside the checkout, and use it as a newcomer would.

python -m scripts.check_release wheel|git

wheel: no extras, a job on the `api` backend, submitted by a client generated from openapi/.
git:   the committed HEAD with the model extra, and the example job on the real model.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.backends.fake_server import completion, last_message, serving
from tests.service.harness import free_port, wait_until

ROOT = Path(__file__).parents[1].resolve()
PINNED = f"--constraint={ROOT / 'constraints.txt'}"
GENERATED_CLIENT = """
import sys
from apportion_client import AuthenticatedClient
from apportion_client.api.archive import get_result
from apportion_client.api.jobs import submit_job
from apportion_client.models import JobRequest

client = AuthenticatedClient(base_url=sys.argv[1], token=sys.argv[2])
messages = [{"role": "user", "content": "Have receipt"}]
body = JobRequest.from_dict({"snapshot": {"messages": messages}})
job = submit_job.sync(client=client, body=body, prefer="wait=100")
result = get_result.sync(job.id, client=client)
print("generated client:", job.status, result.value_fn, result.values)
assert result.values[0] == 0 and result.values[1] > 1
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, **options)


def environment(folder, *requirements):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", "--no-compile", *requirements)
    print(f"{folder.name}: {sum(path.stat().st_size for path in folder.rglob('*')) / 1e6:.0f} MB")
    return folder / "bin"


@contextmanager
def service(programs, folder, *flags):
    port, log = free_port(), folder / "log"
    command = [programs / "apportion", "serve", "--port", str(port), *flags]
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process,
    ):
        try:
            wait_until(lambda: "serving at" in log.read_text() or process.poll())
            url = f"http://127.0.0.1:{port}"
            assert "<form" in httpx.get(url, follow_redirects=True).text
            yield url, log
        finally:
            process.terminate()


def wheel(folder):
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=ROOT)
    programs = environment(folder / "small", PINNED, *folder.glob("*.whl"))
    assert not list(programs.parent.glob("lib/*/site-packages/torch"))
    tools = environment(folder / "generator", "openapi-python-client")
    spec = ROOT / "openapi/openapi.json"
    generate = [
        tools / "openapi-python-client",
        "generate",
        "--path",
        spec,
        "--meta",
        "none",
        "--fail-on-warning",
    ]
    # The generator knows bytes under one media type only.
    as_bytes = dict.fromkeys(["application/zip", "application/jsonl"], "application/octet-stream")
    (folder / "generator.json").write_text(json.dumps({"content_type_overrides": as_bytes}))
    run(*generate, "--config", "generator.json", cwd=folder, env={"PATH": str(tools)})

    def refunds(body):
        return completion(f"You {'can' if 'receipt' in last_message(body) else 'cannot'} get a refund.")

    with serving(refunds) as model:
        declared = {"kind": "api", "model_id": "m", "base_url": model.url}
        (folder / "config.toml").write_text(
            "[[models]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in declared.items())
        )
        with service(programs, folder, "--config", "config.toml") as (url, _):
            run(
                tools / "python",
                "-c",
                GENERATED_CLIENT,
                url,
                (folder / "data/admin.key").read_text().strip(),
                cwd=folder,
            )


def git(folder):
    programs = environment(folder / "full", PINNED, f"apportion[model] @ git+file://localhost{ROOT}")
    with service(programs, folder, "--example") as (_, log):
        wait_until(lambda: "Ctrl-C" in log.read_text(), 600)
        print(log.read_text())
        assert "Fetch this result" in log.read_text()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"wheel": wheel, "git": git}[sys.argv[1]](Path(scratch))
