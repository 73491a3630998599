from dataclasses import replace

import numpy as np
import pytest

import apportion
from apportion import RequestError
from apportion.games.aggregators import ESTIMANDS, ShapleyAggregator
from apportion.games.driver import Chunk, collect
from apportion.games.estimator import Task
from apportion.games.guided import GUIDED
from apportion.games.guided.consulting import consult
from apportion.games.ledger import Ledger, unpack
from apportion.games.prices import Prices
from tests.games.known_games import run, smooth_game, true_values

N, SEEDS = 12, range(10)


def flawed(game, seed, flaw):
    return lambda coalitions: game(coalitions) + flaw * smooth_game(N, 100 + seed)(coalitions)


def accuracy(guide_for, budget, estimand="shapley", seeds=SEEDS):
    """The geometric mean of the relative squared error, the coverage, and the mean width."""
    games = [smooth_game(N, seed) for seed in seeds]
    results = [
        run("guided", game, N, budget, estimand, seed, guide=guide_for(game, seed))
        for seed, game in enumerate(games)
    ]
    truths = np.array([true_values(game, N, estimand) for game in games])
    errors = (([one.values for one in results] - truths) ** 2).sum(axis=1) / (truths**2).sum(axis=1)
    low, high = np.moveaxis([one.intervals for one in results], -1, 0)
    return np.exp(np.log(errors).mean()), np.mean((low <= truths) & (truths <= high)), np.mean(high - low)


def streamed(game):
    return lambda batch: [Chunk(range(len(batch)), game(batch).tolist())]


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_a_good_guide_needs_fewer_real_evaluations_than_players(estimand):
    error, coverage, _ = accuracy(lambda game, seed: flawed(game, seed, 0.05), 8, estimand, range(4))
    assert error < 0.02
    assert coverage > 0.85


def test_a_poor_guide_widens_the_intervals_and_they_still_cover():
    _, _, narrow = accuracy(lambda game, seed: flawed(game, seed, 0.05), 12)
    _, coverage, wide = accuracy(lambda _, seed: smooth_game(N, 100 + seed), 12)
    assert coverage > 0.88
    assert wide > 3 * narrow


def test_the_values_are_the_real_games_however_wrong_the_guide_is():
    errors = [
        accuracy(lambda game, seed: flawed(game, seed, 1.0), budget, seeds=range(4))[0]
        for budget in (8, 40, 160)
    ]
    assert errors[0] > 3 * errors[1] > 9 * errors[2]
    assert errors[2] < 0.002


@pytest.mark.parametrize("scale", [1e-4, -1, 1e4])
def test_a_guide_may_have_any_scale(scale):
    assert accuracy(lambda game, _: lambda batch: scale * game(batch), 10, seeds=range(3))[0] < 0.02


@pytest.mark.parametrize("source", [3, 199])
def test_real_payoffs_find_a_source_that_the_guide_misses_among_many(source):
    small = np.random.default_rng(source).normal(size=200) / 200

    def game(coalitions):
        return coalitions[:, source] + np.tanh(coalitions @ small)

    result = apportion.estimate(game, 200, 50, "guided", guide=lambda coalitions: coalitions[:, 10] * 1.0)
    assert result.values.argmax() == source
    assert result.values[[source, 10]] == pytest.approx([1, 0], abs=0.1)


def test_a_game_that_never_moved_gets_no_credit_from_its_guide_and_no_certainty():
    result = run("guided", lambda batch: np.ones(len(batch)), N, 8, guide=smooth_game(N))
    assert not result.values.any()
    assert np.ptp(result.intervals, axis=1).min() > 0.1


@pytest.mark.parametrize(("flaw", "least", "most"), [(0.02, 1, 2), (3.0, 2.5, 6)])
def test_the_reserve_is_spent_only_on_a_poor_guide(flaw, least, most):
    prices = Prices(0.04, np.full(N, 0.08), np.arange(N))
    for seed in range(4):
        game, ledger = smooth_game(N, seed), Ledger()
        task = Task(N, 40, ShapleyAggregator(), prices=prices, passes=2.0, reserve=4.0)
        task = replace(task, guide=(consult(task, 72, seed, streamed(flawed(game, seed, flaw)), Ledger()),))
        collect(GUIDED, task, seed, streamed(game), ledger)
        assert least < prices.of(unpack(list(ledger.payoffs), N)[2:]).sum() <= most


def test_payoffs_that_differ_in_their_last_digits_draw_the_same_coalitions():
    def draws(noise):
        rng, ledger, game = np.random.default_rng(1), Ledger(), smooth_game(N)

        def jittered(exact):
            return streamed(lambda batch: exact(batch) + noise * rng.normal(size=len(batch)))

        task = Task(N, 12, ShapleyAggregator())
        task = replace(task, guide=(consult(task, 72, 0, jittered(flawed(game, 0, 0.1)), Ledger()),))
        collect(GUIDED, task, 0, jittered(game), ledger)
        return list(ledger.payoffs)

    assert draws(0) == draws(1e-6)


def test_only_guided_takes_a_guide():
    with pytest.raises(RequestError, match="use the estimator 'guided'"):
        apportion.estimate(smooth_game(N), N, 100, guide=smooth_game(N))
