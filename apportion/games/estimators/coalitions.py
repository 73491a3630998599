"""Values as weighted sums of single payoffs, estimated by importance sampling."""

from dataclasses import replace

import numpy as np

from apportion.games.checkpoints import checkpoint
from apportion.games.estimator import Coalitions, Draws, Estimate, Estimator, Evidence, Sampler, Task
from apportion.games.estimators.regression import sample_sizes
from apportion.games.toolbox.bands import Bands
from apportion.games.toolbox.budget import Purse, unit_limit
from apportion.games.toolbox.sizes import PAIRED, SizeSample, draw_by_size, log_importance
from apportion.games.toolbox.strata import Strata
from apportion.games.toolbox.subsets import random_subsets, subsets_without
from apportion.games.toolbox.totals import total_estimate, value_terms


def _sample_by_importance(task: Task, rng: np.random.Generator) -> Sampler:
    yield draw_by_size(task, log_importance(task.aggregator, task.n), rng)


def _conclude(task: Task, evidence: Evidence) -> Estimate:
    sample = SizeSample.read(evidence)
    known = task.aggregator.coalition_weight(task.n - 1, task.n) * evidence.total
    return total_estimate(value_terms(task.aggregator, sample), known, sample)


def _conclude_unbiased_kernel(task: Task, evidence: Evidence) -> Estimate:
    """KernelSHAP's normal equations with the exact Gram matrix, so that only their right side is sampled.

    On the plane of efficient values that matrix is the identity, and solving is projecting onto the plane.
    """
    sample = SizeSample.read(evidence)
    weights = np.exp(task.aggregator.log_kernel(task.n)[sample.sizes] - sample.log_chances)
    right_side = sample.coalitions * ((1 + sample.paired) * weights * sample.payoffs)[:, None]
    right_side -= right_side.mean(axis=1, keepdims=True)
    return total_estimate(right_side, evidence.total / task.n, sample)


def _sample_svarm(task: Task, rng: np.random.Generator) -> Sampler:
    """Units of two coalitions: one for the mean payoff with a player, and one for the mean without."""
    n, allowance, bands = task.n, task.budget - 2, Bands.whole(task)
    # Given that it holds a player, or lacks it, a draw from these has that player's own distribution.
    with_player, without = bands.size_weights / np.arange(1, n + 1), bands.size_weights / np.arange(n, 0, -1)
    owners = np.tile(np.arange(n), 2)

    def draw(start: int, stop: int) -> Coalitions:
        larger = 1 + rng.choice(n, stop - start, p=with_player / with_player.sum())
        smaller = rng.choice(n, stop - start, p=without / without.sum())
        units = random_subsets(n, np.column_stack([larger, smaller]).ravel(), rng).reshape(-1, 2, n)
        if len(own := owners[start:stop]):
            sizes = bands.draw_sizes(np.zeros_like(own), rng)
            units[: len(own), 0] = subsets_without(n, own, sizes, rng) | (np.arange(n) == own[:, None])
            units[: len(own), 1] = subsets_without(n, own, bands.draw_sizes(np.zeros_like(own), rng), rng)
        return units

    yield Draws(Purse(n).buy(draw, unit_limit(allowance, 2), allowance).reshape(-1, n), {"owners": owners})


def _conclude_svarm(task: Task, evidence: Evidence) -> Estimate:
    n, owners = task.n, evidence.note("owners")
    serves = evidence.coalitions.reshape(-1, 2, n) ^ np.array([[False], [True]])
    # A warm-up unit was drawn for its owner, and would be a biased sample for anyone else.
    serves[: len(owners)] = (np.arange(n) == owners[:, None])[:, None]
    rows, players = np.divmod(np.flatnonzero(serves), n)
    checkpoint()
    return Strata.of((n, 2), players, rows % 2, evidence.payoffs[rows]).estimate(np.array([1.0, -1.0]))


SHAPIQ = Estimator(
    name="shapiq",
    family="coalition",
    summary="SHAP-IQ: coalitions drawn by kernel weight, each updating every player.",
    sample=sample_sizes,
    conclude=_conclude,
    minimum_budget=lambda task: 6 * task.n,
    minimum_budget_formula="6n",
    space="n",
    unbiased=True,
    error_bound=True,
    intervals=True,
    options=PAIRED,
)
MSR = replace(
    SHAPIQ,
    name="msr",
    summary="Maximum sample reuse, with the importance distribution of least variance.",
    sample=_sample_by_importance,
)
UNBIASED_KERNEL = replace(
    SHAPIQ,
    name="unbiased_kernel",
    family="regression",
    summary="Unbiased KernelSHAP: the regression with its exact Gram matrix. It equals `shapiq`.",
    conclude=_conclude_unbiased_kernel,
    estimands=("shapley",),
)
SVARM = replace(
    SHAPIQ,
    name="svarm",
    summary="Estimates the mean payoff with and without each player from two distributions, unweighted.",
    sample=_sample_svarm,
    conclude=_conclude_svarm,
    minimum_budget=lambda task: 12 * task.n,
    minimum_budget_formula="12n",
    options={},
)
