"""What `apportion serve --example` shows a newcomer."""

import shlex
import time
from pathlib import Path
from typing import Any

import httpx
from rich.progress import Progress

from apportion.schema.request import EXAMPLE_FILE
from apportion_app.commands.result_view import print_result


def explain_example(url: str, data_dir: Path) -> None:
    key_file = (data_dir / "admin.key").absolute()
    try:
        headers = {"Authorization": f"Bearer {key_file.read_text().strip()}"}
        with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
            job = _follow(client, _json(client.post("/v1/jobs", content=EXAMPLE_FILE.read_bytes())))
            if job["error"]:
                raise RuntimeError(job["error"]["message"])
            print_result(_json(client.get(f"/v1/jobs/{job['id']}/result")))
    except (OSError, httpx.HTTPError, RuntimeError) as error:
        print(f"The example failed: {error}\nThe service is still at {url}. Ctrl-C stops it.", flush=True)
        return
    curl = f'curl -H "Authorization: Bearer $(cat {shlex.quote(str(key_file))})"'
    print(f"\nFetch this result:\n  {curl} {url}/v1/jobs/{job['id']}/result")
    body = f"-H 'Content-Type: application/json' --data-binary @{shlex.quote(str(EXAMPLE_FILE))}"
    print(f"\nSubmit a job, and wait for it:\n  {curl} -H 'Prefer: wait=120' {body} {url}/v1/jobs")
    print(f"\nThe dashboard is at {url} (sign in with the key in {key_file}).")
    print(f"The API's reference is at {url}/docs. Ctrl-C stops the service.", flush=True)


def _follow(client: httpx.Client, job: dict[str, Any]) -> dict[str, Any]:
    print("Explaining an example. The first run downloads the model.", flush=True)
    with Progress(transient=True) as bar:
        task = bar.add_task("Evaluating", total=job["progress"]["planned"])
        while job["finished_at"] is None:
            time.sleep(0.25)
            job = _json(client.get(f"/v1/jobs/{job['id']}"))
            bar.update(task, completed=job["progress"]["evaluated"])
    return job


def _json(response: httpx.Response) -> dict[str, Any]:
    body: dict[str, Any] = response.json()
    if response.is_error:
        raise RuntimeError(body["detail"])
    return body
