"""Samples without replacement, stratified by coalition size, in which every coalition's chance is known."""

from dataclasses import dataclass

import numpy as np

from apportion.games.aggregators import Aggregator, Floats, Integers, log_binomial
from apportion.games.estimator import Coalitions, Draws, Evidence
from apportion.games.toolbox.allocation import fill, round_randomly
from apportion.games.toolbox.subsets import capacities, distinct_subsets, sizes_of


def log_size_mass(aggregator: Aggregator, n: int, leverage: float = 0.0) -> Floats:
    """The kernel's weight on each size from 1 to n - 1, times a power of that size's row norm."""
    sizes = np.arange(1, n)
    return aggregator.log_kernel(n)[1:n] + log_binomial(n, sizes) + leverage * np.log(sizes * (n - sizes))


def draw_by_size(budget: int, log_mass: Floats, paired: bool, rng: np.random.Generator) -> Draws:
    """Spend the budget on sizes 1 to n - 1 in proportion to their mass. Complements fill the second half."""
    n = len(log_mass) + 1
    room, weights = capacities(n), np.pad(log_mass, 1, constant_values=-np.inf)
    if paired:
        half = np.sign(n / 2 - np.arange(n + 1)) / 2 + 0.5
        room, weights = room * half, np.logaddexp(weights, weights[::-1]) + np.log(np.maximum(half, 0.5))
    shares = fill((budget - 2) // (1 + paired), weights, room)
    counts = round_randomly(shares, rng)
    coalitions = distinct_subsets(n, counts, rng, paired)
    # A size that is certain to appear is weighted by its actual count, which removes the rounding's noise.
    rates = np.where(shares >= 1, counts, shares)
    if paired:
        coalitions, rates = np.concatenate([coalitions, ~coalitions]), rates + rates[::-1]
    return Draws(coalitions, {"rates": rates, "paired": np.array([int(paired)])})


@dataclass(frozen=True)
class SizeSample:
    """What `draw_by_size` drew, as independent units.

    A pair is one unit: its first coalition, with half the difference of the two payoffs. Under a symmetric
    estimand that odd part of the game has the same values as the whole.
    """

    coalitions: Coalitions
    payoffs: Floats
    sizes: Integers
    log_chances: Floats
    """The probability that the unit was in the sample."""
    paired: bool

    @classmethod
    def read(cls, evidence: Evidence) -> "SizeSample":
        (drawn,) = evidence.rounds
        coalitions, payoffs, paired = drawn.coalitions, drawn.payoffs, bool(drawn.notes["paired"][0])
        if paired:
            first, second = np.split(payoffs, 2)
            coalitions, payoffs = coalitions[: len(first)], (first - second) / 2
        sizes = sizes_of(coalitions)
        log_chances = np.log(drawn.notes["rates"][sizes]) - log_binomial(coalitions.shape[1], sizes)
        return cls(coalitions, payoffs, sizes, np.minimum(log_chances, 0.0), paired)

    @property
    def unseen(self) -> Floats:
        """The finite-population correction: a size that was enumerated adds no variance."""
        return -np.expm1(self.log_chances)
