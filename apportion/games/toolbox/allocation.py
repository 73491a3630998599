"""Sharing a number of samples among strata."""

import numpy as np

from apportion.games.aggregators import Floats, Integers
from apportion.games.estimator import Option

PILOT = {"pilot": Option(float, 0.4, "The pilot's share of the budget.", (0.05, 0.95))}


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
    # A share that should be whole must be so on every processor.
    return np.minimum(np.round(shares, 9), capacities)


def round_randomly(shares: Floats, rng: np.random.Generator) -> Integers:
    """Whole numbers with these expectations and the same sum, each within one of its share."""
    whole = np.floor(shares)
    running = np.cumsum(shares - whole)
    extra = np.diff(np.floor(np.minimum(running + rng.random(), np.round(running[-1]))), prepend=0)
    return np.asarray(whole + extra, dtype=np.int64)


def top_up(total: float, log_weights: Floats, held: Integers, capacities: Floats) -> Floats:
    """Like `fill`, for strata that already hold samples, which they keep."""
    wanted = np.maximum(fill(total, log_weights, capacities) - held, 0.0)
    return np.asarray(held + wanted * min(1.0, (total - held.sum()) / max(wanted.sum(), 1e-9)))


def queue(priorities: Floats, floor: int, length: int, rng: np.random.Generator) -> Integers:
    """The stratum of each next sample: `floor` of each, then always where the variance would fall most.

    A priority is a stratum's weight times its deviation, so every prefix is a Neyman allocation.
    """
    shares = priorities / priorities.sum()
    counts = np.maximum(np.ceil(np.round(shares * length, 6)).astype(np.int64), floor)
    strata = np.repeat(np.arange(len(counts)), counts)
    held = np.arange(len(strata)) - np.repeat(np.cumsum(counts) - counts, counts)
    # Jitter breaks ties between equal strata at random.
    gains = shares[strata] / np.sqrt(held * (held + 1.0) + 1e-9) * (1 + 1e-6 * rng.random(len(strata)))
    return strata[np.argsort(np.where(held < floor, -np.inf, -gains), kind="stable")]
