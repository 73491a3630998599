"""Means and variances of strata."""

from dataclasses import dataclass

import numpy as np

from apportion.games.aggregators import Floats, Integers
from apportion.games.checkpoints import checkpoint
from apportion.games.estimator import Estimate
from apportion.games.toolbox.intervals import with_intervals

# Contributions are mostly small and sometimes large, so a short sample usually understates its variance, and
# plain 95% intervals cover about 85%. Each player borrows this many samples of the average player's.
_BORROWED = 3


@dataclass(frozen=True)
class Strata:
    """Each array has a row per player and a column per stratum."""

    counts: Floats
    means: Floats
    squares: Floats
    """Summed squared deviations from the mean."""

    @classmethod
    def of(cls, shape: tuple[int, int], players: Integers, strata: Integers, observed: Floats) -> "Strata":
        cells = np.broadcast_to(players * shape[1] + strata, observed.shape).ravel()
        size, observed = shape[0] * shape[1], observed.ravel()
        checkpoint()
        counts = np.bincount(cells, minlength=size).astype(float)
        means = np.bincount(cells, observed, size) / np.maximum(counts, 1)
        checkpoint()
        squares = np.bincount(cells, (observed - means[cells]) ** 2, size).astype(float)
        return cls(counts.reshape(shape), means.reshape(shape), squares.reshape(shape))

    @property
    def freedom(self) -> Floats:
        return np.maximum(self.counts - 1, 0)

    def variances(self, prior: Floats | float = 0.0, strength: float = 0.0) -> Floats:
        """Of one observation, as if `strength` more of them had shown the variance `prior`."""
        return np.asarray((self.squares + strength * prior) / np.maximum(self.freedom + strength, 1e-9))

    def estimate(self, weights: Floats) -> Estimate:
        """The weighted sum of each player's means."""
        return summed(self.means @ weights, self.variances() * weights**2 / self.counts, self.freedom)


def summed(values: Floats, terms: Floats, freedom: Floats) -> Estimate:
    """Values whose variances are the row sums of independent terms, by the Welch-Satterthwaite rule."""
    variances, samples = terms.sum(axis=1), np.maximum(freedom.sum(axis=1), 1)
    shares = terms / np.maximum(variances, np.finfo(float).tiny)[:, None]
    concentration = np.maximum(np.sum(shares**2 / np.maximum(freedom, 1), axis=1), 1 / samples)
    borrowed = variances.mean() * _BORROWED / (samples + _BORROWED)
    return with_intervals(values, variances + borrowed, 1 / concentration + _BORROWED)
