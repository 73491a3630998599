"""Compute the games of `accuracy_conversations.json`: whole tables, or for long prompts a pool of pairs.

    python -m bench.accuracy_games FOLDER [NAME...]

A table has 16,000 to 65,000 payoffs, so this wants a GPU. The conversations were written by a model.
"""

import argparse
import json
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

from apportion.games.estimators.exact import all_coalitions
from apportion.games.toolbox.subsets import random_subsets
from bench.workloads import Workload

CONVERSATIONS = json.loads(Path(__file__).with_name("accuracy_conversations.json").read_text())
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
POOL = 20_000


@cache
def language_model(model_id):
    from apportion.backends.declarations import TransformersModel
    from apportion.backends.local.model import LocalModel

    return LocalModel(TransformersModel(model_id=model_id))


def in_order(stream):
    results = dict(one for chunk in stream for one in chunk)
    return [results[row] for row in range(len(results))]


def logprob_game(conversation, model_id=MODEL):
    """The mean log-probability of the answer's tokens."""
    workload = Workload(*(conversation[key] for key in Workload._fields))

    def game(coalitions):
        scores = in_order(language_model(model_id).score(workload.prompts(coalitions), [workload.answer]))
        return np.array([np.mean(one.logprobs[0]) for one in scores])

    return game


def reply_game(conversation):
    """The cosine of word counts between the 16-token reply and the full prompt's."""
    workload = Workload(*(conversation[key] for key in Workload._fields))
    reference = Counter(workload.answer.lower().split())

    def cosine(text):
        counts = Counter(text.lower().split())
        norms = np.linalg.norm(list(counts.values())) * np.linalg.norm(list(reference.values()))
        return sum(count * reference[word] for word, count in counts.items()) / (norms or 1)

    return lambda rows: [
        cosine(one.text) for one in in_order(language_model(MODEL).generate(workload.prompts(rows), 16))
    ]


def sentiment_game(conversation):
    """The classifier's logit, with absent words masked."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(CLASSIFIER)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(CLASSIFIER)
    tokens = tokenizer(conversation["players"], is_split_into_words=True)
    owners = [-1 if word is None else word for word in tokens.word_ids()]

    @torch.inference_mode()
    def game(coalitions):
        kept = np.pad(coalitions, ((0, 0), (0, 1)), constant_values=True)[:, owners]
        ids = torch.tensor(np.where(kept, tokens["input_ids"], tokenizer.mask_token_id))
        return torch.cat([model(batch).logits.diff()[:, 0] for batch in ids.split(1024)]).numpy()

    return game


def pool(game, n):
    """Every player alone, then random pairs of uniform size, and Shapley values by regression on them all."""
    rng = np.random.default_rng(0)
    rows = np.vstack(
        [np.zeros(n, bool), np.eye(n, dtype=bool), random_subsets(n, rng.integers(1, n, POOL), rng)]
    )
    payoffs, sizes = np.array([game(rows), game(~rows)]), rows.sum(axis=1)
    inner = (sizes > 1) & (sizes < n - 1)
    weights = inner * (n - 3) / inner.sum() / np.maximum(sizes * (n - sizes), 1)
    weights[0], weights[1 : n + 1] = 1e4, 2 / (n * (n - 1))
    weighted = (rows - 0.5).T * weights
    values = np.linalg.solve(weighted @ (rows - 0.5), weighted @ (payoffs[0] - payoffs[1]) / 2)
    return {"rows": np.packbits(rows, axis=1), "payoffs": payoffs, "values": values}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(CONVERSATIONS))
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    for name in arguments.names:
        players = CONVERSATIONS[name]["players"].split("|")
        make = {"reply": reply_game, "sentiment": sentiment_game}.get(name.split("-")[0], logprob_game)
        game = make(CONVERSATIONS[name] | {"players": players})
        if len(players) > 17:
            np.savez(arguments.folder / name, **pool(game, len(players)))
        else:
            np.save(arguments.folder / name, np.float32(game(all_coalitions(len(players)))))


if __name__ == "__main__":
    main()
