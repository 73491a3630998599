"""Lists, fetches and exports over HTTP, with 10,000 and with 1,000,000 archived manifests.

    python -m bench.archive FOLDER [fill] [time] [export]

FOLDER needs 3 GB, and an interrupted `fill` goes on where it stopped. A few real jobs are run; the rest are
copies of their rows under new ids, without requests, results or ledgers, which these routes do not read.
"""

import http.client
import json
import os
import random
import sys
import time
import zlib
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
from sqlalchemy import func, select

from apportion_app.dashboard.sessions import COOKIE
from apportion_store.archive.chain import record_at
from apportion_store.jobs import id_prefix, job_by_number
from apportion_store.queue.ending import cancel
from apportion_store.tables import job_secrets, jobs, records, tags
from apportion_store.tags import tag
from apportion_store.tenants import update_tenant
from apportion_store.times import timestamp
from tests.dashboard.visitor import Visitor
from tests.service.harness import Deployment, mock_job, table_job
from tests.store.steps import accept, admin, work

SIZES = (10_000, 1_000_000)
START, SPAN = 1.7e9, 365 * 86_400
# The fourth is rare: it stands 60 times in either archive. No table job has the Banzhaf estimand.
KINDS = [
    (work, table_job()),
    (work, mock_job(explanation={"estimand": "banzhaf"})),
    (work, mock_job()),
    (cancel, mock_job()),
]
PAGES = {
    "no filter": "",
    "common values": "model=mock&estimand=shapley&status=succeeded",
    "a rare status": "status=canceled",
    "common values that never meet": "model=table&estimand=banzhaf",
    "metadata": "metadata=customer=7",
    "metadata and estimand": "metadata=customer=7&estimand=shapley",
    "a time range and a model": f"model=table&created_before={timestamp(START + SPAN / 2)}",
    "held": "only=held",
    "erased, with a rare status": "only=erased&status=canceled",
}


def fill(store, size):
    with store.database.read() as connection:
        done = connection.scalar(select(func.max(jobs.c.number))) or 0
    for step, body in KINDS[done:]:
        step(store, accept(store, admin(store), body))
    with store.database.read() as connection:
        originals = [job_by_number(connection, number + 1) for number in range(len(KINDS))]
        signed = [record_at(connection, "default", job.manifest_position) for job in originals]
    rng = random.Random(done)
    for first in range(max(done, len(KINDS)) + 1, size + 1, 10_000):
        with store.database.write() as connection:
            for number in range(first, min(first + 10_000, size + 1)):
                kind = 3 if number % (size // 60) == 0 else rng.randrange(3)
                copy(connection, originals[kind], signed[kind], number, size)
            update_tenant(connection, "default", chain_length=number)


def copy(connection, job, record, number, size):
    created = START + SPAN * number / size
    row = job._replace(
        number=number, id=id_prefix(created) + os.urandom(9).hex(), created_at=created
    )._asdict()
    row |= {"on_hold": number % (size // 100) == 1, "erased_at": created if number % 2 == 0 else None}
    connection.execute(job_secrets.insert().values(number=number, secret=row.pop("secret_bytes")))
    connection.execute(jobs.insert().values(**row | {"manifest_position": number}))
    signature = {"key_id": record.key_id, "signature": record.signature}
    # A record that names another job or place is reported as damaged. No route here checks its signature.
    said = json.loads(record.payload)
    said["predicate"]["job_id"], said["predicate"]["chain"]["position"] = row["id"], number
    statement = zlib.compress(json.dumps(said).encode(), 1)
    connection.execute(
        records.insert().values(tenant="default", position=number, statement=statement, **signature)
    )
    connection.execute(
        tags.insert().values(
            digest=tag("default", "metadata", "customer", number % (size // 100)), job_id=row["id"]
        )
    )


class Reader:
    def __init__(self, service):
        self.api = psutil.Process(service.start_api().pid)
        key = service.key("read")
        cookie = Visitor(service).sign_in(key).http.cookies[COOKIE]
        self.headers = {"Authorization": f"Bearer {key}", "Cookie": f"{COOKIE}={cookie}"}
        self.connection = http.client.HTTPConnection(service.url.removeprefix("http://"))
        with service.store.database.read() as connection:
            step = connection.scalar(select(func.max(jobs.c.number))) // 500
            self.ids = [job_by_number(connection, step * (index + 1)).id for index in range(500)]

    def get(self, path):
        self.connection.request("GET", path, headers=self.headers)
        response = self.connection.getresponse()
        assert response.status == 200, response.read()
        return response

    def milliseconds(self, path):
        started = time.perf_counter()
        self.get(path.format(id=random.choice(self.ids))).read()
        return (time.perf_counter() - started) * 1000


def compare(readers):
    paths = {name: f"/v1/manifests?{query}" for name, query in PAGES.items()}
    others = {"a manifest by id": "/v1/jobs/{id}/manifest"}
    others |= {f"dashboard: {name}": f"/dashboard?{query}" for name, query in PAGES.items()}
    print(f"{'':42}{'rows':>10}{SIZES[0]:>12,}{SIZES[1]:>12,}   ratio")
    for name, path in (paths | others).items():
        rows = [len(json.load(one.get(path))["items"]) if name in paths else 1 for one in readers]
        rounds = [[reader.milliseconds(path) for reader in readers] for _ in range(100)]
        small, large = map(median, zip(*rounds, strict=True))
        print(f"{name:42}{rows!s:>10}{small:9.2f} ms{large:9.2f} ms{large / small:8.2f}")


def export(reader):
    response, started, rows, sizes = reader.get("/v1/exports/manifests"), time.perf_counter(), 0, []
    while piece := response.read(2**22):
        rows += piece.count(b"\n")
        sizes.append(reader.api.memory_info().rss / 2**20)
    rate = rows / (time.perf_counter() - started)
    print(
        f"exported {rows:,}, {rate:,.0f} a second; API {sizes[0]:.0f} MiB at first, {max(sizes):.0f} at most"
    )


if __name__ == "__main__":
    steps = sys.argv[2:] or ["fill", "time", "export"]
    with ExitStack() as stack:
        services = [stack.enter_context(Deployment(Path(sys.argv[1]) / str(size))) for size in SIZES]
        if "fill" in steps:
            for service, size in zip(services, SIZES, strict=True):
                fill(service.store, size)
        readers = [Reader(service) for service in services if steps != ["fill"]]
        if "time" in steps:
            compare(readers)
        if "export" in steps:
            for reader in readers:
                export(reader)
