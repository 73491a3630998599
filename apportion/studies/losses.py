"""What an answer stands to lose with some players, and how much it may."""

import math

import numpy as np

from apportion.games.aggregators import Floats
from apportion.schema.result import Result
from apportion.schema.study import Losses
from apportion.studies.recurrence import tokens_of

# Nats a token, or else shares of what all players give an average conversation.
_MEAN, _WORST = 0.05, 0.4
# Any change to a prompt moves the mean log-probability of t tokens by chance, in proportion to 1 / √t.
_STEADY_TOKENS = 25
_LABEL_WORDS, _LABEL_TOKENS = 2, 6


def allowed_losses(value_fn: str | None, mean_gain: float) -> Losses:
    unit = 1.0 if value_fn == "tf_logprob" else mean_gain
    return Losses(mean=_MEAN * unit, worst=_WORST * unit)


def stakes_of(result: Result) -> Floats:
    """A row for the whole answer's values, then one for each claim, which a long answer would drown."""
    if result.value_fn != "tf_logprob":
        return np.array([result.values])
    answer = result.answer or ""
    whole = np.multiply(result.values, 1 if _is_label(answer) else _steadiness(answer))
    claims = (np.multiply(one.values, _steadiness(one.text)) for one in result.citations or ())
    return np.array([whole, *claims])


def _is_label(answer: str) -> bool:
    """Such as "Yes" or "Not spam". What would pass for chance in so few tokens is enough to reverse it."""
    return len(answer.split()) <= _LABEL_WORDS and tokens_of(answer) <= _LABEL_TOKENS


def _steadiness(text: str) -> float:
    return math.sqrt(min(tokens_of(text) / _STEADY_TOKENS, 1))
