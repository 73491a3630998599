"""Cheap attributions that are not estimates of a semivalue, however large the budget."""

from math import log

import numpy as np

from apportion.games.aggregators import Floats, Integers
from apportion.games.estimator import Coalitions, Draws, Estimate, Estimator, Evidence, Option, Sampler, Task
from apportion.games.estimators.exact import exact_values
from apportion.games.toolbox.subsets import all_coalitions


def _sample_loo(task: Task, rng: np.random.Generator) -> Sampler:
    yield Draws(~np.eye(task.n, dtype=bool))


def _conclude_loo(task: Task, evidence: Evidence) -> Estimate:
    return Estimate(evidence.total - evidence.payoffs)


def _halve(start: int, stop: int, leaf_size: int) -> list[tuple[int, int]]:
    """Runs of neighbouring players, each after the two that it divides into."""
    if stop - start <= leaf_size:
        return [(start, stop)]
    middle = (start + stop) // 2
    return [*_halve(start, middle, leaf_size), *_halve(middle, stop, leaf_size), (start, stop)]


def _cost(n: int, leaf_size: int) -> int:
    return 1 + sum(2 ** (b - a) - 1 if b - a <= leaf_size else 1 for a, b in _halve(0, n, leaf_size))


def _sample_divisive(task: Task, rng: np.random.Generator) -> Sampler:
    n, largest = task.n, max(1, int(log(task.n, task.options["beta"]) + 1e-9))
    leaf_size = max(size for size in range(1, min(largest, 24) + 1) if _cost(n, size) <= task.budget)

    def coalitions(start: int, stop: int) -> Coalitions:
        inner = (
            all_coalitions(stop - start) if stop - start <= leaf_size else np.ones((1, stop - start), bool)
        )
        return np.pad(inner, ((0, 0), (start, n - stop)))

    runs = _halve(0, n, leaf_size)
    blocks = [coalitions(*run) for run in runs]
    yield Draws(np.concatenate(blocks), {"runs": np.array(runs), "rows": np.array(list(map(len, blocks)))})


def _conclude_divisive(task: Task, evidence: Evidence) -> Estimate:
    values: Floats = np.zeros(task.n)
    ends: Integers = np.cumsum(evidence.note("rows"))
    for (start, stop), payoffs in zip(
        evidence.note("runs"), np.split(evidence.payoffs, ends[:-1]), strict=True
    ):
        run = values[start:stop]
        if len(payoffs) > 1:
            run[:] = exact_values(payoffs, task.aggregator)
            continue
        # Sharing the surplus by magnitude is plain rescaling when signs agree, and stays finite when not.
        stakes = np.abs(run) + 1e-9 * np.abs(evidence.payoffs).max() + np.finfo(float).tiny
        run += (payoffs[0] - run.sum()) * (stakes / stakes.sum())
    return Estimate(values)


LOO = Estimator(
    name="loo",
    family="other",
    summary="Leave one out: what the full coalition loses without each player.",
    sample=_sample_loo,
    conclude=_conclude_loo,
    minimum_budget=lambda task: task.n + 2,
    minimum_budget_formula="n + 2",
    space="n",
    consistent=False,
    estimands=("shapley",),
    caveat="These are leave-one-out effects, not Shapley values. Players that can replace each other get "
    "nothing, and the values need not sum to the whole gain.",
)
DIVISIVE = Estimator(
    name="divisive",
    family="other",
    summary="Halves the players into small groups, solves each exactly, and rescales up the tree.",
    sample=_sample_divisive,
    conclude=_conclude_divisive,
    minimum_budget=lambda task: 2 * task.n,
    minimum_budget_formula="2n",
    space="n",
    consistent=False,
    estimands=("shapley",),
    options={"beta": Option(float, 2.0, "Groups have up to log n players, to this base.", (1.1, 100))},
    caveat="These are Shapley values within groups of neighbouring players, rescaled to sum to the whole "
    "gain. They miss effects between groups, and do not converge to the Shapley values.",
)
