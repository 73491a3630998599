"""Value functions that read a classifier's logits."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logsumexp

from apportion.answers.classes import Head, classes_in, listed
from apportion.errors import RequestError
from apportion.games.aggregators import Floats
from apportion.values.base import Context, Payoffs


def class_of(text: str, head: Head, field: str) -> int:
    if not (found := classes_in(text, head)):
        raise RequestError(field, f"this names none of the model's classes; choose one of {listed(head)}")
    return found[0]


def log_odds(context: Context) -> Payoffs:
    """Of the label against all others, or against the foil. Where labels do not compete, it is the logit."""
    head, own = _explained(context)
    if foil := context.options.foil:
        other = class_of(foil, head, f"{context.field}.foil")
        return _of_logits(lambda logits: logits[:, own] - logits[:, other])
    if head["kind"] != "one_of":
        return score(context)
    return _of_logits(lambda logits: logits[:, own] - logsumexp(np.delete(logits, own, axis=1), axis=1))


def probability(context: Context) -> Payoffs:
    odds = log_odds(context)
    return lambda outputs: list(expit(odds(outputs)))


def score(context: Context) -> Payoffs:
    """The model's output as it is."""
    _, own = _explained(context)
    return _of_logits(lambda logits: logits[:, own])


def _explained(context: Context) -> tuple[Head, int]:
    head = context.explained.answer["head"]
    return head, class_of(context.target, head, f"{context.field}.answer_span")


def _of_logits(payoffs: Callable[[Floats], Floats]) -> Payoffs:
    return lambda outputs: list(payoffs(np.array([one["logits"] for one in outputs])))
