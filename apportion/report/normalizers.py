"""Rescaled values for display. They stand beside the raw values and keep none of their axioms."""

import numpy as np

from apportion.games.aggregators import Floats
from apportion.schema.config import Normalizer
from apportion.schema.result import Normalized

_ROUNDING = 1e-9


def normalize(values: Floats, normalizer: Normalizer, power: float) -> Normalized | None:
    if normalizer == "identity":
        return None
    if normalizer == "abs_sum":
        scaled = values / (np.abs(values).sum() or 1.0)
    elif np.ptp(values) <= _ROUNDING * np.abs(values).max():
        # Stretching equal values over 0 to 1 would rank the players by rounding error.
        scaled = np.full(len(values), 1 / len(values) if normalizer == "power_shift" else 0.0)
    else:
        scaled = (values - values.min()) / np.ptp(values)
        if normalizer == "power_shift":
            scaled = scaled**power / np.sum(scaled**power)
    return Normalized(normalizer=normalizer, values=scaled.tolist())
