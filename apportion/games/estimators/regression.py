"""Linear regression under the estimand's kernel. The estimators differ in how they sample sizes."""

from dataclasses import replace
from functools import partial

import numpy as np

from apportion.games.aggregators import BANZHAF_FAMILY, SHAPLEY_FAMILY
from apportion.games.estimator import Estimate, Estimator, Evidence, Option, Sampler, Task
from apportion.games.toolbox.linear import Rows, linear_estimate
from apportion.games.toolbox.sizes import SizeSample, draw_by_size, log_size_mass

PAIRED = {"paired": Option(bool, True, "Evaluate each complement too, where the estimand is symmetric.")}


def sample_sizes(task: Task, rng: np.random.Generator, leverage: float = 0.0) -> Sampler:
    paired = task.options["paired"] and task.aggregator.symmetric
    yield draw_by_size(task.budget, log_size_mass(task.aggregator, task.n, leverage), paired, rng)


def _conclude(task: Task, evidence: Evidence) -> Estimate:
    return linear_estimate(Rows.of(task, SizeSample.read(evidence), evidence.total))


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
