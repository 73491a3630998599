"""Marginal contributions of every player around one shared coalition."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from apportion.games.aggregators import Floats, Integers, log_binomial
from apportion.games.checkpoints import checkpoint
from apportion.games.estimator import (
    Coalitions,
    Draws,
    Estimate,
    Estimator,
    Evidence,
    Option,
    Sampler,
    Task,
)
from apportion.games.toolbox.allocation import queue
from apportion.games.toolbox.bands import Bands
from apportion.games.toolbox.budget import Purse, unit_limit
from apportion.games.toolbox.strata import Strata
from apportion.games.toolbox.subsets import random_subsets, sizes_of, subsets_without


def _sweep(lower: Coalitions, upper: Coalitions) -> Coalitions:
    """Both bases, then each player leaving `upper` if it is in `lower`, and otherwise joining `lower`."""
    each = np.eye(lower.shape[1], dtype=bool)
    moved = np.where(lower[:, :, None], upper[:, None], lower[:, None]) ^ each
    return np.concatenate([lower[:, None], upper[:, None], moved], axis=1)


def _draw(
    task: Task,
    weights: Floats,
    priorities: Floats,
    sweeps: Callable[[Integers], Coalitions],
    rng: np.random.Generator,
) -> Draws:
    n, allowance = task.n, task.budget - 2
    strata = queue(priorities, 2, unit_limit(allowance, n + 2), rng)
    units = Purse(n).buy(lambda start, stop: sweeps(strata[start:stop]), len(strata), allowance)
    return Draws(units.reshape(-1, n), {"strata": strata[: len(units)], "weights": weights})


def _sample_structured(task: Task, rng: np.random.Generator) -> Sampler:
    n, bands = task.n, Bands.within(task, 2 * (task.n + 1))

    def sweeps(strata: Integers) -> Coalitions:
        holders = rng.integers(n, size=len(strata))
        ahead = subsets_without(n, holders, bands.draw_sizes(strata, rng), rng)
        return _sweep(ahead, ahead | (np.arange(n) == holders[:, None]))

    yield _draw(task, bands.weights, bands.uncertain, sweeps, rng)


def _sample_owen(task: Task, rng: np.random.Generator) -> Sampler:
    points = min(task.options["points"], (task.budget - 2) // (2 * (task.n + 1)))

    def sweeps(strata: Integers) -> Coalitions:
        # Fixed points would bias the integral. A random one in each interval does not.
        chances = task.aggregator.quantile((strata + rng.random(len(strata))) / points)
        bases = rng.random((len(strata), task.n)) < chances[:, None]
        return _sweep(bases, bases)

    weights = np.full(points, 1 / points)
    yield _draw(task, weights, weights, sweeps, rng)


def _conclude(task: Task, evidence: Evidence) -> Estimate:
    n, weights = task.n, evidence.note("weights")
    payoffs = evidence.payoffs.reshape(-1, n + 2)
    lower, upper, moved = payoffs[:, :1], payoffs[:, 1:2], payoffs[:, 2:]
    contributions = np.where(evidence.coalitions[:: n + 2], upper - moved, moved - lower)
    strata = Strata.of((n, len(weights)), np.arange(n), evidence.note("strata")[:, None], contributions)
    return strata.estimate(weights)


def _sample_mc(task: Task, rng: np.random.Generator) -> Sampler:
    n, allowance = task.n, task.budget - 2

    def draw(start: int, stop: int) -> Coalitions:
        # The golden ratio spreads any number of sizes evenly. They start in the middle, for Banzhaf.
        levels = (0.5 + np.arange(start, stop) * (np.sqrt(5) - 1) / 2) % 1
        bases = random_subsets(n, (levels * (n + 1)).astype(np.int64), rng)
        return _sweep(bases, bases)[:, 1:]

    yield Draws(Purse(n).buy(draw, unit_limit(allowance, n + 1), allowance).reshape(-1, n))


def _conclude_mc(task: Task, evidence: Evidence) -> Estimate:
    """Uses every pair of evaluated coalitions that differ in one player, whichever sweeps drew them."""
    n = task.n
    coalitions = np.vstack([evidence.coalitions, np.zeros(n, dtype=bool), np.ones(n, dtype=bool)])
    # A coalition's code sums its members' random 64-bit codes, so a neighbour's is one addition away.
    codes = np.random.default_rng(0).integers(2**64, size=n, dtype=np.uint64)
    known, rows = np.unique(np.einsum("ij,j->i", coalitions, codes), return_index=True)
    payoffs, sizes = np.append(evidence.payoffs, [0.0, evidence.total])[rows], sizes_of(coalitions)[rows]
    log_weights = task.aggregator.log_weights(n) + log_binomial(n - 1, np.arange(n))
    values = np.empty(n)
    for player in range(n):
        checkpoint()
        without = np.flatnonzero(~coalitions[rows, player])
        wanted = known[without] + codes[player]
        joined = np.searchsorted(known, wanted) % len(known)
        found = known[joined] == wanted
        without, joined = without[found], joined[found]
        observed, strata, counts = np.unique(sizes[without], return_inverse=True, return_counts=True)
        means = np.bincount(strata, payoffs[joined] - payoffs[without]) / counts
        values[player] = np.average(
            means, weights=np.exp(log_weights[observed] - log_weights[observed].max())
        )
    return Estimate(values)


STRUCTURED = Estimator(
    name="structured",
    family="marginal",
    summary="Swaps every player in turn into one position of a random order, for positions spread evenly.",
    sample=_sample_structured,
    conclude=_conclude,
    minimum_budget=lambda task: 3 * task.n + 5,
    minimum_budget_formula="3n + 5",
    space="n^2",
    unbiased=True,
    intervals=True,
)
OWEN = replace(
    STRUCTURED,
    name="owen",
    summary="Integrates the multilinear extension over the probability with which players join.",
    sample=_sample_owen,
    space="n × points",
    options={"points": Option(int, 32, "The most intervals to divide that probability into.", (1, 10_000))},
)
MC = Estimator(
    name="mc",
    family="coalition",
    summary="Averages the observed contributions by size, with weights renormalized over the sizes observed.",
    sample=_sample_mc,
    conclude=_conclude_mc,
    minimum_budget=lambda task: task.n + 3,
    minimum_budget_formula="n + 3",
    space="Tn",
    shares_draws=True,
)
