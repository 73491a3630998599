"""The service's overhead, each figure beside its floor in the same run.

python -m bench.service [throughput] [latency] [backlog] [takeover]
"""

import http.client
import json
import selectors
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
from redis import Redis
from rq import Queue
from rq.serializers import JSONSerializer

from apportion.catalog import Catalog
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.plan import make_plan
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from bench.service_baselines import durable_inserter
from tests.service.harness import Deployment, free_port, mock_job, scripted_job, wait_until

BASELINES = [sys.executable, str(Path(__file__).with_name("service_baselines.py"))]
BODY = json.dumps(mock_job("Can I return the kettle", metadata={"ticket": "4711"})).encode()
CONNECTIONS = 32


def requests_per_second(port, method, path, key, count, body=b""):
    """A lean client, so that the server is what is measured. Every answer must be a success."""
    head = (
        f"{method} {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(body)}"
    )
    request = f"{head}\r\n\r\n".encode() + body
    with selectors.DefaultSelector() as selector, ExitStack() as stack:
        started = time.perf_counter()
        for _ in range(CONNECTIONS):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(connection, selectors.EVENT_READ, bytearray())
            connection.sendall(request)
        sent, answered = CONNECTIONS, 0
        while answered < count:
            for ready, _ in selector.select():
                ready.data.extend(ready.fileobj.recv(65536))
                head, ended, content = ready.data.partition(b"\r\n\r\n")
                if ended and len(content) == int(head.partition(b"content-length: ")[2].split()[0]):
                    assert head.startswith(b"HTTP/1.1 20"), ready.data
                    ready.data.clear()
                    answered += 1
                    if sent < count:
                        ready.fileobj.sendall(request)
                        sent += 1
        return count / (time.perf_counter() - started)


def start(service):
    service.start_redis()
    api = service.start_api()
    return api, int(service.url.rpartition(":")[2]), service.key("submit", "read")


def throughput(service):
    _, port, key = start(service)
    bare = free_port()
    service.spawn([*BASELINES, "serve", str(bare), str(service.folder / "bare.db")])
    service.wait_for(f"http://127.0.0.1:{bare}/empty")
    job = service.submit(json.loads(BODY))
    loads = {
        "empty route": (bare, "GET", "/empty", key, 4000),
        "status": (port, "GET", f"/v1/jobs/{job['id']}", key, 4000),
        "insert on a thread": (bare, "POST", "/insert-on-a-thread", key, 1000, BODY),
        "insert on the loop": (bare, "POST", "/insert-on-the-loop", key, 1000, BODY),
        "submit": (port, "POST", "/v1/jobs", key, 1000, BODY),
    }
    rounds = [{name: requests_per_second(*load) for name, load in loads.items()} for _ in range(7)]
    rates = {name: median(one[name] for one in rounds) for name in loads}
    for name, rate in rates.items():
        print(f"{name:20} {rate:7.0f} requests/s")
    for ours, floor in [
        ("status", "empty route"),
        ("submit", "insert on a thread"),
        ("submit", "insert on the loop"),
    ]:
        print(f"{ours} / {floor}: {median(one[ours] / one[floor] for one in rounds):.2f}")


def latency(service):
    _, port, key = start(service)
    service.start_worker()
    service.spawn([*BASELINES, "work", service.redis_url])
    service.wait_for("/readyz")
    client = http.client.HTTPConnection("127.0.0.1", port)
    queue = Queue("bare", connection=Redis.from_url(service.redis_url), serializer=JSONSerializer)
    insert, catalog, commits = durable_inserter(service.folder / "bare.db"), Catalog(), []

    def call(method, path, body=None):
        client.request(method, path, body, {"Authorization": f"Bearer {key}", "Prefer": "wait=60"})
        return json.load(client.getresponse())

    def engine():
        commits[:] = ["submit", "claim", "finish", "access log"]
        plan = make_plan(parse(Request, BODY), catalog)
        run(plan, Ledger(sink=lambda lines, _: lines and commits.append("ledger"))).model_dump_json()

    steps = {
        "POST to result": lambda: call("GET", f"/v1/jobs/{call('POST', '/v1/jobs', BODY)['id']}/result")[
            "values"
        ],
        "RQ no-op round trip": lambda: queue.enqueue("os.getpid").latest_result(timeout=60).return_value,
        "engine": engine,
        "durable commits": lambda: [insert(BODY) for _ in commits],
    }
    seconds = {name: [] for name in steps}
    for _ in range(10):
        for name, step in steps.items():
            for _ in range(20):
                started = time.perf_counter()
                step()
                seconds[name].append(time.perf_counter() - started)
    whole, *floors = (median(times) * 1000 for times in seconds.values())
    for name, milliseconds in zip(steps, [whole, *floors], strict=True):
        print(f"{name:20} {milliseconds:7.2f} ms")
    print(f"POST to result / sum of the floors, with {len(commits)} commits: {whole / sum(floors):.2f}")


def backlog(service, jobs=10_000):
    api, port, key = start(service)
    requests_per_second(port, "POST", "/v1/jobs", key, jobs, BODY)
    processes = {"api": api, "worker": service.start_worker(), "redis": service.processes[0]}

    def succeeded():
        time.sleep(0.2)
        lines = service.admin.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if 'outcome="succeeded"' in line)

    wait_until(succeeded)
    started = time.perf_counter()
    for mark in (jobs // 10, jobs // 2, jobs):
        wait_until(lambda mark=mark: succeeded() >= mark, 3600)
        sizes = [
            f"{name} {psutil.Process(one.pid).memory_info().rss / 2**20:.1f}"
            for name, one in processes.items()
        ]
        print(f"after {mark} of {jobs} jobs, MiB resident: {', '.join(sizes)}")
    print(f"one worker finished {jobs / (time.perf_counter() - started):.0f} jobs/s")


def takeover(service):
    """With the default lease and one worker, which `serve` must start again."""
    service.serve()
    for signal in ("kill", "terminate"):
        job = service.submit(body := scripted_job(delay=0.5))
        wait_until(lambda job=job: service.poll(job)["progress"]["evaluated"])
        pid, started = service.journal(body)[-1][0], time.perf_counter()
        getattr(psutil.Process(pid), signal)()
        wait_until(lambda body=body, pid=pid: service.journal(body)[-1][0] != pid)
        print(f"{signal} a worker: its job goes on after {time.perf_counter() - started:.1f} s")
        service.hurry(body)
        service.final(job)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (throughput, latency, backlog, takeover)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder, Deployment(folder) as service:
            parts[name](service)
