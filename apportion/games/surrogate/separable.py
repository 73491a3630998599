"""Games that are exactly a sum of the players' own effects and a function of the coalition's size.

Additive, constant, majority and unanimity games are of this kind. A smooth prior would blur their values.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from apportion.games.aggregators import Floats
from apportion.games.estimator import Coalitions
from apportion.games.toolbox.least_squares import blocks, predict
from apportion.games.toolbox.subsets import sizes_of

# Shares of the largest payoff.
_EXACT, _ROUNDING = 1e-7, 1e-12


@dataclass(frozen=True)
class Separable:
    slopes: Floats
    by_size: Floats
    """For sizes 0 to n, linear across those that were not seen."""
    error: float
    """What rounding in the payoffs leaves open."""
    certain: bool
    """Whether the sample also shows where each step in `by_size` comes from."""


def separate(coalitions: Coalitions, payoffs: Floats) -> Separable | None:
    """The fit, if it is unique, exact, and confirmed by several coalitions more than it needs."""
    (m, n), scale = coalitions.shape, float(np.abs(payoffs).max())
    sizes, classes, counts = np.unique(sizes_of(coalitions), return_inverse=True, return_counts=True)
    if m - len(sizes) < n + 3:
        return None
    gram, right, members = np.ones((n, n)), np.zeros(n), np.zeros((len(sizes), n))
    departures = payoffs - (np.bincount(classes, payoffs) / counts)[classes]
    for part, block in blocks(coalitions):
        gram += block.T @ block
        right += departures[part] @ block
        members += (classes[part] == np.arange(len(sizes))[:, None]) @ block
    try:
        factor = cho_factor(gram - (members.T / counts) @ members)
    except LinAlgError:
        return None
    slopes = cho_solve(factor, right)
    remainders = payoffs - predict(coalitions, slopes)
    levels = np.bincount(classes, remainders) / counts
    error = float(np.abs(remainders - levels[classes]).max())
    if factor[0].diagonal().min() < 1e-3 or error > _EXACT * scale:
        return None
    # A step is explained if it joins neighbouring sizes and, at an end, every player was tried there.
    gaps = np.diff(sizes)
    explained = gaps == 1
    explained[[0, -1]] &= counts[[1, -2]] == n
    # The other steps must share one slope, which is seen more than once.
    steps = np.diff(levels) / gaps
    usual = np.abs(steps - steps[explained.argmin()]) <= _EXACT * scale
    certain = explained.all() or ((explained | usual).all() and usual.sum() > 1)
    return Separable(
        slopes, np.interp(np.arange(n + 1), sizes, levels), error + _ROUNDING * scale, bool(certain)
    )
