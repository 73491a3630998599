"""A study of `mock` conversations on one worker: memory, and what others wait while it is read and run.

python -m bench.large_study [SIZE ...]    # 1000 and 10000 by default, each in a fresh service. Linux only
"""

import json
import random
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil
from sqlalchemy import func, select

from apportion_store.jobs import get_job
from apportion_store.tables import jobs
from tests.service.harness import Deployment, mock_job

SYSTEM = "You answer for a kitchen shop. Be brief. Refunds take five days. Never promise a date."
THINGS = ["kettle", "toaster", "whisk", "ladle", "grater", "teapot"]


def write_study(path, size):
    draw = random.Random(size)
    with path.open("w") as file:
        print(json.dumps({"config": {"backend": {"kind": "mock"}}}), file=file)
        for index in range(size):
            asked = f"Order {index} held a {draw.choice(THINGS)}. It came broken. Can I return it?"
            messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": asked}]
            print(json.dumps({"messages": messages, "metadata": {"customer": index % 97}}), file=file)


def peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def timed(request, *arguments, **options):
    started = time.perf_counter()
    response = request(*arguments, **options).raise_for_status()
    return time.perf_counter() - started, response.json()


def turns_waited(service, client, study):
    """Of the study's jobs that held the worker at any time while a single job waited."""
    single = get_job(service.store, client.tenant, service.finish(mock_job(), client)["id"])
    overlap = jobs.c.started_at < single.started_at, jobs.c.finished_at > single.created_at
    with service.store.database.read() as connection:
        return connection.scalar(select(func.count()).where(jobs.c.study_id == study["id"], *overlap))


def measure(service, size):
    service.start_redis()
    api, worker = service.start_api(), service.start_worker()
    owner, other = service.new_tenant(), service.new_tenant()
    job = service.finish(mock_job(), other)
    write_study(file := service.folder / "study.jsonl", size)
    owner.timeout = 900

    def report(stage, text):
        used = sum(psutil.Process(api.pid).cpu_times()[:2])
        print(
            f"{size:6} {stage:9} API {peak_megabytes(api):4.0f} MB at peak, {used:5.1f} CPU-s; {text}",
            flush=True,
        )

    report("idle", f"worker {peak_megabytes(worker):.0f} MB")
    polls, submissions = [], []
    with ThreadPoolExecutor() as pool, file.open("rb") as content:
        posting = pool.submit(timed, owner.post, "/v1/studies", content=content)
        while not posting.done():
            polls.append(timed(other.get, f"/v1/jobs/{job['id']}")[0])
            seconds, job = timed(other.post, "/v1/jobs", json=mock_job())
            submissions.append(seconds)
            time.sleep(0.1)
    seconds, study = posting.result()
    waits = (f"{median(one) * 1e3:.0f} ms, at most {max(one) * 1e3:.0f}" for one in (polls, submissions))
    report("accepted", "in {:.1f} s; meanwhile a poll took {}, and a submission {}".format(seconds, *waits))

    # A single job must not stand behind its own tenant's submissions from above.
    service.final(job, other)
    path, turns = f"/v1/studies/{study['id']}", {owner: [], other: []}
    while not (study := owner.get(path, headers={"Prefer": "wait=1"}).json())["finished_at"]:
        for client, waited in turns.items():
            waited.append(turns_waited(service, client, study))
    assert study["jobs"]["succeeded"] == size, study
    most = f"{max(turns[other])} for another tenant and {max(turns[owner])} for the same one"
    report(
        "finished",
        f"worker {peak_megabytes(worker):.0f} MB; turns waited, in {len(turns[owner])} tries: {most}",
    )

    stored, summary = timed(owner.get, f"{path}/summary")
    assert {one["conversations"] for one in summary["players"] if one["role"] == "system"} == {size}
    owner.delete(f"/v1/jobs/{summary['players'][0]['examples'][0]['job_id']}")
    afresh, summary = timed(owner.get, f"{path}/summary")
    assert summary["conversations"] == size - 1
    status = timed(owner.get, path)[0]
    report("summary", f"in {stored:.2f} s, and {afresh:.1f} s after an erasure; status in {status:.3f} s")


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (1000, 10_000)):
        with tempfile.TemporaryDirectory() as folder, Deployment(folder) as service:
            measure(service, size)
