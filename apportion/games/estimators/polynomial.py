"""Regression on a surrogate game with interactions among up to `order` players.

Under the estimand's kernel, whatever the surrogate misses has values of zero. So its own values converge to
the game's at any order.
"""

from dataclasses import replace
from itertools import combinations
from math import comb

import numpy as np

from apportion.errors import RequestError
from apportion.games.aggregators import Aggregator, Floats, Integers
from apportion.games.estimator import Estimate, Estimator, Evidence, Option, Sampler, Task
from apportion.games.toolbox.interactions import pair_totals, strongest
from apportion.games.toolbox.least_squares import Features, fit
from apportion.games.toolbox.linear import Rows
from apportion.games.toolbox.sizes import SizeSample, draw_by_size, log_size_mass

# The normal equations of this many terms take 240 MB.
_MOST_TERMS = 5500
# Each unanimity game of two or more players is shrunk as if one average row had shown it to be absent.
_PENALTY = 1.0


def _term_count(task: Task) -> int:
    count = sum(comb(task.n, size) for size in range(task.options["order"] + 1))
    if count > _MOST_TERMS:
        raise RequestError(
            "estimator_options.order",
            f"kadd and unanimity fit at most {_MOST_TERMS} terms, and {task.n} players need {count}; "
            "lower the order, or use fewer players",
        )
    return count


def _sample(task: Task, rng: np.random.Generator) -> Sampler:
    unpaired = replace(task, options={"paired": False})
    yield draw_by_size(unpaired, log_size_mass(task.aggregator, task.n, leverage=0.5), rng)


def _groups(task: Task) -> list[Integers]:
    """For each size from 1 to the order, every group of that many players."""
    sizes = range(1, min(task.options["order"], task.n) + 1)
    return [np.array(list(combinations(range(task.n), size))) for size in sizes]


def _products(members: Features, groups: list[Integers]) -> Features:
    by_player = np.ascontiguousarray(members.T)
    terms = [by_player[group.T].prod(axis=0, dtype=np.int8) for group in groups]
    return np.vstack([*terms, np.ones(len(members), dtype=np.int8)]).T


def _index(
    aggregator: Aggregator, groups: list[Integers], coefficients: Floats, absent: int, size: int
) -> Floats:
    """Values (size 1) or interactions (size 2) of a sum of products, whose factors are `absent` or 1."""
    chances, weights = aggregator.quadrature(2)
    index, start = np.zeros((len(groups[0]),) * size), 0
    for group in groups:
        others = group.shape[1] - size
        for columns in combinations(group.T, size):
            effect = (1 - absent) ** size * weights @ (absent + (1 - absent) * chances) ** others
            np.add.at(index, columns, effect * coefficients[start : start + len(group)])
        start += len(group)
    return index


def _conclude_kadd(task: Task, evidence: Evidence) -> Estimate:
    sample, groups = SizeSample.read(evidence), _groups(task)
    rows = Rows.of(task, sample, evidence.total)
    # Products of signs span the k-additive games, and are the best conditioned basis for them.
    model = fit(_products(rows.signs(), groups), rows.targets, rows.log_weights)
    values = _index(task.aggregator, groups, model.coefficients, absent=-1, size=1)
    if not task.interactions:
        return Estimate(values)
    # Unlike its values, the residual's interactions do not vanish.
    missed = pair_totals(
        task.aggregator, rows.coalitions, model.residuals, np.pad(sample.log_chances, (0, 2))
    )
    fitted = _index(task.aggregator, groups, model.coefficients, absent=-1, size=2)
    return Estimate(values, interactions=strongest(fitted + missed, task.interactions))


def _conclude_unanimity(task: Task, evidence: Evidence) -> Estimate:
    rows, groups = Rows.of(task, SizeSample.read(evidence), evidence.total), _groups(task)
    features = _products(rows.coalitions.view(np.int8), groups)
    penalties = np.zeros(features.shape[1])
    penalties[task.n : -1] = _PENALTY
    model = fit(features, rows.targets, rows.log_weights, penalties)
    return Estimate(_index(task.aggregator, groups, model.coefficients, absent=0, size=1))


KADD = Estimator(
    name="kadd",
    family="regression",
    summary="Fits a k-additive game, and reads values and interactions from it.",
    sample=_sample,
    conclude=_conclude_kadd,
    minimum_budget=lambda task: max(3 * task.n, 3 * _term_count(task) // 2),
    minimum_budget_formula="1.5 × terms, about 0.75n^2 at order 2",
    space="n^(2 × order)",
    interactions=True,
    options={"order": Option(int, 2, "The most players in one term.", (1, 3))},
    maximum_players=100,
)
UNANIMITY = replace(
    KADD,
    name="unanimity",
    summary="Fits a sum of unanimity games, with the joint ones shrunk so that a small budget serves.",
    conclude=_conclude_unanimity,
    minimum_budget=lambda task: max(3 * task.n, _term_count(task) // 10),
    minimum_budget_formula="max(3n, terms / 10)",
    interactions=False,
)
