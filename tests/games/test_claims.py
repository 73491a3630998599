"""Seeded statistical tests of what the registry claims: unbiased, consistent, and intervals that cover."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from apportion.games.estimator import Estimate
from apportion.games.estimators.catalogue import CATALOGUE
from apportion.games.registry import estimators, find, versions
from apportion.games.toolbox.strata import Strata
from tests.games.known_games import (
    SAMPLING,
    large_budget,
    minimum_budget,
    run,
    smooth_game,
    spiky_game,
    true_values,
)

# With eight players and forty cases, chance alone passes this about once in five hundred reseedings.
STANDARD_ERRORS = 4.5


def claiming(claim, pick=slice(None)):
    chosen = [estimators()[name] for name in SAMPLING if getattr(estimators()[name], claim)]
    return [(one.name, estimand) for one in chosen for estimand in one.estimands[pick]]


@cache
def solved_games(estimand):
    games = [smooth_game(12, seed) for seed in range(32)]
    return games, np.array([true_values(game, 12, estimand) for game in games])


def bias_in_standard_errors(name, estimand="shapley", seeds=300, options=None):
    budget = max(100, minimum_budget(name, 8, estimand, options))
    values = np.array(
        [
            run(name, spiky_game, 8, budget, estimand, seed, estimator_options=options).values
            for seed in range(seeds)
        ]
    )
    bias = values.mean(axis=0) - true_values(spiky_game, 8, estimand)
    return np.max(np.abs(bias) / (values.std(axis=0, ddof=1) / np.sqrt(seeds) + 1e-12))


def converges(name, estimand="shapley"):
    """The error falls with the budget, to a small one."""
    game, least = smooth_game(12), minimum_budget(name, 12, estimand)
    truth, seeds = true_values(game, 12, estimand), range(3 if estimators()[name].unbiased else 1)
    coarse, fine = (
        np.mean([np.sum((run(name, game, 12, budget, estimand, seed).values - truth) ** 2) for seed in seeds])
        for budget in (max(least, 64), large_budget(name, 3500))
    )
    return fine < coarse / 4 and fine < 0.01 * truth @ truth


@pytest.fixture
def values_only(monkeypatch):
    """Version 2 of a published method has the values of version 1, and takes longer over its intervals."""
    for one in CATALOGUE:
        monkeypatch.setitem(versions(), (one.name, one.version), find(one.name, 1))


@pytest.fixture
def register(monkeypatch):
    def register(original, conclude):
        monkeypatch.setitem(
            versions(), ("faulty", 1), replace(find(original, 1), name="faulty", conclude=conclude)
        )
        return "faulty"

    return register


@pytest.mark.usefixtures("values_only")
@pytest.mark.parametrize(("name", "estimand"), claiming("unbiased", slice(None, None, 3)))
def test_unbiased(name, estimand):
    assert bias_in_standard_errors(name, estimand) < STANDARD_ERRORS


@pytest.mark.usefixtures("values_only")
@pytest.mark.parametrize(("surrogate", "seeds"), [("linear", 400), ("trees", 60)])
def test_folds_make_regression_msr_unbiased(surrogate, seeds):
    options = {"surrogate": surrogate, "folds": 2}
    assert bias_in_standard_errors("regression_msr", seeds=seeds, options=options) < STANDARD_ERRORS


def test_the_bias_test_catches_pooling_a_pilot_with_what_it_allocated(register):
    def pooled(task, evidence):
        weights, contributions = evidence.rounds[0].notes["weights"], np.diff(evidence.payoffs)[::2]
        strata = Strata.of((8, len(weights)), evidence.note("players"), evidence.note("bands"), contributions)
        return Estimate(strata.means @ weights)

    assert bias_in_standard_errors(register("neyman", pooled)) > STANDARD_ERRORS


@pytest.mark.usefixtures("values_only")
@pytest.mark.parametrize(("name", "estimand"), claiming("consistent"))
def test_consistent(name, estimand):
    assert converges(name, estimand)


def test_both_tests_catch_values_that_are_too_small(register):
    conclude = estimators()["permutation"].conclude
    name = register("permutation", lambda task, evidence: Estimate(0.85 * conclude(task, evidence).values))
    assert bias_in_standard_errors(name) > STANDARD_ERRORS
    assert not converges(name)


@pytest.mark.parametrize("name", [name for name in SAMPLING if not estimators()[name].consistent])
def test_heuristics_do_not_converge(name):
    assert not converges(name)


@pytest.mark.parametrize(("name", "estimand"), claiming("intervals", slice(2)))
def test_intervals_cover_from_the_minimum_budget_up(name, estimand):
    games, truths = solved_games(estimand)
    least = minimum_budget(name, 12, estimand)
    for budget in (least, 3 * least):
        results = [run(name, game, 12, budget, estimand, seed) for seed, game in enumerate(games)]
        low, high = np.moveaxis([result.intervals for result in results], -1, 0)
        assert np.mean((low <= truths) & (truths <= high)) > 0.88
    # Nor are they useless: the ideal half-width is twice the typical error.
    errors = np.array([result.values for result in results]) - truths
    assert np.mean(high - low) / 2 < 5 * np.sqrt(np.mean(errors**2))
