"""The default estimator: the values of a Gaussian process, fitted to coalitions chosen to inform them."""

from dataclasses import replace
from functools import partial

from apportion.games.estimator import Estimator, Task
from apportion.games.surrogate.conclusion import VERSIONS, Version, conclude
from apportion.games.surrogate.sampling import designed_limit, sample_designed, sample_designed_then_random


def _released(version: Version) -> tuple[Estimator, Estimator]:
    designed = Estimator(
        name="surrogate",
        family="surrogate",
        summary="The values of a Gaussian process, fitted to up to 2,048 coalitions chosen to inform them.",
        sample=partial(sample_designed, version=version),
        conclude=partial(conclude, version=version),
        minimum_budget=lambda task: task.n + 2,
        minimum_budget_formula="n + 2",
        space="T^2 + Tn",
        adaptive=True,
        intervals=True,
        interactions=True,
        stops_early=True,
        estimands=version.estimands,
        continues=True,
        shares_draws=True,
        version=version.number,
    )
    return designed, replace(
        designed,
        name="surrogate_regression",
        summary="`surrogate` on the first 1,024 to 2,048 coalitions, "
        "and a regression of its errors on the rest.",
        sample=partial(sample_designed_then_random, version=version),
        space="Tn + n^2",
        shares_draws=False,
    )


SURROGATES = [estimator for version in VERSIONS for estimator in _released(version)]
SURROGATE, SURROGATE_REGRESSION = SURROGATES[-2:]


def surrogate_for(task: Task) -> Estimator:
    return SURROGATE if task.budget <= designed_limit(task.n) else SURROGATE_REGRESSION
