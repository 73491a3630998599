"""Games that look constant or separable until a rare combination of players turns up."""

import numpy as np
import pytest

from apportion import Stop, estimate, explain
from apportion.games.aggregators import make_aggregator
from apportion.games.estimators.exact import exact_values
from apportion.games.registry import estimators
from apportion.games.surrogate import sampling
from apportion.games.toolbox.subsets import all_coalitions
from tests.engine.builders import table
from tests.games.known_games import SAMPLING, first_estimand, minimum_budget, run

N = 12
EVERY = all_coalitions(N)
# How many players must be in, and how many out.
SHAPES = [(2, 4), (4, 2), (1, 5), (3, 3), (2, 2), (6, 0), (0, 6), (4, 4)]
BACKGROUNDS = {
    "constant": lambda rows: np.zeros(len(rows)),
    "additive": lambda rows: rows @ np.linspace(-0.2, 0.3, N),
    "majority": lambda rows: 1.0 * (rows.sum(axis=1) > N // 2),
}
WITH_INTERVALS = [(name, {}) for name in SAMPLING if estimators()[name].intervals]
WITH_INTERVALS += [("regression_msr", {"folds": 2, "surrogate": "linear"})]


def conjunction(rows):
    """Its Shapley values are 1/30 and -1/60."""
    return 1.0 * (rows[:, :2].all(axis=1) & ~rows[:, 2:6].any(axis=1))


def coverage(name, background, budget, trials, estimand=None, **settings):
    covered, estimand = [], estimand or first_estimand(name)
    for seed in range(trials):
        inside, outside = SHAPES[seed % len(SHAPES)]
        players, sign = np.random.default_rng(seed).permutation(N)[: inside + outside], (-1) ** (seed // 3)

        def game(rows, players=players, inside=inside, sign=sign):
            met = (rows[:, players] == (np.arange(len(players)) < inside)).all(axis=1)
            return sign * met + BACKGROUNDS[background](rows)

        truth = exact_values(game(EVERY), make_aggregator(estimand))
        low, high = run(name, game, N, budget, estimand, seed, **settings).intervals.T
        assert (low < high).all()
        covered.append((low <= truth) & (truth <= high))
    return np.mean(covered)


@pytest.mark.parametrize(("name", "options"), WITH_INTERVALS, ids=[name for name, _ in WITH_INTERVALS])
def test_every_estimators_intervals_cover(name, options):
    budget = max(6 * N, minimum_budget(name, N, first_estimand(name)))
    for background in BACKGROUNDS:
        assert coverage(name, background, budget, 16, estimator_options=options) >= 0.9, background


@pytest.mark.parametrize("estimand", ["shapley", "banzhaf"])
def test_they_cover_after_a_stop(estimand):
    assert coverage("surrogate", "additive", 160, 8, estimand, stop=Stop(tolerance=0.3)) >= 0.9


def test_they_cover_a_jump_that_only_the_random_rounds_meet(monkeypatch):
    monkeypatch.setattr(sampling, "designed_limit", lambda n: 30)
    for background in BACKGROUNDS:
        assert coverage("surrogate_regression", background, 1000, 8) >= 0.9, background


def test_a_job_does_not_stop_because_it_has_seen_nothing():
    truth, quiet_starts = np.r_[2, 2, -1, -1, -1, -1, np.zeros(8)] / 60, 0
    for seed in range(3):
        quiet_starts += not estimate(conjunction, 14, 56, seed=seed).values.any()
        result = estimate(conjunction, 14, 224, seed=seed, stop=Stop(tolerance=0.02))
        assert (result.stopped_by, result.evaluations) == ("budget", 224)
        assert np.all((result.intervals[:, 0] < truth) & (truth < result.intervals[:, 1]))
    assert quiet_starts
    assert estimate(BACKGROUNDS["constant"], N, 100, stop=Stop(tolerance=10)).evaluations == 100


def test_the_allowance_shrinks_with_the_budget_and_ends_with_the_table():
    results = [estimate(BACKGROUNDS["additive"], N, budget) for budget in (48, 480, 2**N)]
    first, second, last = (np.ptp(result.intervals, axis=1).max() for result in results)
    assert first / 8 > second > last == 0


def test_only_a_full_table_says_that_there_is_nothing_to_attribute():
    sampled = explain(table([3.0] * 256, budget={"evaluations": 40}))
    assert sampled.audit.constant
    assert "a rarer combination" in sampled.notes[0]
    assert not any("nothing to attribute" in note for note in sampled.notes)
