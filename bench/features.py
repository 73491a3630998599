"""Time each feature, and say how much of the time is not the model's.

python -m bench.features settings|values|models|sizes|scaling|interfaces|workers
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import apportion
from apportion.backends.declarations import DEFAULT_MODEL_ID
from apportion.backends.loading import load
from bench.jobs import CONFIG, request_for
from bench.workloads import CHAT, LONG, RAG
from tests.service.harness import APPORTION, Deployment

OTHER_MODELS = ["HuggingFaceTB/SmolLM2-360M-Instruct", "openai-community/gpt2"]
CATALOG = apportion.Catalog(
    models=[{"kind": "transformers", "model_id": one} for one in (DEFAULT_MODEL_ID, *OTHER_MODELS)]
)
SHORT = CHAT._replace(players=CHAT.players[:5])
FEW = {"budget": {"per_player": 4}}


def seconds(function, *arguments, **keywords):
    started = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - started


class Stopwatch:
    """Adds up the time spent inside a loaded model's streams."""

    def __init__(self, model_id=DEFAULT_MODEL_ID):
        self.model_id, self.inside = model_id, 0.0
        model = load(next(one for one in CATALOG.models if one.model_id == model_id))
        model.score, model.generate = self._timing(model.score), self._timing(model.generate)
        apportion.explain(request_for(SHORT, model_id, players="messages"), CATALOG)

    def report(self, name, workload, **explanation):
        self.inside, started = 0.0, time.perf_counter()
        result = apportion.explain(request_for(workload, self.model_id, **explanation), CATALOG)
        total = time.perf_counter() - started
        counts = f"{len(result.values):5} players {result.evaluations:6} evaluations"
        print(
            f"{name:20}{counts} {total:7.2f} s, {1 - self.inside / total:5.1%} outside the model", flush=True
        )

    def _timing(self, method):
        def timed(*arguments, **keywords):
            started = time.perf_counter()
            for chunk in method(*arguments, **keywords):
                self.inside += time.perf_counter() - started
                yield chunk
                started = time.perf_counter()
            self.inside += time.perf_counter() - started

        return timed


def settings():
    watch = Stopwatch()
    watch.report("default", CHAT, players="tokens")
    for policy in ("delete", "pad", "neutral"):
        watch.report(policy, CHAT, absence_policy=policy, **FEW)
    for partition in ("sentences", "paragraphs", "messages"):
        watch.report(partition, RAG, players=partition, **FEW)
    watch.report("spans, citations", RAG, citations=True, interactions=3, **FEW)
    watch.report("curves", CHAT, curves=True, **FEW)


def values():
    watch = Stopwatch()
    options = {
        "contrastive": {"foil": "No, you cannot."},
        "label_margin": {"labels": [CHAT.answer, "No.", "Yes."]},
    }
    for name in (
        "tf_logprob",
        "tf_jsd",
        *options,
        "self_logprob",
        "tfidf_cosine",
        "embedding_cosine",
        "entailment",
    ):
        watch.report(name, SHORT, value_fn=name, value_options=options.get(name, {}))


def models():
    for model_id in (DEFAULT_MODEL_ID, *OTHER_MODELS):
        Stopwatch(model_id).report(model_id.rpartition("/")[2][:19], CHAT, **FEW)


def sizes():
    watch = Stopwatch()
    watch.report("50 tokens", SHORT._replace(system="Be brief."))
    watch.report("4,000 tokens fixed", CHAT._replace(system=" ".join(LONG.players)), **FEW)
    watch.report(
        "4,000 tokens, parts",
        LONG._replace(players=[" ".join(part) for part in np.array_split(LONG.players, 3)]),
    )


def scaling():
    """Everything but the model, which `mock` stands in for. The job's size is players times evaluations."""
    for players in (5, 10, 100, 1000):
        request = request_for(
            CHAT._replace(players=[f"word{index}" for index in range(players)]), kind="mock", players="tokens"
        )
        del request["snapshot"]["messages"][-1]
        first, again = (seconds(apportion.explain, request) for _ in range(2))
        tracemalloc.start()
        apportion.explain(request)
        peak = tracemalloc.get_traced_memory()[1]
        print(f"{players:5} players: {first:.3f} s, again {again:.3f} s, {peak / 1e6:.0f} MB")
        tracemalloc.stop()


def interfaces():
    request = request_for(CHAT, players="tokens")
    quiet = {"capture_output": True, "check": True}
    for name, command in {
        "bare Python": [sys.executable, "-c", ""],
        "import typer": [sys.executable, "-c", "import typer"],
        "--help": [*APPORTION, "--help"],
        "import torch, transformers": [sys.executable, "-c", "from transformers import LlamaForCausalLM"],
    }.items():
        print(f"{name}: {min(seconds(subprocess.run, command, **quiet) for _ in range(2)):.2f} s")
    by_cli = seconds(
        subprocess.run, [*APPORTION, "explain", "-"], input=json.dumps(request).encode(), **quiet
    )
    print(f"job by CLI: {by_cli:.1f} s")
    Stopwatch().report("job by Python", CHAT, players="tokens")
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, CONFIG) as service:
        print(f"serve until ready: {seconds(service.serve):.1f} s")
        service.finish(request_for(SHORT, players="messages"))
        print(f"job by HTTP: {seconds(lambda: service.result(service.submit(request))):.2f} s")
        for players in (22, 1000):
            words = [f"word{index}" for index in range(players)]
            body = request_for(CHAT._replace(players=words), kind="mock", players="tokens")
            planning = min(
                seconds(lambda body=body: service.admin.post("/v1/plans", json=body).raise_for_status())
                for _ in range(5)
            )
            bundle = Path(folder, "bundle.zip")
            bundle.write_bytes(service.admin.get(f"/v1/jobs/{service.finish(body)['id']}/bundle").content)
            verify = [*APPORTION, "verify", bundle, "--key", service.data_dir / "signing.pub"]
            verifying = seconds(subprocess.run, verify, **quiet)
            print(f"{players} players: plan {1000 * planning:.1f} ms, verify {verifying:.2f} s")


def workers():
    backlog = [request_for(CHAT, seed=seed, **FEW) for seed in range(8)]
    for count in (1, 2):
        with tempfile.TemporaryDirectory() as folder, Deployment(folder, CONFIG) as service:
            service.serve("--workers", str(count))

            def drain(bodies, service=service):
                return [service.result(job) for job in list(map(service.submit, bodies))]

            drain(backlog[:2])
            print(f"{count} workers: {seconds(drain, backlog):.1f} s for {len(backlog)} jobs")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (settings, values, models, sizes, scaling, interfaces, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
