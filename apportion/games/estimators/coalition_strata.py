"""Mean payoffs by player, size and presence, so that every evaluation serves every player.

A complementary contribution is the same idea on pairs: a coalition's payoff less its complement's.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from apportion.games.aggregators import Floats, Integers
from apportion.games.estimator import (
    Coalitions,
    Draws,
    Estimate,
    Estimator,
    Evidence,
    Sampler,
    Task,
)
from apportion.games.toolbox.allocation import PILOT, round_randomly, top_up
from apportion.games.toolbox.covering import cover, covering_counts, extend
from apportion.games.toolbox.sizes import log_importance, size_plan, with_complements
from apportion.games.toolbox.strata import Strata, summed
from apportion.games.toolbox.subsets import capacities, sizes_of


@dataclass(frozen=True)
class _Observed:
    coalitions: Coalitions
    payoffs: Floats
    sizes: Integers

    @classmethod
    def read(cls, evidence: Evidence, paired: bool) -> "_Observed":
        """Of a pair, the smaller coalition and the complementary contribution."""
        coalitions, payoffs = evidence.coalitions, evidence.payoffs
        if paired:
            coalitions, payoffs = coalitions[::2], payoffs[::2] - payoffs[1::2]
        return cls(coalitions, payoffs, sizes_of(coalitions))

    def by_size(self) -> Strata:
        return Strata.of(
            (1, self.coalitions.shape[1] + 1), np.zeros_like(self.sizes), self.sizes, self.payoffs
        )


def _sample(task: Task, rng: np.random.Generator, paired: bool) -> Sampler:
    n, units = task.n, (task.budget - 2) // (1 + paired)
    room, log_weights = size_plan(log_importance(task.aggregator, n), paired)
    held, floor = cover(n, paired, rng), covering_counts(n, paired)
    pilot = max(int(floor.sum()), int(units * task.options.get("pilot", 1.0)))
    counts = round_randomly(top_up(pilot, log_weights, floor, room), rng)
    first = np.concatenate([held, extend(held, counts, paired, rng)])
    evidence = yield Draws(with_complements(first) if paired else first)
    if pilot == units:
        return
    seen = _Observed.read(evidence, paired)
    strata = seen.by_size()
    counts = strata.counts[0].astype(np.int64)
    planned = round_randomly(top_up(units, log_weights, counts, room), rng)
    # Odd sizes are allocated from the pilots of even ones, and the reverse. No size then chooses its own
    # count, so pooling both phases is unbiased.
    log_weights = log_weights + _log_neighbouring_deviations(strata)
    for sizes in (slice(0, None, 2), slice(1, None, 2)):
        shares = top_up(planned[sizes].sum(), log_weights[sizes], counts[sizes], room[sizes])
        counts[sizes] = round_randomly(shares, rng)
    second = extend(seen.coalitions, counts, paired, rng)
    if len(second):
        yield Draws(with_complements(second) if paired else second)


def _log_neighbouring_deviations(strata: Strata) -> Floats:
    """For each size, the deviation pooled over the sizes of the other parity, the nearest counting most."""
    squares, freedom = strata.squares[0], strata.freedom[0]
    distances = np.abs(np.subtract.outer(*[np.arange(len(squares))] * 2))
    closeness = (distances % 2) / np.maximum(distances, 1.0) ** 3
    variances = closeness @ squares / np.maximum(closeness @ freedom, 1e-12)
    return np.asarray(np.log(np.maximum(variances, np.finfo(float).tiny)) / 2)


def _by_presence(n: int, seen: _Observed, paired: bool) -> Strata:
    """Column s holds the coalitions of s others with the player, and column n + s those without it."""
    counts, means, squares = np.zeros((3, n, 2 * n))
    for size in range(1, n // 2 + 1 if paired else n):
        members, payoffs = seen.coalitions[seen.sizes == size], seen.payoffs[seen.sizes == size]
        sides = [(size - 1, members), (n + size, ~members)]
        if paired and 2 * size == n:
            # Both halves have the same size: see each pair from the half that has the player.
            sides, payoffs = [(size - 1, np.vstack([members, ~members]))], np.append(payoffs, -payoffs)
        centre = payoffs.mean()
        for column, side in sides:
            count, first, second = np.vander(payoffs - centre, 3, increasing=True).T @ side
            counts[:, column], means[:, column] = count, centre + first / count
            squares[:, column] = np.maximum(second - first**2 / count, 0.0)
    return Strata(counts, means, squares)


def _conclude(task: Task, evidence: Evidence, paired: bool) -> Estimate:
    n, seen = task.n, _Observed.read(evidence, paired)
    weights, population = task.aggregator.size_weights(n), capacities(n - 1)
    strata = _by_presence(n, seen, paired)
    signed = np.concatenate([weights, -weights])
    values = strata.means @ signed + weights[-1] * evidence.total
    by_size = seen.by_size()
    spread = by_size.variances(by_size.squares.sum() / max(by_size.freedom.sum(), 1), strength=0.1)[0]
    variances = strata.variances(np.concatenate([spread[1:], spread[:-1]]), strength=1.0)
    unseen = 1 / np.maximum(strata.counts, 1) - 1 / np.tile(population, 2)
    return summed(values, signed**2 * variances * unseen * (strata.counts > 0), strata.counts)


def _minimum(task: Task, paired: bool) -> int:
    """The cover serves Shapley well. Other estimands need more, at the few sizes that they weigh."""
    extra = 0 if task.aggregator.estimand == "shapley" else 4 * task.n
    return 2 + (1 + paired) * int(covering_counts(task.n, paired).sum()) + extra


STRATIFIED_SVARM = Estimator(
    name="stratified_svarm",
    family="coalition",
    summary="Stratified SVARM: at each size, the mean payoff with a player less the mean without it.",
    sample=partial(_sample, paired=False),
    conclude=partial(_conclude, paired=False),
    minimum_budget=partial(_minimum, paired=False),
    minimum_budget_formula="about 2n ln n for Shapley, else 4n more",
    space="n^2",
    unbiased=True,
    error_bound=True,
    intervals=True,
    shares_draws=True,
    maximum_players=2000,
)
ADAPTIVE_SVARM = replace(
    STRATIFIED_SVARM,
    name="adaptive_svarm",
    summary="Stratified SVARM with a pilot, then the Neyman allocation over sizes.",
    adaptive=True,
    error_bound=False,
    options=PILOT,
)
COMPLEMENTARY = replace(
    STRATIFIED_SVARM,
    name="complementary",
    family="complementary",
    summary="Averages a coalition's payoff less its complement's, by player and size.",
    sample=partial(_sample, paired=True),
    conclude=partial(_conclude, paired=True),
    minimum_budget=partial(_minimum, paired=True),
    estimands=("shapley", "banzhaf"),
)
NEYMAN_CC = replace(
    COMPLEMENTARY,
    name="neyman_cc",
    summary="Complementary contributions with a pilot, then the Neyman allocation over sizes.",
    adaptive=True,
    error_bound=False,
    options=PILOT,
)
