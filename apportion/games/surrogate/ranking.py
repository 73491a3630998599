"""How sure the ranking of the values is."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from apportion.games.aggregators import Floats
from apportion.games.toolbox.intervals import REACH

_DRAWS = 2048
# The errors of the tuned fit have about the tails of Student's t with five degrees of freedom.
_FREEDOM = 5


@lru_cache(maxsize=4)
def _errors(n: int) -> Floats:
    """A Latin hypercube. NumPy keeps a bit generator's raw stream the same in every release."""
    quantiles = stdtrit(_FREEDOM, (np.arange(_DRAWS) + 0.5) / _DRAWS) * REACH / stdtrit(_FREEDOM, 0.975)
    return np.asarray(quantiles[np.argsort(np.random.PCG64(0).random_raw((n, _DRAWS)), axis=1).T])


def _leaders(values: Floats, errors: Floats, k: int) -> NDArray[np.intp]:
    """For each of many plausible sets of true values, the k players with the largest."""
    k = min(k, len(values))
    return np.argpartition(-(values + errors * _errors(len(values))), k - 1, axis=1)[:, :k]


def top_k_probability(values: Floats, errors: Floats, k: int) -> Floats:
    return np.bincount(_leaders(values, errors, k).ravel(), minlength=len(values)) / _DRAWS


def top_k_confidence(values: Floats, errors: Floats, k: int) -> float:
    """The probability that the k largest estimates belong to the k largest values."""
    return float(np.isin(_leaders(values, errors, k), np.argsort(-values)[:k]).all(axis=1).mean())
