"""The heaviest requests under the limits: how long each holds a worker, and what memory it takes.

    python -m bench.limits [WORD ...]

Runs every case, which takes about four minutes, or those whose name has one of the words. Linux only. Each
process is capped at 8 GB of address space, and each wait at two minutes. It fails if a cancel leaves the
worker busy for 5 s, or if the API passes 500 MB.
"""

import json
import resource
import sys
import tempfile
import threading
import time
import zlib
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

import httpx
import numpy as np
import psutil
from PIL import Image

from apportion.backends.declarations import DEFAULT_MODEL_ID
from tests.media.samples import image, noise, saved, showing
from tests.service.harness import Deployment, mock_job, scripted_job, table_job, wait_until

MOST_SECONDS, MOST_API_MB, CAP_BYTES = 5, 500, 8 * 2**30
MODELS = """
[[models]]
kind = "api"
model_id = "{name}"
base_url = "{url}/{name}"
"""


class Servers(BaseHTTPRequestHandler):
    """The first part of the path says how to behave."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    drips: ClassVar[set] = set()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with suppress(ConnectionError):
            getattr(self, self.path.split("/")[1])(body)

    def reply(self, content, status=200, **headers):
        encoded = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(encoded), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(encoded)

    def dripping(self, _):
        self.send_response(200)
        self.send_header("Content-Length", 600)
        self.end_headers()
        self.drips.add(self)
        try:
            for _ in range(600):
                self.wfile.write(b" ")
                time.sleep(1)
        finally:
            self.drips.remove(self)

    def busy(self, _):
        self.reply({"error": {"message": "Slow down."}}, 429, **{"Retry-After": 60})

    def scoring(self, body):
        ids = body["prompt"]
        logprobs = (-np.random.default_rng(zlib.crc32(np.array(ids))).random(len(ids) + 1)).tolist()
        echoed = {"token_logprobs": logprobs, "top_logprobs": [None] * len(ids) + [{"x": logprobs[-1]}]}
        usage = {"prompt_tokens": len(ids), "completion_tokens": 1}
        self.reply({"choices": [{"logprobs": echoed, "finish_reason": "length"}], "usage": usage})

    def v2(self, body):
        data = [len(str(cell)) for cell in body["inputs"][0]["data"]]
        self.reply({"outputs": [{"name": "y", "datatype": "FP64", "shape": [len(data)], "data": data}]})

    def log_message(self, *_):
        pass


def words(count):
    return " ".join(f"w{index}" for index in range(count))


def unguided(players):
    return scripted_job(words(players), explanation={"budget": {"per_player": 16}})


def on(model, text, answer="Yes.", **explanation):
    messages = [{"role": "user", "content": text}, {"role": "assistant", "content": answer}]
    config = {"backend": {"model_id": model}, "explanation": {"players": "tokens", **explanation}}
    return {"snapshot": {"messages": messages}, "config": config}


def with_call_id(length):
    body = mock_job(words(12), {"players": "tokens", "budget": {"evaluations": 1000}})
    body["snapshot"]["messages"].append({"role": "tool", "tool_call_id": "x" * length, "content": "Done."})
    return body


def with_image(picture, *saved_as, **options):
    """An emoji makes each character of the decoded body take four bytes."""
    shown = showing(image(saved(picture, *saved_as, **options)), "Is it 😀?")
    return mock_job() | {"snapshot": {"messages": [shown]}}


def quotes(quote):
    spans = [{"quote": quote(index), "occurrence": index, "name": "all"} for index in range(10_000)]
    return mock_job("a" * 499_000, {"spans": spans})


def grouped(themes):
    return mock_job("a " * 2000, {"players": "tokens", "estimator": "loo", "groups": themes})


# Each is submitted. One that is accepted is canceled once it has this share of its evaluations, and 2 s more.
CANCELED = {
    "a server that sends a byte a second": (lambda: on("dripping", words(8)), 0),
    "a 429 with Retry-After: 60": (lambda: on("busy", words(8)), 0),
    "auto at 2,000 players, guided": (lambda: scripted_job(words(2000)), 0),
    "auto at 2,000 players, designing": (lambda: unguided(2000), 0),
    "auto at 2,000 players, fitting": (lambda: unguided(2000), 0.025),
    "citations of 600 sentences": (
        lambda: on("scoring", words(60), " ".join(f"It is {index}." for index in range(600)), citations=True),
        0.99,
    ),
    "a tool_call_id of 4 MB": (lambda: with_call_id(4_000_000), 0),
    "a tool_call_id of 0.49 MB": (lambda: with_call_id(490_000), 0),
    "10,000 quotes of 100 lengths into repetitive text": (lambda: quotes(lambda i: "a" * (1 + i % 100)), 0),
    "10,000 equal quotes into repetitive text": (lambda: quotes(lambda _: "a"), 0),
    "a theme of 1,000,000 names": (lambda: grouped({"g": ["a"] * 1_000_000}), 0),
    "500,000 roles": (lambda: mock_job(words(8), {"roles": ["user"] * 500_000}), 0),
    "a foil of 4 MB": (
        lambda: on("scoring", words(4), value_fn="contrastive", value_options={"foil": "no " * 1_300_000}),
        0,
    ),
    "a text feature of 1 MB with 1,000 background rows": (
        lambda: {
            "snapshot": {
                "features": {"text": "x" * 10**6, "n": 1},
                "background": [{"text": "", "n": 0}] * 1000,
            }
        },
        0,
    ),
    "10,000 messages": (
        lambda: mock_job() | {"snapshot": {"messages": [{"role": "user", "content": "Is it so?"}] * 10_000}},
        0,
    ),
    "a PNG of 64 million pixels": (lambda: with_image(Image.new("RGBA", (8000, 8000))), 0),
    "a photograph of 15 MB": (lambda: with_image(noise(0, (4032, 3024)), "JPEG", quality=96), 0),
    "a table of 20 players": (lambda: table_job([index % 7 for index in range(2**20)]), 0),
}
# Each runs to its end, and is then read in every way.
READ = {
    "1,000 themes of 2,000 players": lambda: grouped({f"g{index}": ["a"] * 100 for index in range(1000)}),
    "auto at 150 players": lambda: unguided(150),
    "the largest ledger: 131,072 evaluations of 2,000 players": lambda: mock_job(
        "a " * 2000, {"players": "tokens", "estimator": "permutation", "budget": {"evaluations": 131_072}}
    ),
}


class Bench:
    def __init__(self, service):
        self.service = service
        service.start_redis()
        self.api, self.worker = (
            psutil.Process(one.pid) for one in (service.start_api(), service.start_worker())
        )
        for process in (self.api, self.worker):
            process.rlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
        self.other = service.new_tenant()
        self.another_tenants_job()

    @contextmanager
    def measured(self, row):
        """Linux keeps each process's peak of resident memory, and lets its owner reset it."""
        processes = {"API MB": self.api, "worker MB": self.worker}
        for process in processes.values():
            with open(f"/proc/{process.pid}/clear_refs", "w") as reset:
                reset.write("5")
        yield
        for name, process in processes.items():
            with open(f"/proc/{process.pid}/status") as status:
                row[name] = next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 // 10**6

    def submit(self, body, row):
        response = self.service.admin.post("/v1/jobs", json=body)
        row["status"], row["answered in s"] = response.status_code, round(response.elapsed.total_seconds(), 1)
        assert response.status_code in (202, 422), response.text
        if not response.is_success:
            row["refusal"] = response.json()["detail"][:90]
        return response.is_success and response.json()

    def another_tenants_job(self):
        """The seconds that a small job takes from now."""
        start = time.monotonic()
        assert self.service.finish(mock_job(), self.other)["status"] == "succeeded"
        return round(time.monotonic() - start, 1)

    def seconds_until_idle(self):
        """Until the worker, all its threads together, uses under a fifth of a core and has no call open."""
        start = time.monotonic()
        wait_until(lambda: self.worker.cpu_percent(0.25) < 20 and not Servers.drips)
        return round(time.monotonic() - start, 1)

    def cancel(self, body, share, row):
        if not (job := self.submit(body, row)):
            return

        def far_enough():
            now = self.service.poll(job)
            reached = now["progress"]["evaluated"] >= share * now["progress"]["planned"]
            return now["finished_at"] or (now["started_at"] and reached)

        wait_until(far_enough)
        time.sleep(2)
        row["made way in s"] = self.another_tenants_job()
        row["ended as"] = self.service.admin.post(f"/v1/jobs/{job['id']}/cancel").json()["status"]
        row["free in s"] = round(self.seconds_until_idle() + self.another_tenants_job(), 1)

    def read(self, body, row):
        admin, job = self.service.admin, self.service.final(self.submit(body, row))
        assert job["status"] == "succeeded", job
        path = f"/v1/jobs/{job['id']}"
        row["manifest kB"] = len(admin.get(f"{path}/manifest").content) // 1000
        for part in ("result", "bundle"):
            admin.get(f"{path}/{part}").raise_for_status()
        assert admin.get(f"{path}/verification").json()["values"] == "passed"
        child = admin.post(f"{path}/reanalyses", json={"explanation": {"normalizer": "abs_sum"}})
        admin.post(f"/v1/jobs/{child.raise_for_status().json()['id']}/cancel")
        for _ in range(10):
            with suppress(httpx.TimeoutException):
                admin.get(f"{path}/verification", timeout=0.1)
        theirs = self.other.get("/v1/jobs").json()["items"][0]["id"]
        elapsed = self.other.get(f"/v1/jobs/{theirs}/verification").elapsed
        row["after ten abandoned verifications, another tenant's in s"] = round(elapsed.total_seconds(), 1)


def declared(url):
    models = "".join(MODELS.format(name=name, url=url) for name in ("dripping", "busy", "scoring"))
    scoring = f'scoring = "token_ids"\ntokenizer = "{DEFAULT_MODEL_ID}"\n'
    return f'{models}{scoring}[[models]]\nkind = "prediction"\nmodel_id = "rows"\nbase_url = "{url}"\n'


def main(wanted):
    failed = False
    with ExitStack() as stack:
        servers = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Servers))
        threading.Thread(target=servers.serve_forever, daemon=True).start()
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        bench = Bench(
            stack.enter_context(Deployment(folder, declared(f"http://127.0.0.1:{servers.server_port}")))
        )
        for name in (*CANCELED, *READ):
            if wanted and not any(word in name for word in wanted):
                continue
            with bench.measured(row := {}):
                if name in READ:
                    bench.read(READ[name](), row)
                else:
                    bench.cancel(CANCELED[name][0](), CANCELED[name][1], row)
            failed |= row["API MB"] > MOST_API_MB or row.get("free in s", 0) > MOST_SECONDS
            print(f"{name}: {json.dumps(row)}", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
