"""Runs jobs, studies and shared jobs while workers, the API and Redis are killed, paused and flushed.

python -m bench.faults [--jobs 500] [--studies 10] [--faults 120] [--seed 0] [--postgresql]
"""

import argparse
import json
import math
import random
import re
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import httpx
from redis import Redis, RedisError

from apportion_store.archive.envelopes import trusted_keys
from apportion_store.archive.proof import prove_chain
from tests.service.harness import PATIENCE, Deployment, PostgreSQL, scripted_job, statement_in, wait_until

LEASE_SECONDS = 2
MEMBERS = 8
# This share of the faults strikes while one large job has all the workers.
SHARED_PART = 4
FAILURES = ["lost", "finished twice", "results that differ", "usage that differs", "summaries that differ"]
FAULTS = [
    *[("kill", "worker"), ("pause", "worker")] * 2,
    ("terminate", "worker"),
    *[(fault, victim) for fault in ("kill", "pause") for victim in ("api", "redis")],
    ("flush", "redis"),
]


class Saboteur:
    def __init__(self, service, rng, workers):
        self.service, self.rng, self.pauses = service, rng, []
        self.starts = {"redis": service.start_redis, "api": service.start_api, "worker": service.start_worker}
        counts = {"redis": 1, "api": 1, "worker": workers}
        self.running = {role: [self.starts[role]() for _ in range(count)] for role, count in counts.items()}

    def strike(self, fault, role):
        """A killed worker's successor is running before the next fault, so that faults meet work."""
        place = self.rng.randrange(len(self.running[role]))
        victim = self.running[role][place]
        if fault == "flush":
            with suppress(RedisError), Redis.from_url(self.service.redis_url) as redis:
                redis.flushall()
        elif fault == "pause":
            victim.send_signal(signal.SIGSTOP)
            seconds = self.rng.uniform(0.1, 2 * LEASE_SECONDS if role == "worker" else 1)
            self.pauses.append(threading.Timer(seconds, victim.send_signal, [signal.SIGCONT]))
            self.pauses[-1].start()
        else:
            getattr(victim, fault)()
            if fault == "kill":
                victim.wait()
            successor = self.running[role][place] = self.starts[role]()
            if role == "worker":
                wait_until(lambda: f'"pid":{successor.pid},"message":"worker started"' in self.service.log)


def submit_surely(client, key, body, path="/v1/jobs"):
    """As a careful caller does: the same idempotency key until there is an answer."""

    def accepted():
        with suppress(httpx.TransportError):
            response = client.post(path, json=body, headers={"Idempotency-Key": key})
            assert response.status_code in (202, 503), response.text
            return response.is_success and response.json()

    return wait_until(accepted)


def study(index, delay=0):
    """The model repeats only the first message of the user, so the second can be cut, and that is checked."""
    job = scripted_job(delay=delay, explanation={"players": "sentences", "seed": index})
    script = job["snapshot"]["messages"][0]

    def snapshot(member):
        first = f"Doors open early. Keys cost more. Order {member} is late."
        turns = [("user", first), ("assistant", "Yes."), ("user", "Ferns grow here.")]
        return {"messages": [script, *({"role": role, "content": text} for role, text in turns)]}

    return {"snapshots": list(map(snapshot, range(MEMBERS))), "config": job["config"]}


def summary_and_jobs(client, accepted):
    """Of a study, once it has ended. The summary is without its examples' ids."""
    path = f"/v1/studies/{accepted['id']}"
    client.get(path, headers={"Prefer": f"wait={PATIENCE}"})
    summary = client.get(f"{path}/summary").raise_for_status().text
    pages = [client.get(f"{path}/jobs", params={"limit": 500, "checks": checks}) for checks in (False, True)]
    return re.sub(r'"job_id":"\w+"', "", summary), [job for page in pages for job in page.json()["items"]]


def strike_shared_job(saboteur, client, key, body, fault):
    service = saboteur.service
    job = submit_surely(client, key, body)

    def ended():
        with suppress(httpx.TransportError):
            return service.poll(job, client).get("finished_at")

    wait_until(lambda: len({pid for pid, _ in service.journal(body)}) > 1 or ended())
    saboteur.strike(*fault)
    wait_until(ended)
    return job


