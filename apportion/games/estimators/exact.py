"""Exact values from all 2^n payoffs."""

from dataclasses import replace
from statistics import stdev

import numpy as np
from scipy.special import stdtrit

from apportion.games.aggregators import ESTIMANDS, Aggregator, Floats
from apportion.games.estimator import (
    CONFIDENCE,
    Draws,
    Estimate,
    Estimator,
    Evidence,
    Interaction,
    Sampler,
    Task,
)
from apportion.games.toolbox.interactions import pair_totals, strongest
from apportion.games.toolbox.subsets import all_coalitions
from apportion.games.toolbox.unions import unions_of

# Differences below this share of the largest payoff are rounding noise.
_TIE = 1e-11


def exact_values(payoffs: Floats, aggregator: Aggregator) -> Floats:
    """Values from a full table in the order of `all_coalitions`."""
    n = len(payoffs).bit_length() - 1
    if aggregator.unions:
        unions = unions_of(aggregator.unions)
        support = unions.support()
        values = unions.values(support, payoffs[support @ (1 << np.arange(n))])
    else:
        weights = np.pad(np.exp(aggregator.log_weights(n)), 1)
        grid = payoffs.reshape(-1, 2 ** (n // 2))
        values = np.concatenate([_column_values(grid, weights), _column_values(grid.T, weights)])
    # Sums that should cancel leave rounding noise, so look at the contributions themselves.
    for player in np.flatnonzero(np.abs(values) <= _TIE * max(payoffs.max(), -payoffs.min())):
        values[player] *= not _is_dummy(payoffs, int(player))
    return values + 0.0


def _column_values(grid: Floats, weights: Floats) -> Floats:
    """Values of the players that the column index encodes. Rows matter only by their size, so one matrix
    product sums them first."""
    row_sizes, members = (
        np.bitwise_count(np.arange(len(grid))),
        all_coalitions(grid.shape[1].bit_length() - 1),
    )
    classes = np.arange(row_sizes[-1] + 1)[:, None]
    sums, sizes = (classes == row_sizes).astype(float) @ grid, classes + members.sum(axis=1)
    inside, outside = (np.sum(sums * weights[sizes + shift], axis=0) for shift in (0, 1))
    return np.asarray(inside @ members - outside @ ~members)


def _is_dummy(payoffs: Floats, player: int) -> bool:
    halves = payoffs.reshape(-1, 2, 2**player)
    return np.array_equal(halves[:, 0], halves[:, 1])


def top_k_shares(values: Floats, k: int, tolerance: float) -> Floats:
    """Players tied at the k-th value share the places that are left."""
    k = min(k, len(values))
    gaps = values - np.sort(values)[-k]
    above, tied = gaps > tolerance, np.abs(gaps) <= tolerance
    return np.asarray(above + tied * (k - above.sum()) / tied.sum())


def _interactions(task: Task, evidence: Evidence) -> tuple[Interaction, ...]:
    payoffs = evidence.payoffs
    indices = pair_totals(task.aggregator, evidence.coalitions, payoffs, np.zeros(len(payoffs)))
    indices[np.abs(indices) <= _TIE * np.abs(payoffs).max()] = 0.0
    return strongest(indices, task.interactions)


def _sample(task: Task, rng: np.random.Generator) -> Sampler:
    yield Draws(all_coalitions(task.n))


def _conclude(task: Task, evidence: Evidence) -> Estimate:
    estimate = exhausted(task, evidence, exact_values(evidence.payoffs, task.aggregator))
    return replace(estimate, interactions=_interactions(task, evidence) if task.interactions else None)


def exhausted(task: Task, evidence: Evidence, values: Floats) -> Estimate:
    """For values whose every payoff is known."""
    estimate = Estimate(
        values,
        standard_errors=np.zeros(task.n),
        intervals=np.column_stack([values, values]),
        top_k_probability=top_k_shares(values, task.top_k, _TIE * np.abs(evidence.payoffs).max()),
        stopped_by="exhausted",
    )
    return _widened(estimate, task, evidence.repeats) if len(set(evidence.repeats)) > 1 else estimate


def _widened(estimate: Estimate, task: Task, repeats: tuple[float, ...]) -> Estimate:
    """A full table of noisy payoffs is not exact. Samplers already see the noise in their variances."""
    aggregator = task.aggregator
    if aggregator.unions:
        squares = unions_of(aggregator.unions).squared_weights
    else:
        squares = np.full(
            task.n, 2 * aggregator.size_weights(task.n) @ np.exp(aggregator.log_weights(task.n))
        )
    errors = stdev(repeats) * np.sqrt(squares)
    reach = errors * stdtrit(len(repeats) - 1, (1 + CONFIDENCE) / 2)
    return replace(
        estimate,
        standard_errors=errors,
        intervals=np.column_stack([estimate.values - reach, estimate.values + reach]),
        top_k_probability=None,
    )


EXACT = Estimator(
    name="exact",
    family="exact",
    summary="Evaluates every coalition.",
    sample=_sample,
    conclude=_conclude,
    minimum_budget=lambda task: 2**task.n,
    minimum_budget_formula="2^n",
    space="2^n",
    unbiased=True,
    error_bound=True,
    intervals=True,
    interactions=True,
    stops_early=True,
    estimands=tuple(ESTIMANDS),
    shares_draws=True,
    maximum_players=24,
)
