"""Exact values from all 2^n payoffs."""

import numpy as np

from apportion.games.aggregators import Aggregator, Floats
from apportion.games.estimator import Coalitions, Draws, Estimate, Estimator, Evidence, Sampler, Task


def all_coalitions(n: int) -> Coalitions:
    """Row j holds player i where bit i of j is set."""
    index = np.arange(2**n, dtype="<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(index, axis=1, count=n, bitorder="little").view(np.bool_)


def exact_values(payoffs: Floats, aggregator: Aggregator) -> Floats:
    """Values from a full table in the order of `all_coalitions`."""
    n = len(payoffs).bit_length() - 1
    weights = np.append(np.exp(aggregator.log_weights(n)), 0.0)[np.bitwise_count(np.arange(2**n))]
    values = np.empty(n)
    for player in range(n):
        halves = payoffs.reshape(-1, 2, 2**player)
        values[player] = np.sum(weights.reshape(-1, 2, 2**player)[:, 0] * (halves[:, 1] - halves[:, 0]))
    return values


def _sample(task: Task, rng: np.random.Generator) -> Sampler:
    yield Draws(all_coalitions(task.n))


def _conclude(task: Task, evidence: Evidence) -> Estimate:
    values = exact_values(evidence.payoffs, task.aggregator)
    return Estimate(values, np.zeros(task.n), np.column_stack([values, values]), stopped_by="exhausted")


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
    shares_draws=True,
    maximum_players=24,
)
