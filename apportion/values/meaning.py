"""Value functions that compare the meaning of a generated answer with the answer explained."""

from collections.abc import Callable, Sequence

import numpy as np

from apportion.errors import BackendError
from apportion.prompts.sentences import sentences
from apportion.schema.result import FIRST_RULES
from apportion.values.base import Context, Output, Payoffs
from apportion.values.encoder import Matrix, load_encoder
from apportion.values.first_sentences import first_sentences

_EMBEDDED_TOKENS = 252
_PREMISE_TOKENS = 320
_CLAIM_TOKENS = 128


def embedding_cosine(context: Context) -> Payoffs:
    encoder = load_encoder(context.encoders.embedding)

    def embed(texts: list[str]) -> Matrix:
        windows = [encoder.windows(text, _EMBEDDED_TOKENS) for text in texts]
        states = iter(encoder.states([window for its in windows for window in its]))
        sums = np.array([sum(next(states).sum(axis=0) for _ in its) for its in windows])
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    (target,) = embed([context.target])
    return _per_distinct_text(lambda texts: (embed(texts) @ target).tolist())


def entailment(context: Context) -> Payoffs:
    """P(entails) - P(contradicts), averaged over the answer's sentences: 1 agrees, -1 says the opposite."""
    encoder = load_encoder(context.encoders.entailment)
    if not {"entailment", "contradiction"} <= {name.lower() for name in encoder.config["id2label"].values()}:
        raise BackendError("the entailment encoder needs the labels entailment and contradiction")
    target = context.target
    split = first_sentences if context.rules == FIRST_RULES else sentences
    claims = [
        window
        for start, end in split(target, context.language)
        for window in encoder.windows(target[start:end], _CLAIM_TOKENS)
    ]

    def agreements(texts: list[str]) -> list[float]:
        premises = [encoder.windows(text, _PREMISE_TOKENS) for text in texts]
        chances = encoder.classify([(one, claim) for its in premises for one in its for claim in claims])
        verdicts = (chances["entailment"] - chances["contradiction"]).reshape(-1, len(claims))
        by_text = np.split(verdicts, np.cumsum([len(its) for its in premises])[:-1])
        # Of a long reply's windows, the one that is surest about a claim speaks for it.
        return [float(np.take_along_axis(its, np.abs(its).argmax(axis=0)[None], 0).mean()) for its in by_text]

    return _per_distinct_text(agreements)


def _per_distinct_text(compare: Callable[[list[str]], list[float]]) -> Payoffs:
    """Many coalitions give the same answer. An empty one says nothing for or against."""
    known = {"": 0.0}

    def payoffs(outputs: Sequence[Output]) -> list[float]:
        texts = [output["text"].strip() for output in outputs]
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(new, compare(new), strict=True))
        return [known[text] for text in texts]

    return payoffs
