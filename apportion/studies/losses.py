"""What an answer stands to lose with some players, and how much it may."""

import math

import numpy as np

from apportion.games.aggregators import Floats
from apportion.schema.result import Result
from apportion.schema.study import Losses
from apportion.studies.recurrence import tokens_of

# Nats a token, or else shares of what all players give an average conversation.
_MEAN, _WORST = 0.05, 0.3
# The mean over a claim of fewer tokens moves more by chance.
_STEADY_TOKENS = 12


def allowed_losses(value_fn: str | None, mean_gain: float) -> Losses:
    unit = 1.0 if value_fn == "tf_logprob" else mean_gain
    return Losses(mean=_MEAN * unit, worst=_WORST * unit)


def stakes_of(result: Result) -> Floats:
    """The values of the whole answer, then a row for each claim, which a long answer would drown."""
    claims = (result.citations or []) if result.value_fn == "tf_logprob" else []
    weights = [1.0, *(math.sqrt(min(tokens_of(one.text) / _STEADY_TOKENS, 1)) for one in claims)]
    return np.multiply([result.values, *(one.values for one in claims)], np.c_[weights], dtype=float)
