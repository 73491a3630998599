"""Past the size that the process can afford: a regression of its errors on a random sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.estimator import Coalitions, Draws, Evidence, Round, Task
from apportion.games.estimators.permutations import ANTITHETIC
from apportion.games.toolbox.budget import Purse
from apportion.games.toolbox.intervals import REACH
from apportion.games.toolbox.least_squares import fit
from apportion.games.toolbox.linear import Rows
from apportion.games.toolbox.sizes import SizeSample, draw_by_size, log_size_mass

_PASSES = 3


def random_round(task: Task, known: Coalitions, total: int, rng: np.random.Generator) -> Draws:
    """A leverage sample that brings the distinct coalitions close to `total`. Repeats of `known` are free."""
    if task.aggregator.unions:
        return _walks(task, total - len(known), rng)
    mass, best = log_size_mass(task.aggregator, task.n, leverage=1.0), Draws(known[:0])
    size = max(total - Purse(task.n, known).spent, 0) + 2
    for _ in range(4):
        draws = draw_by_size(replace(task, budget=size, options={"paired": True}), mass, rng)
        if (spare := total - Purse(task.n, np.vstack([known, draws.coalitions])).spent) < 0:
            break
        best, size = draws, size + spare
        if spare < 2:
            break
    return best


def corrected(
    task: Task, rounds: Sequence[Round], mean: Callable[[Coalitions], Floats], errors: Floats
) -> tuple[Floats, Floats]:
    """What to add to the values of the game `mean`, and their new standard errors.

    The old `errors` are the prior of a ridge regression: a small sample changes little, a large one wins.
    """
    residuals = [replace(one, payoffs=one.payoffs - mean(one.coalitions)) for one in rounds]
    if task.aggregator.unions:
        return _from_walks(task, residuals, errors)
    samples = [SizeSample.read(Evidence(0.0, (one,))) for one in residuals]
    units = sum(len(one.sizes) for one in samples)
    pooled = SizeSample(
        np.vstack([one.coalitions for one in samples]),
        np.concatenate([one.payoffs for one in samples]),
        np.concatenate([one.sizes for one in samples]),
        np.concatenate([one.log_chances + np.log(units / len(one.sizes)) for one in samples]),
        samples[0].paired,
    )
    rows, n = Rows.of(task, pooled, 0.0), task.n
    features, unseen = rows.signs(), np.concatenate([one.unseen for one in samples])
    weights = np.exp(rows.log_weights[:units] - rows.log_weights[:units].max())
    weights *= len(features) / weights.sum()
    information = weights * pooled.sizes * (n - pooled.sizes)
    misses, freedom = pooled.payoffs, float(units)
    for _ in range(_PASSES):
        noise = information * weights * unseen @ misses**2 / information.sum() * units / freedom + 1e-18
        penalties = np.pad(4 * noise / errors**2, (0, features.shape[1] - n))
        model = fit(features, rows.targets, rows.log_weights, penalties)
        variances = model.equations.solve(np.eye(len(penalties))).diagonal()
        misses, freedom = model.residuals[:units], max(units - n + penalties @ variances, 1.0)
    return 2 * model.coefficients[:n], 2 * np.sqrt(noise * variances[:n])


def _walks(task: Task, count: int, rng: np.random.Generator) -> Draws:
    """For Owen values, which no such regression gives: random orders that keep the unions together."""
    within = replace(task, budget=count + 2)
    if within.budget < ANTITHETIC.minimum_budget(within):
        return Draws(np.zeros((0, task.n), dtype=bool))
    return Draws(next(ANTITHETIC.sample(within, rng)).coalitions, {"walks": np.ones(1)})


def _from_walks(task: Task, residuals: Sequence[Round], errors: Floats) -> tuple[Floats, Floats]:
    found = ANTITHETIC.conclude(task, Evidence(0.0, tuple(residuals)))
    assert found.intervals is not None
    noise = np.ptp(found.intervals, axis=1) / (2 * REACH)
    trust = errors**2 / (errors**2 + noise**2)
    return trust * found.values, np.sqrt(trust) * noise
