"""One job on one worker and on several, in the same run.

python -m bench.shared_work server [--workers 4] [--latency 0.25] [--concurrency 4] [--words 20]
python -m bench.shared_work short|long [--workers 2] [--runs 1]

`server` is a fake one with a fixed latency. `short` and `long` are prompts for the default model, with one
thread a worker; `long` is guided. Every worker has loaded the model beforehand.
"""

import argparse
import json
import tempfile
import time
from statistics import median

import numpy as np
import psutil

from apportion.backends.declarations import DEFAULT_MODEL_ID
from tests.backends.fake_server import completion, last_message, serving
from tests.service.harness import Deployment, wait_until

LOCAL = f'[[models]]\nkind = "transformers"\nmodel_id = "{DEFAULT_MODEL_ID}"'
TOPICS = ["returns", "shipping", "invoices", "repairs", "vouchers", "deliveries", "accounts", "complaints"]
OFFICES = ["Leeds", "Porto", "Ghent", "Turku", "Graz", "Malmo", "Lyon", "Brno", "Cork"]


def server_job(words):
    text = " ".join(f"{TOPICS[index % 8]}{index}" for index in range(words))
    explanation = {"value_fn": "tfidf_cosine", "players": "tokens"}
    config = {"backend": {"kind": "api", "model_id": "slow"}, "explanation": explanation}
    return {"snapshot": {"messages": [{"role": "user", "content": text}]}, "config": config}


def model_job(sentences, **explanation):
    """A sentence has about 17 tokens."""
    facts = [
        f"The {OFFICES[at % 9]} office handles {TOPICS[at % 8]} within {3 + at} working days of a request."
        for at in range(sentences)
    ]
    messages = [
        {"role": "system", "content": " ".join(facts)},
        {"role": "user", "content": "How soon does the Ghent office handle invoices?"},
        {"role": "assistant", "content": "The Ghent office handles invoices within 5 working days."},
    ]
    return {"snapshot": {"messages": messages}, "config": {"explanation": explanation}}


def timed(service, workers, body):
    """The job's result, its seconds from the POST, and each worker's processor seconds."""

    def used():
        return np.array([sum(psutil.Process(one.pid).cpu_times()[:2]) for one in workers])

    before, started = used(), time.monotonic()
    result = service.result(job := service.submit(body))
    seconds, spent = time.monotonic() - started, (used() - before).round(1).tolist()
    return result | {"usage": service.usage(job)}, seconds, spent


def compare(config, body, warm_up, count, runs):
    threads = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, config, environment=threads) as service:
        service.start_redis()
        service.start_api()
        workers = [service.start_worker() for _ in range(count)]
        wait_until(lambda: service.admin.get("/readyz").json()["workers"] == count)
        while not all(f'"pid":{one.pid},"message":"job started"' in service.log for one in workers):
            for job in [service.submit(warm_up) for _ in workers]:
                service.result(job)
        shared = [timed(service, workers, body) for _ in range(runs)]
        for other in workers[1:]:
            other.terminate()
            other.wait()
        alone = [timed(service, workers[:1], body) for _ in range(runs)]
    (one, _, one_used), (several, _, several_used) = alone[-1], shared[-1]
    seconds = [median(run[1] for run in side) for side in (alone, shared)]
    return {
        "players": len(one["values"]),
        "evaluations": one["evaluations"],
        "seconds on one worker": round(seconds[0], 2),
        f"seconds on {count}": round(seconds[1], 2),
        "times sooner": round(seconds[0] / seconds[1], 2),
        "processor seconds of one worker": one_used[0],
        f"processor seconds of each of {count}": several_used,
        "largest value": float(np.abs(one["values"]).max()),
        "largest difference": float(np.abs(np.subtract(one["values"], several["values"])).max()),
        "usage on one worker": one["usage"],
        f"usage on {count}": several["usage"],
    }


def against_a_server(asked):
    def respond(body):
        time.sleep(asked.latency)
        return completion(last_message(body) or "nothing")

    with serving(respond) as server:
        model = f'kind = "api"\nmodel_id = "slow"\nbase_url = "{server.url}"'
        config = f"[[models]]\n{model}\nconcurrency = {asked.concurrency}"
        return compare(config, server_job(asked.words), server_job(2), asked.workers or 4, asked.runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["server", "short", "long"])
    parser.add_argument("--workers", type=int)
    for option, default in {"--runs": 1, "--latency": 0.25, "--concurrency": 4, "--words": 20}.items():
        parser.add_argument(option, type=type(default), default=default)
    asked = parser.parse_args()
    if asked.work == "server":
        report = against_a_server(asked)
    else:
        body = model_job(11 if asked.work == "short" else 58)
        warm_up = model_job(6, players="sentences", budget={"evaluations": 24})
        report = compare(LOCAL, body, warm_up, asked.workers or 2, asked.runs)
    print(json.dumps(report, indent=2))
