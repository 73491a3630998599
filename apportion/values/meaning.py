"""Value functions that compare the meaning of a generated answer with the answer explained."""

from collections.abc import Callable
from functools import cache
from statistics import fmean

import numpy as np

from apportion.errors import BackendError
from apportion.prompts.segmentation import sentences
from apportion.values.base import Context, Payoffs
from apportion.values.encoder import Matrix, load_encoder

_PREMISE_TOKENS = 320
_CLAIM_TOKENS = 128


def embedding_cosine(context: Context) -> Payoffs:
    encoder = load_encoder(context.encoders.embedding)

    def embed(text: str) -> Matrix:
        mean = np.concatenate([encoder.states(window) for window in encoder.windows(text)]).mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean))

    target = embed(context.target)
    return _per_distinct_text(lambda text: float(embed(text) @ target))


def entailment(context: Context) -> Payoffs:
    """P(entails) - P(contradicts), averaged over the answer's sentences: 1 agrees, -1 says the opposite."""
    encoder = load_encoder(context.encoders.entailment)
    if not {"entailment", "contradiction"} <= {name.lower() for name in encoder.config["id2label"].values()}:
        raise BackendError("the entailment encoder needs the labels entailment and contradiction")
    target = context.target
    claims = [
        window
        for start, end in sentences(target, context.language)
        for window in encoder.windows(target[start:end], _CLAIM_TOKENS)
    ]

    def agreement(text: str) -> float:
        if not text.strip():
            return 0.0
        premises = encoder.windows(text, _PREMISE_TOKENS)
        verdicts = [[encoder.classify(premise, claim) for premise in premises] for claim in claims]
        return fmean(
            max((one["entailment"] - one["contradiction"] for one in row), key=abs) for row in verdicts
        )

    return _per_distinct_text(agreement)


def _per_distinct_text(compare: Callable[[str], float]) -> Payoffs:
    """Many coalitions give the same answer."""
    remembered = cache(compare)
    return lambda outputs: [remembered(output["text"]) for output in outputs]
