"""Runs jobs while workers, the API and Redis are killed, paused and flushed at random.

python bench/faults.py [--jobs 500] [--faults 120] [--seed 0] [--postgresql]
"""

import argparse
import json
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
from redis import Redis, RedisError

from apportion_store.archive.envelopes import trusted_keys
from apportion_store.archive.proof import prove_chain
from tests.service.harness import Deployment, PostgreSQL, scripted_job, statement_in, wait_until

LEASE_SECONDS = 2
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


def submit_surely(client, key, body):
    """As a careful caller does: the same idempotency key until there is an answer."""

    def accepted():
        with suppress(httpx.TransportError):
            response = client.post("/v1/jobs", json=body, headers={"Idempotency-Key": key})
            assert response.status_code in (202, 503), response.text
            return response.is_success and response.json()

    return wait_until(accepted)


def fault_run(folder, jobs, faults, seed, workers=3, database_url=None):
    rng = random.Random(seed)
    estimands = ["shapley", "banzhaf"]
    specs = [
        {"words": rng.randint(3, 9), "explanation": {"seed": index, "estimand": rng.choice(estimands)}}
        for index in range(jobs)
    ]
    bodies = [scripted_job(**spec, delay=0.04) for spec in specs]
    planned = (FAULTS * faults)[:faults]
    rng.shuffle(planned)
    with Deployment(folder, f"lease_seconds = {LEASE_SECONDS}", database_url=database_url) as service:
        saboteur = Saboteur(service, rng, workers)
        service.wait_for("/readyz")
        client, submitted = service.new_tenant(), []
        with ThreadPoolExecutor(4) as callers:
            for step, fault in enumerate(planned, start=1):
                for index in range(len(submitted), jobs * step // faults):
                    submitted.append(callers.submit(submit_surely, client, f"job-{index}", bodies[index]))
                time.sleep(rng.uniform(0, 0.1))
                saboteur.strike(*fault)
        for pause in saboteur.pauses:
            pause.join()
        accepted = [future.result() for future in submitted]
        ended = [service.final(job, client) for job in accepted]
        undisturbed = [service.submit(scripted_job(**spec)) for spec in specs]
        chain = client.get("/v1/chain").content.splitlines()
        keys = trusted_keys([(service.data_dir / "signing.pub").read_bytes()])
        prove_chain(chain, client.get("/v1/chain/head").content, keys)
        manifests = Counter(statement_in(line)["predicate"]["job_id"] for line in chain)
        asked = [[prompt for _, prompt in service.journal(body)] for body in bodies]
        return {
            "jobs": len({job["id"] for job in accepted}),
            "faults": dict(Counter(" ".join(fault) for fault in planned)),
            "jobs taken from a lost worker": service.log.count("a worker lost its job"),
            "lost": sum(job["status"] != "succeeded" or job["id"] not in manifests for job in ended),
            "finished twice": len(chain) - sum(job["id"] in manifests for job in ended),
            "results that differ": sum(
                client.get(f"/v1/jobs/{job['id']}/result").json() != service.result(twin)
                for job, twin in zip(ended, undisturbed, strict=True)
            ),
            "prompts asked": sum(map(len, asked)),
            "prompts asked again": sum(len(prompts) - len(set(prompts)) for prompts in asked),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"--jobs": 500, "--faults": 120, "--seed": 0}.items():
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--postgresql", action="store_true")
    asked = parser.parse_args()
    with ExitStack() as stack:
        url = stack.enter_context(PostgreSQL().running()).new_database() if asked.postgresql else None
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        report = fault_run(folder, asked.jobs, asked.faults, asked.seed, database_url=url)
    print(json.dumps(report, indent=2))
    raise SystemExit(any(report[name] for name in ("lost", "finished twice", "results that differ")))
