"""Sharing a number of samples among strata."""

import numpy as np

from apportion.games.aggregators import Floats, Integers


def fill(total: float, log_weights: Floats, capacities: Floats) -> Floats:
    """Shares of `total` in proportion to the weights. What a full stratum cannot take goes to the others."""
    shares = np.zeros(len(capacities))
    usable = np.flatnonzero((capacities > 0) & (log_weights > -np.inf))
    order = usable[np.argsort(np.log(capacities[usable]) - log_weights[usable], kind="stable")]
    room, weights = capacities[order], log_weights[order]
    left = total - (np.cumsum(room) - room)
    weight_left = np.logaddexp.accumulate(weights[::-1])[::-1]
    full = int(np.logical_and.accumulate(left * np.exp(weights - weight_left) >= room).sum())
    shares[order[:full]] = room[:full]
    if full < len(order):
        shares[order[full:]] = left[full] * np.exp(weights[full:] - weight_left[full])
    return np.minimum(shares, capacities)


def round_randomly(shares: Floats, rng: np.random.Generator) -> Integers:
    """Whole numbers with these expectations and the same sum, each within one of its share."""
    whole = np.floor(shares)
    running = np.cumsum(shares - whole)
    extra = np.diff(np.floor(np.minimum(running + rng.random(), np.round(running[-1]))), prepend=0)
    return np.asarray(whole + extra, dtype=np.int64)
