"""Linear regression under the estimand's kernel. The estimators differ in how they sample sizes."""

from dataclasses import replace
from functools import partial

import numpy as np

from apportion.games.aggregators import BANZHAF_FAMILY, SHAPLEY_FAMILY
from apportion.games.checkpoints import checkpoint
from apportion.games.estimator import Estimate, Estimator, Evidence, Sampler, Task
from apportion.games.toolbox.linear import Rows, linear_estimate
from apportion.games.toolbox.sizes import PAIRED, SizeSample, draw_by_size, log_size_mass

_SGD_PASSES = 8


def sample_sizes(task: Task, rng: np.random.Generator, leverage: float = 0.0) -> Sampler:
    yield draw_by_size(task, log_size_mass(task.aggregator, task.n, leverage), rng)


def _conclude(task: Task, evidence: Evidence) -> Estimate:
    return linear_estimate(Rows.of(task, SizeSample.read(evidence), evidence.total))


def _conclude_sgd(task: Task, evidence: Evidence) -> Estimate:
    """Gradient steps on small batches, projected onto the plane of efficient values."""
    n, sample = task.n, SizeSample.read(evidence)
    log_weights = task.aggregator.log_kernel(n)[sample.sizes] - sample.log_chances
    batches = int(np.clip(len(log_weights) // (2 * n), 1, 64))
    # With these weights the loss has unit curvature in expectation, for which steps of order 1 / k are best.
    weights = batches * (1 + sample.paired) * np.exp(log_weights)
    values = np.full(n, evidence.total / n)
    for step in range(_SGD_PASSES * batches):
        checkpoint()
        rows = slice(step % batches, None, batches)
        features = sample.coalitions[rows] - sample.paired / 2
        gradient = (weights[rows] * (features @ values - sample.payoffs[rows])) @ features
        values -= 2 / (step + 5) * (gradient - gradient.mean())
    return Estimate(values)


KERNEL = Estimator(
    name="kernel",
    family="regression",
    summary="KernelSHAP: a linear fit to coalitions drawn by their kernel weight.",
    sample=sample_sizes,
    conclude=_conclude,
    minimum_budget=lambda task: 3 * task.n,
    minimum_budget_formula="3n",
    space="Tn",
    error_bound=True,
    intervals=True,
    estimands=SHAPLEY_FAMILY,
    options=PAIRED,
)
LEVERAGE = replace(
    KERNEL,
    name="leverage",
    summary="Leverage SHAP: a linear fit to coalitions drawn by leverage score, which is even across sizes.",
    sample=partial(sample_sizes, leverage=1.0),
)
ROW_NORMS = replace(
    KERNEL,
    name="row_norms",
    summary="A linear fit to coalitions drawn by the geometric mean of kernel weight and leverage score.",
    sample=partial(sample_sizes, leverage=0.5),
)
KERNEL_BANZHAF = replace(
    KERNEL,
    name="kernel_banzhaf",
    summary="Kernel Banzhaf: a linear fit to coalitions in which players join independently.",
    estimands=BANZHAF_FAMILY,
)
SGD = replace(
    LEVERAGE,
    name="sgd",
    summary="Solves the regression by projected stochastic gradient descent.",
    conclude=_conclude_sgd,
    intervals=False,
    estimands=("shapley",),
)
