"""Samples without replacement, stratified by coalition size, in which every coalition's chance is known."""

from dataclasses import dataclass

import numpy as np

from apportion.games.aggregators import Aggregator, Floats, Integers, log_binomial
from apportion.games.estimator import Coalitions, Draws, Evidence, Option, Task
from apportion.games.toolbox.allocation import fill, round_randomly
from apportion.games.toolbox.subsets import capacities, distinct_subsets, sizes_of

PAIRED = {"paired": Option(bool, True, "Evaluate each complement too, where the estimand is symmetric.")}


def log_size_mass(aggregator: Aggregator, n: int, leverage: float = 0.0) -> Floats:
    """The kernel's weight on each size from 1 to n - 1, times a power of that size's row norm."""
    sizes = np.arange(1, n)
    mass = aggregator.log_kernel(n)[1:n] + log_binomial(n, sizes)
    return np.asarray(mass + leverage * np.log(sizes * (n - sizes)))


def log_importance(aggregator: Aggregator, n: int) -> Floats:
    """The mass for sizes 1 to n - 1 that gives a weighted sum of equally noisy payoffs its least variance."""
    sizes, weights = np.arange(1, n), aggregator.log_weights(n)
    squares = np.logaddexp(2 * weights[:-1] + np.log(sizes), 2 * weights[1:] + np.log(n - sizes))
    return np.asarray(squares / 2 + log_binomial(n, sizes))


def size_plan(log_mass: Floats, paired: bool) -> tuple[Floats, Floats]:
    """The number of units and the log mass of each size from 0 to n. A pair counts under its smaller half."""
    n = len(log_mass) + 1
    room, weights = np.pad(capacities(n)[1:n], 1), np.pad(log_mass, 1, constant_values=-np.inf)
    if not paired:
        return room, weights
    half = np.sign(n / 2 - np.arange(n + 1)) / 2 + 0.5
    return room * half, np.logaddexp(weights, weights[::-1]) + np.log(np.maximum(half, 0.5))


def with_complements(coalitions: Coalitions) -> Coalitions:
    """Each coalition, followed by its complement."""
    return np.stack([coalitions, ~coalitions], axis=1).reshape(-1, coalitions.shape[1])


def is_paired(task: Task) -> bool:
    return bool(task.options["paired"]) and task.aggregator.symmetric


def draw_by_size(task: Task, log_mass: Floats, rng: np.random.Generator, folds: int = 1) -> Draws:
    """Spend the budget on sizes 1 to n - 1 in proportion to their mass.

    Several folds share the budget. They have no unit in common, and round their counts independently.
    """
    n, paired = task.n, is_paired(task)
    room, weights = size_plan(log_mass, paired)
    units, folds = (task.budget - 2) // (1 + paired), min(folds, int(room[room > 0].min()))
    shares = np.array([fill((units + k) // folds, weights, (room + k) // folds) for k in range(folds)])
    counts = np.array([round_randomly(share, rng) for share in shares])
    coalitions = distinct_subsets(n, counts.sum(axis=0), rng, paired)
    # A size that is certain to appear is weighted by its actual count, which removes the rounding's noise.
    notes = {"rates": np.where(shares >= 1, counts, shares), "paired": np.array([int(paired)])}
    if folds > 1:
        notes["folds"] = np.repeat(np.tile(np.arange(folds), n + 1), counts.T.ravel())
    return Draws(with_complements(coalitions) if paired else coalitions, notes)


@dataclass(frozen=True)
class SizeSample:
    """What `draw_by_size` drew, as independent units in order of size.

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
        rates = drawn.notes["rates"].sum(axis=0)
        if paired:
            coalitions, payoffs, rates = (
                coalitions[::2],
                (payoffs[::2] - payoffs[1::2]) / 2,
                rates + rates[::-1],
            )
        sizes = sizes_of(coalitions)
        log_chances = np.log(rates[sizes]) - log_binomial(coalitions.shape[1], sizes)
        return cls(coalitions, payoffs, sizes, np.where(log_chances < -1e-9, log_chances, 0.0), paired)

    @property
    def unseen(self) -> Floats:
        """The finite-population correction: a size that was enumerated adds no variance."""
        return -np.expm1(self.log_chances)