def fault_run(folder, jobs, studies, faults, seed, workers=3, database_url=None):
    rng = random.Random(seed)
    estimands = ["shapley", "banzhaf"]
    planned = (FAULTS * faults)[:faults]
    rng.shuffle(planned)
    at_shared, at_others = planned[: faults // SHARED_PART], planned[faults // SHARED_PART :]
    sizes = [rng.randint(3, 9) for _ in range(jobs)] + [20] * len(at_shared)
    specs = [
        {"words": words, "explanation": {"seed": index, "estimand": rng.choice(estimands)}}
        for index, words in enumerate(sizes)
    ]
    bodies = [scripted_job(**spec, delay=0.04 if at < jobs else 0.1) for at, spec in enumerate(specs)]
    with Deployment(folder, f"lease_seconds = {LEASE_SECONDS}", database_url=database_url) as service:
        saboteur = Saboteur(service, rng, workers)
        service.wait_for("/readyz")
        client, submitted, studied = service.new_tenant(), [], []
        shared = [
            strike_shared_job(saboteur, client, f"job-{index}", bodies[index], fault)
            for index, fault in enumerate(at_shared, start=jobs)
        ]
        with ThreadPoolExecutor(4) as callers:
            submit = partial(callers.submit, submit_surely, client)
            for step, fault in enumerate(at_others, start=1):
                for index in range(len(submitted), jobs * step // len(at_others)):
                    submitted.append(submit(f"job-{index}", bodies[index]))
                for index in range(len(studied), math.ceil(studies * step / len(at_others))):
                    studied.append(submit(f"study-{index}", study(index, delay=0.04), "/v1/studies"))
                time.sleep(rng.uniform(0, 0.1))
                saboteur.strike(*fault)
        for pause in saboteur.pauses:
            pause.join()
        service.wait_for("/readyz")
        accepted = [future.result() for future in submitted]
        ended = [service.final(job, client) for job in accepted + shared]
        found = [summary_and_jobs(client, future.result()) for future in studied]
        asked = [[prompt for _, prompt in service.journal(body)] for body in bodies]
        return {
            "jobs": len({job["id"] for job in accepted}),
            "shared jobs": sum(len({pid for pid, _ in service.journal(body)}) > 1 for body in bodies[jobs:]),
            "studies": len(client.get("/v1/studies", params={"limit": 500}).json()["items"]),
            "jobs of studies": sum(len(members) for _, members in found),
            "faults": dict(Counter(" ".join(fault) for fault in planned)),
            "jobs taken from a lost worker": service.log.count("a worker lost its job"),
            **count_manifests(service, client, ended + [job for _, members in found for job in members]),
            **count_differences(service, client, zip(ended, specs, strict=True), found),
            "prompts asked": sum(map(len, asked)),
            "prompts asked again": sum(len(prompts) - len(set(prompts)) for prompts in asked),
        }


def count_manifests(service, client, ended):
    chain = client.get("/v1/chain").content.splitlines()
    keys = trusted_keys([(service.data_dir / "signing.pub").read_bytes()])
    prove_chain(chain, client.get("/v1/chain/head").content, keys)
    signed = {statement_in(line)["predicate"]["job_id"] for line in chain}
    places = {json.dumps(job.get("study") or job["id"]) for job in ended if job["id"] in signed}
    return {
        "lost": sum(job["status"] != "succeeded" or job["id"] not in signed for job in ended),
        "finished twice": len(chain) - len(places),
    }


def count_differences(service, client, jobs_and_specs, found):
    """From the same work, done with no fault."""
    calm = service.new_tenant()
    twins = [(job, service.submit(scripted_job(**spec), calm)) for job, spec in jobs_and_specs]
    studies = [submit_surely(calm, str(at), study(at), "/v1/studies") for at in range(len(found))]
    return {
        "results that differ": sum(
            client.get(f"/v1/jobs/{job['id']}/result").json() != service.result(twin, calm)
            for job, twin in twins
        ),
        "usage that differs": sum(
            service.usage(job, client) != service.usage(twin, calm) for job, twin in twins
        ),
        "summaries that differ": sum(
            summary != summary_and_jobs(calm, twin)[0]
            for (summary, _), twin in zip(found, studies, strict=True)
        ),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"--jobs": 500, "--studies": 10, "--faults": 120, "--seed": 0}.items():
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--postgresql", action="store_true")
    asked = parser.parse_args()
    with ExitStack() as stack:
        url = stack.enter_context(PostgreSQL().running()).new_database() if asked.postgresql else None
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        report = fault_run(folder, asked.jobs, asked.studies, asked.faults, asked.seed, database_url=url)
    print(json.dumps(report, indent=2))
    raise SystemExit(any(report[name] for name in FAILURES))
