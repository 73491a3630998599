"""Status polls and submissions a second, beside those of release 0.1.0 in the same run.

git worktree add ../first 4e019f6
python -m bench.service_against ../first [--rounds 7]
"""

import argparse
import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil

from bench.service import BODY, requests_per_second
from tests.service.harness import Deployment, free_port


class Api:
    """With a data folder and a Redis of its own, and no worker."""

    def __init__(self, stack, module, **environment):
        service = stack.enter_context(Deployment(stack.enter_context(tempfile.TemporaryDirectory())))
        service.start_redis()
        port = free_port()
        command = [sys.executable, "-P", "-m", module, "api", "--port", str(port)]
        process = service.spawn(
            command, APPORTION_REDIS_URL=service.redis_url, APPORTION_CONFIG="", **environment
        )
        self._process, service.url = psutil.Process(process.pid), f"http://127.0.0.1:{port}"
        service.wait_for("/healthz")
        key = (service.data_dir / "admin.key").read_text().strip()
        job = service.submit(json.loads(BODY), service.client(key))
        self._loads = {
            "status polls": (port, "GET", f"/v1/jobs/{job['id']}", key, 2000, b""),
            "submissions": (port, "POST", "/v1/jobs", key, 500, BODY),
        }

    def rates(self, load):
        """Requests in a second of the clock, and in a second of the API's processor time."""
        *_, count, _ = self._loads[load]
        before = sum(self._process.cpu_times()[:2])
        by_the_clock = requests_per_second(*self._loads[load])
        return by_the_clock, count / (sum(self._process.cpu_times()[:2]) - before)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of release 0.1.0")
    parser.add_argument("--rounds", type=int, default=7)
    asked = parser.parse_args()
    with ExitStack() as stack:
        first, today = (
            Api(stack, "app", PYTHONPATH=str(asked.checkout.resolve())),
            Api(stack, "apportion_app"),
        )
        for load in ("status polls", "submissions"):
            rounds = [(first.rates(load), today.rates(load)) for _ in range(asked.rounds)]
            for index, unit in enumerate(["second", "processor second"]):
                then, now = ([one[side][index] for one in rounds] for side in (0, 1))
                ratio = median(new / old for old, new in zip(then, now, strict=True))
                print(
                    f"{load} a {unit}: {median(now):.0f}, and {median(then):.0f} in 0.1.0; ratio {ratio:.2f}"
                )
