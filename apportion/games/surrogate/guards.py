"""Three cases in which the tuned error bars are too narrow."""

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.estimator import Coalitions
from apportion.games.surrogate.kernels import size_index
from apportion.games.surrogate.posterior import Posterior
from apportion.games.surrogate.prior import direct_weights
from apportion.games.toolbox.subsets import sizes_of


def caution(coalitions: Coalitions, payoffs: Floats) -> float:
    """In a vote, no lone player changes anything. Those coalitions make the game look smoother than it is."""
    (m, n), sizes = coalitions.shape, sizes_of(coalitions)
    sides = (payoffs[sizes == 1] - payoffs[0], payoffs[sizes == n - 1] - payoffs[1])
    return float(m / max(m - sum(len(side) for side in sides if not side.any()), m / 2))


def crowding(n: int) -> float:
    """Long prompts have more small interactions than a sample can reveal, and the training games had few."""
    return float(np.clip((n / 40) ** 0.5, 1.0, 1.5))


def noise_floor(fit: Posterior) -> Floats:
    """The fit copies noise in the payoffs into the values.

    A game's own roughness varies with the size and noise does not, so the floor is high only if the calmest
    third of the sizes is predicted about as badly as the roughest.
    """
    thirds = 3 * size_index(fit.rows) // (fit.rows.shape[1] + 1)
    misses = fit.misses**2
    levels = [misses[thirds == third].mean() for third in np.unique(thirds)]
    noise = 3.5 * min(levels) ** 2 / (max(levels) or 1.0)
    return np.asarray(np.sqrt(noise * (direct_weights(fit.prior.frame, fit.rows) ** 2).sum(axis=0)))
