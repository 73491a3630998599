"""Marginal contributions along random orders of the players."""

from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np

from apportion.games.estimator import Coalitions, Draws, Estimate, Estimator, Evidence, Sampler, Task
from apportion.games.toolbox.budget import Purse, unit_limit
from apportion.games.toolbox.strata import Strata
from apportion.games.toolbox.unions import unions_of


def _sample(task: Task, rng: np.random.Generator, walks: int) -> Sampler:
    n, allowance = task.n, task.budget - 2

    def draw(start: int, stop: int) -> Coalitions:
        if task.aggregator.unions:
            positions = unions_of(task.aggregator.unions).orders(stop - start, rng).astype(np.int32)
        elif walks == 2:
            # With one seed, games that start with the same players walk those in the same first order.
            positions = rng.random((stop - start, n)).argsort().argsort().astype(np.int32)
        else:
            positions = rng.permuted(np.tile(np.arange(n, dtype=np.int32), (stop - start, 1)), axis=1)
        prefixes = positions[:, None, :] < np.arange(1, n, dtype=np.int32)[:, None]
        return prefixes if walks == 1 else np.concatenate([prefixes, ~prefixes[:, ::-1]], axis=1)

    yield Draws(Purse(n).buy(draw, unit_limit(allowance, walks * (n - 1)), allowance).reshape(-1, n))


def _conclude(task: Task, evidence: Evidence, walks: int) -> Estimate:
    n = task.n
    positions = n - 1 - evidence.coalitions.reshape(-1, n - 1, n).sum(axis=1, dtype=np.int32)
    steps = np.diff(evidence.payoffs.reshape(-1, n - 1), axis=1, prepend=0.0, append=evidence.total)
    weighted = np.take_along_axis(steps * n * task.aggregator.size_weights(n), positions, axis=1)
    # A single pair has no spread of its own. That of its two walks overstates its error.
    units = weighted if len(weighted) == walks else weighted.reshape(-1, walks, n).mean(axis=1)
    return Strata.of((n, 1), np.arange(n), np.zeros(n, dtype=np.int64), units).estimate(np.ones(1))


def _minimum(task: Task, walks: int) -> int:
    """Two walks for Shapley. An estimand that weighs only some positions needs each player to land there."""
    wasted = task.n * np.sum(task.aggregator.size_weights(task.n) ** 2) - 1
    units = ceil(2 + 6 * wasted - 1e-6)
    return 2 + (task.n - 1) * (walks * units if units > 2 else 2)


PERMUTATION = Estimator(
    name="permutation",
    family="marginal",
    summary="ApproShapley: players join in a random order, and each is credited with what it adds.",
    sample=partial(_sample, walks=1),
    conclude=partial(_conclude, walks=1),
    minimum_budget=partial(_minimum, walks=1),
    minimum_budget_formula="2n for Shapley, else more",
    space="n",
    unbiased=True,
    error_bound=True,
    intervals=True,
    shares_draws=True,
)
ANTITHETIC = replace(
    PERMUTATION,
    name="antithetic",
    summary="Walks each random order forwards and backwards, which cancels pairwise effects.",
    sample=partial(_sample, walks=2),
    conclude=partial(_conclude, walks=2),
    minimum_budget=partial(_minimum, walks=2),
)
