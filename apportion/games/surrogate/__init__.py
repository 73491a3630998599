"""The default estimator: the values of a Gaussian process, fitted to coalitions chosen to inform them."""

from dataclasses import replace
from functools import partial

from apportion.games.estimator import Estimator, Task
from apportion.games.surrogate.conclusion import conclude
from apportion.games.surrogate.sampling import designed_limit, sample_designed, sample_designed_then_random

SURROGATE = Estimator(
    name="surrogate",
    family="surrogate",
    summary="The values of a Gaussian process, fitted to up to 2,048 coalitions chosen to inform them.",
    sample=sample_designed,
    conclude=partial(conclude, weights="tuner-1.npz"),
    minimum_budget=lambda task: task.n + 2,
    minimum_budget_formula="n + 2",
    space="T^2 + Tn",
    adaptive=True,
    intervals=True,
    interactions=True,
    stops_early=True,
    continues=True,
    shares_draws=True,
)
SURROGATE_REGRESSION = replace(
    SURROGATE,
    name="surrogate_regression",
    summary="`surrogate` on the first 1,024 to 2,048 coalitions, and a regression of its errors on the rest.",
    sample=sample_designed_then_random,
    space="Tn + n^2",
    shares_draws=False,
)


def surrogate_for(task: Task) -> Estimator:
    return SURROGATE if task.budget <= designed_limit(task.n) else SURROGATE_REGRESSION
