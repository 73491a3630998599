"""How close a plan's `estimated_price` and `estimated_seconds` come to what the job then takes.

python -m bench.estimates price      against a fake server that counts with real tokenizers
python -m bench.estimates seconds    with the default model; it needs a quiet machine

Jobs are accepted and run as the service does it, in this process. It fails past 30%, or a factor of two.
"""

import json
import random
import sys
import tempfile
import time
import tomllib
from contextlib import contextmanager
from pathlib import Path

from apportion.bill.forecast import corrected, forecast
from apportion_store.archive.manifests import read_manifest
from apportion_store.core import open_store
from apportion_store.jobs import read_part
from apportion_store.measurements import refresh_rates
from apportion_store.plans import stored_plan
from apportion_store.settings import ServiceSettings
from tests.backends.counting_server import PRICES, Till, counting_with
from tests.backends.fake_server import serving
from tests.store.steps import accept, admin, work

HANDBOOK = tomllib.loads((Path(__file__).parent / "data" / "handbook.toml").read_text())
TOKENIZERS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/xlm-roberta-base"]
# Sentences in a prompt. One has about 17 tokens in English.
PRICED_SIZES, TIMED_SIZES = [5, 120, 12, 40], [5, 16, 30, 60, 235]


def log(language, sentences):
    book, draw = HANDBOOK[language], random.Random(sentences)
    pages = [draw.sample(book["sentences"], 16) for _ in range(0, sentences, 16)]
    text = (" " if language == "english" else "").join([one for page in pages for one in page][:sentences])
    turns = {"system": text, "user": book["question"], "assistant": book["answer"]}
    return {"messages": [{"role": role, "content": content} for role, content in turns.items()]}


@contextmanager
def fresh_store(**settings):
    with tempfile.TemporaryDirectory() as folder:
        yield open_store(ServiceSettings(data_dir=folder, **settings))


def run(store, body):
    """The finished job, its plan and its seconds."""
    refresh_rates(store)
    job, started = accept(store, admin(store), body), time.monotonic()
    job = work(store, job)
    assert job.status == "succeeded", job.read_error()
    return job, json.loads(read_part(store, job, "plan")), time.monotonic() - started


def price():
    """Estimate over bill. The English jobs start with nothing known, and the Chinese ones follow them."""
    held = True
    for tokenizer in TOKENIZERS:
        till = Till(counting_with(tokenizer))
        for declared in (tokenizer, None):
            with serving(till) as server:
                model = {"kind": "api", "model_id": "m", "base_url": server.url, "tokenizer": declared}
                with fresh_store(models=[model | {"prices": PRICES}]) as store:
                    for language in HANDBOOK:
                        ratios = [price_ratio(store, till, language, size) for size in PRICED_SIZES]
                        shown = " ".join(f"{ratio:.2f}" for ratio in ratios)
                        print(f"{tokenizer:36} {'declared' if declared else 'learnt':9} {language:8} {shown}")
                        # Nothing tells how an unknown tokenizer splits Chinese until it has done so once.
                        unknowable = language == "chinese" and not declared
                        held &= all(abs(ratio - 1) <= 0.3 for ratio in ratios[unknowable:])
    return held


def price_ratio(store, till, language, size):
    till.answer, till.price = HANDBOOK[language]["answer"], 0
    # The default value function sends the same prompts, and takes longer to compare the replies.
    body = log(language, size) | {"config": {"explanation": {"value_fn": "tfidf_cosine"}}}
    return run(store, body)[1]["estimated_price"] / till.price


def timed_jobs():
    """The plan, usage and seconds of a default job of each size."""
    with fresh_store() as store:
        run(store, {"prompt": "Snow is", "completion": " white"})
        for size in TIMED_SIZES:
            job, _, seconds = run(store, log("english", size))
            yield stored_plan(store, job), read_manifest(store, job)["usage"], seconds


def seconds(jobs):
    """Estimate over time, after each size alone, and after all other sizes in rising and in falling order."""
    histories = {f"{plan.subject.prompt_tokens:.0f} tokens": [at] for at, (plan, *_) in enumerate(jobs)}
    histories |= {"rising": range(len(jobs)), "falling": range(len(jobs))[::-1]}
    print(f"{'after':12}", *(f"{plan.estimator.name:>9} {took:4.0f} s" for plan, _, took in jobs))
    ratios = []
    for name, history in histories.items():
        row = []
        for own, (plan, _, took) in enumerate(jobs):
            known = {}
            for earlier, usage, spent in (jobs[at] for at in history if at != own or len(history) == 1):
                known |= corrected(known, forecast(earlier, known).workload, usage, spent)
            row.append(forecast(plan, known).seconds / took)
        print(f"{name:12}", *(f"{ratio:16.2f}" for ratio in row))
        ratios += row
    return min(ratios) >= 0.5 and max(ratios) <= 2


if __name__ == "__main__":
    sys.exit(not {"price": price, "seconds": lambda: seconds(list(timed_jobs()))}[sys.argv[1]]())
