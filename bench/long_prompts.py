"""Default jobs on long prompts, in passes.

python -m bench.long_prompts sizes [TOKENS ...]      passes and memory, with a short answer
python -m bench.long_prompts logs FILE ...           passes and sources; each file is a job's body
python -m bench.long_prompts overhead                everything but the model, at 1,000 players
python -m bench.long_prompts server CONFIG [JOBS]    tokens sent to a server, and a planted source
"""

import json
import resource
import sys
import tomllib
from pathlib import Path

import numpy as np

import apportion
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import DEFAULT_MODEL_ID
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.plan import make_plan
from apportion.prompts.conversation import Conversation, Message
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from bench.jobs import request_for
from bench.long_workloads import OWN_FOLDER, long_workload, one_pass, timed
from bench.workloads import Workload

# Each is a fact, a question, and the answer that only the fact gives.
PLANTED = [
    (
        "The night ferry to Orvik leaves from pier 14.",
        "Which pier does the night ferry to Orvik leave from?",
        "It leaves from pier 14.",
    ),
    (
        "The greenhouse door opens with the code 5823.",
        "What code opens the greenhouse door?",
        "The code is 5823.",
    ),
    (
        "The museum's oldest clock was made in Tarsholm.",
        "Where was the museum's oldest clock made?",
        "It was made in Tarsholm.",
    ),
    (
        "The rescue boat of Lune Bay is painted purple.",
        "What colour is the rescue boat of Lune Bay?",
        "The boat is purple.",
    ),
    (
        "The Velmar bakery sells 340 loaves a day.",
        "How many loaves does the Velmar bakery sell a day?",
        "It sells 340 loaves a day.",
    ),
    (
        "The harbour choir rehearses every Thursday.",
        "On which day does the harbour choir rehearse?",
        "It rehearses on Thursday.",
    ),
    (
        "The lighthouse cat is called Biscuit.",
        "What is the lighthouse cat called?",
        "The cat is called Biscuit.",
    ),
    (
        "The Norrow footbridge is built of bamboo.",
        "What is the Norrow footbridge built of?",
        "It is built of bamboo.",
    ),
    (
        "A season ticket for the Aldby pool costs 87 euros.",
        "What does a season ticket for the Aldby pool cost?",
        "It costs 87 euros.",
    ),
    ("The orchard at Kest grows only quinces.", "What does the orchard at Kest grow?", "It grows quinces."),
]


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def report(name, body):
    unit = one_pass(body)
    seconds, result = timed(apportion.explain, body)
    guide = result.audit.guide
    print(
        f"{name}: {len(result.values)} players, {seconds:.1f} s, {seconds / unit:.1f} passes, "
        f"{result.evaluations} real and {guide.evaluations if guide else 0} guide evaluations, "
        f"peak memory {peak_gigabytes():.2f} GB",
        flush=True,
    )
    return result


def sizes(*lengths):
    apportion.explain(request_for(Workload("Be brief.", ["Hello."], "", "Hi.")))
    print(f"With the model loaded: {peak_gigabytes():.2f} GB")
    for tokens in map(int, lengths or (1000, 4000, 7900)):
        workload = long_workload(OWN_FOLDER, "questions", 2, tokens)
        result = report(
            f"{tokens} tokens", request_for(workload._replace(answer=f"The answer is {workload.answer}."))
        )
        print(f"  {result.answer} <- {result.labels[np.argmax(result.values)].text}")


def logs(*files):
    for file in map(Path, files):
        result = report(file.name, json.loads(file.read_text()))
        for claim in result.citations:
            source = result.labels[claim.sources[0]].text if claim.sources else None
            print(f"  {claim.text}\n    {claim.support}: {source}")


def overhead():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghijklmnop"), 3)) for _ in range(3000)]
    players = [" ".join(rng.choice(words, 30)).capitalize() + "." for _ in range(1000)]
    for name, answer in (
        ("shares no word", "Quite so."),
        ("copies two players", f"{players[5]} {players[700]}"),
    ):
        body = request_for(Workload("Be brief.", players, "\n\nWhy?", answer), "mock", "mock")
        seconds, result = timed(apportion.explain, body)
        print(f"An answer that {name}: {seconds:.1f} s, {result.estimator}, {result.evaluations} evaluations")


def server(config, jobs=10):
    catalog = apportion.Catalog.model_validate(tomllib.loads(Path(config).read_text()))
    for index, (fact, question, answer) in enumerate(PLANTED[: int(jobs)]):
        sentences = long_workload(OWN_FOLDER, "questions", index, 1940).players
        sentences.insert(len(sentences) * (7 * index % 10 * 2 + 1) // 20, fact)
        prompt = " ".join(sentences) + f"\n\n{question}"
        body = {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]}
        ledger = Ledger()
        seconds, result = timed(run, make_plan(parse(Request, body), catalog), ledger)
        tokens = len(
            ChatTokenizer(DEFAULT_MODEL_ID).prompt_ids([Conversation((Message("user", prompt),))])[0]
        )
        ranked = [result.labels[player].text for player in np.argsort(result.values)[::-1]]
        sent, rank = ledger.usage["prompt_tokens"] / tokens, 1 + [fact in one for one in ranked].index(True)
        print(
            f"{tokens} tokens, {len(ranked)} players, {result.value_fn}: sent {sent:.1f} times the prompt "
            f"({ledger.usage['cached_tokens'] / tokens:.1f} from its cache) in {ledger.usage['calls']} calls "
            f"and {seconds:.0f} s; the planted source has rank {rank}",
            flush=True,
        )


if __name__ == "__main__":
    {"sizes": sizes, "logs": logs, "overhead": overhead, "server": server}[sys.argv[1]](*sys.argv[2:])
