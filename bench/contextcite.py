"""Default jobs beside the ContextCite package, on the same model, prompts and sentences.

pip install context-cite
python -m bench.contextcite [--public FOLDER] [--model ID] [NUMBER ...]    numbers pick prompts, from 0

The answer is the one that ContextCite generates, outside its time. See bench/long_workloads.py for FOLDER.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers
from scipy.stats import spearmanr

import apportion
from apportion.backends.declarations import DEFAULT_MODEL_ID, TransformersModel
from apportion.backends.loading import load
from apportion.prompts.conversation import Conversation, Message
from bench.jobs import request_for
from bench.long_workloads import OWN_FOLDER, long_workload, timed

# On import it would download a sentence splitter, which is not used here.
with patch("nltk.download"):
    from context_cite import ContextCiter
    from context_cite.context_partitioner import BaseContextPartitioner

OWN = [("questions", *one) for one in enumerate([1000] * 7 + [1200, 1500, 2000, 2500, 4000])]
PUBLIC = [
    ("hotpot", 8, 1000), ("wice", 5, 1000), ("squad_long", 4, 1000), ("hotpot", 33, 1000), ("wice", 18, 1000),
    ("squad_long", 16, 1000), ("hotpot", 45, 1100), ("wice", 27, 1200), ("squad_long", 23, 1300),
    ("hotpot", 52, 1500), ("wice", 31, 2000), ("squad_long", 28, 3900),
]  # fmt: skip
TOPS, HALVES = (1, 3, 5), 24


class Sentences(BaseContextPartitioner):
    def __init__(self, sentences):
        super().__init__(" ".join(sentences))
        self.sentences = sentences

    @property
    def num_sources(self):
        return len(self.sentences)

    def split_context(self):
        """They come split."""

    def get_source(self, index):
        return self.sentences[index]

    def get_context(self, mask=None):
        return self.context if mask is None else " ".join(np.array(self.sentences)[mask])


def quality(model, workload, rankings):
    """For each set of values: the log-probability lost without its top sentences, and its LDS."""
    n, parts = len(workload.players), Sentences(workload.players)
    halves = np.random.default_rng(1000).random((HALVES, n)) < 0.5
    without = [~np.isin(np.arange(n), np.argsort(-values)[:k]) for values in rankings for k in (0, *TOPS)]
    prompts = [
        Conversation((Message("user", parts.get_context(kept) + workload.tail),))
        for kept in [*halves, *without]
    ]
    scores = dict(one for chunk in model.score(prompts, [workload.answer]) for one in chunk)
    payoffs = np.array([np.mean(scores[row].logprobs[0]) for row in range(len(prompts))])
    return [
        [*(own[0] - own[1:]), spearmanr(halves @ values, payoffs[:HALVES]).statistic]
        for values, own in zip(rankings, payoffs[HALVES:].reshape(len(rankings), -1), strict=True)
    ]


def line(name, seconds, figures):
    return f"  {name:12}{seconds:7.1f} s   lost {np.round(figures[:-1], 3)}   LDS {figures[-1]:.3f}"


def main(folder, prompts, model_id):
    declaration = TransformersModel(model_id=model_id)
    ours, catalog = load(declaration), apportion.Catalog(models=[declaration])
    theirs = transformers.AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.float32)
    tokenizer, times, figures = transformers.AutoTokenizer.from_pretrained(model_id), [], []
    for data, index, tokens in prompts:
        workload = long_workload(folder, data, index, tokens)
        parts, generation = Sentences(workload.players), {"max_new_tokens": 40, "do_sample": False}
        settings = {
            "prompt_template": "{context}{query}",
            "partitioner": parts,
            "generate_kwargs": generation,
        }
        citer = ContextCiter(theirs, tokenizer, parts.context, workload.tail, **settings)
        workload = workload._replace(answer=citer.response.removesuffix(tokenizer.eos_token).rstrip())
        their_time, their_values = timed(
            lambda c=citer, w=workload: c.get_attributions(0, len(w.answer), verbose=False)
        )
        body = request_for(workload, model_id)
        # ContextCite sends no system message.
        del body["snapshot"]["messages"][0]
        our_time, result = timed(apportion.explain, body, catalog)
        times.append((our_time, their_time))
        figures.append(quality(ours, workload, [np.array(result.values), their_values]))
        print(f"{data} {index}: {tokens} tokens, {len(workload.players)} sentences, {workload.answer!r}")
        print(*map(line, ("Apportion", "ContextCite"), times[-1], figures[-1]), sep="\n", flush=True)
    ratios = np.divide(*np.transpose(times))
    print(f"Means. Our share of its time: {ratios.mean():.3f} ({ratios.min():.3f} to {ratios.max():.3f})")
    # Values that are all zero have no LDS, and that prompt's is left out on both sides.
    means = np.nanmean(np.where(np.isnan(figures).any(axis=1, keepdims=True), np.nan, figures), axis=0)
    print(*map(line, ("Apportion", "ContextCite"), np.mean(times, axis=0), means), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("numbers", nargs="*", type=int)
    parser.add_argument("--public", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL_ID)
    asked = parser.parse_args()
    offered = PUBLIC if asked.public else OWN
    main(asked.public or OWN_FOLDER, [offered[one] for one in asked.numbers] or offered, asked.model)
