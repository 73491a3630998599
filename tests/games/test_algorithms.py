"""What is particular to single estimators."""

import numpy as np
import pytest

from apportion import RequestError
from apportion.games.aggregators import SEMIVALUES, make_aggregator
from apportion.games.driver import Chunk, collect
from apportion.games.estimator import Task
from apportion.games.estimators.exact import exact_values
from apportion.games.ledger import Ledger
from apportion.games.registry import estimators, resolve
from apportion.games.toolbox.subsets import all_coalitions
from apportion.games.toolbox.trees import boost
from tests.games.known_games import (
    Watched,
    by_definition,
    minimum_budget,
    run,
    smooth_game,
    spiky_game,
    table_game,
    true_values,
)

every_estimand = pytest.mark.parametrize("estimand", SEMIVALUES)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(("n", "budget"), [(9, 60), (10, 700), (60, 1000)])
def test_unbiased_kernel_and_shapiq_agree_on_the_same_sample(n, budget, paired):
    games = Watched(smooth_game(n)), Watched(smooth_game(n))
    kernel, shapiq = (
        run(name, game, n, budget, estimator_options={"paired": paired})
        for name, game in zip(("unbiased_kernel", "shapiq"), games, strict=True)
    )
    assert games[0].asked == games[1].asked
    np.testing.assert_allclose(kernel.values, shapiq.values, atol=1e-10)
    np.testing.assert_allclose(kernel.intervals, shapiq.intervals, atol=1e-10)


@pytest.mark.parametrize(
    "name", ["mc", "stratified", "structured", "owen", "neyman", "kernel", "kadd", "unanimity"]
)
def test_exact_on_additive_games(name):
    weights = np.linspace(-1, 2, 12)
    for estimand in estimators()[name].estimands:
        budget = minimum_budget(name, 12, estimand) * (2 if estimators()[name].family == "regression" else 1)
        assert run(name, lambda z: z @ weights, 12, budget, estimand).values == pytest.approx(
            weights, abs=1e-6
        )


@pytest.mark.parametrize(
    "name",
    ["permutation", "neyman", "shapiq", "msr", "leverage", "sgd", "kadd", "regression_msr", "divisive"],
)
def test_shapley_values_sum_to_the_whole_gain(name):
    result = run(name, smooth_game(12), 12, 200)
    assert result.values.sum() == pytest.approx(result.grand_value - result.base_value)


@pytest.mark.parametrize("name", ["leverage", "kernel_banzhaf"])
def test_a_thousand_players(name):
    weights = np.random.default_rng(0).normal(size=1000)
    result = run(name, lambda z: z @ weights + z[:, 0] * z[:, 999], 1000, 16_000)
    assert result.evaluations == 16_000
    assert result.values == pytest.approx(weights + np.isin(np.arange(1000), [0, 999]) / 2, abs=1e-6)


def test_players_never_seen_apart_get_wide_intervals():
    weights, unlucky = np.arange(6.0), 0
    for seed in range(100):
        result = run("kernel_banzhaf", lambda z: z @ weights, 6, 18, seed=seed)
        unlucky += not np.allclose(result.values, weights, atol=1e-6)
        assert np.all(np.abs(result.values - weights) <= np.diff(result.intervals).ravel() / 2 + 1e-6)
    assert unlucky


def test_mc_draws_the_same_coalitions_for_either_estimand_and_follows_the_partial_sample_rule():
    games = {estimand: Watched(spiky_game) for estimand in ("shapley", "banzhaf")}
    for estimand, game in games.items():
        values = run("mc", game, 8, 60, estimand).values
        seen = {tuple(np.frombuffer(row, dtype=bool)) for row in game.asked}
        for player in range(8):
            by_size = {}
            for without in seen:
                joined = (*without[:player], True, *without[player + 1 :])
                if not without[player] and joined in seen:
                    by_size.setdefault(sum(without), []).extend(
                        np.diff(spiky_game(np.array([without, joined])))
                    )
            weights = make_aggregator(estimand).size_weights(8)[list(by_size)]
            assert values[player] == pytest.approx(
                np.average(list(map(np.mean, by_size.values())), weights=weights)
            )
    assert games["shapley"].asked == games["banzhaf"].asked


@pytest.mark.parametrize("name", ["adaptive_players", "neyman", "sigmoid", "bernstein"])
def test_later_rounds_go_to_the_players_whose_contributions_vary(name):
    def game(z):
        return [Chunk(range(len(z)), (z.sum(axis=1) + 5.0 * (z[:, 0] ^ z[:, 1] ^ z[:, 2])).tolist())]

    estimator, task = resolve(name, Task(30, 3000, make_aggregator("shapley")))
    first, *_, last = (one.notes["players"] for one in collect(estimator, task, 0, game, Ledger()).rounds)
    assert np.mean(first < 3) == pytest.approx(0.1, abs=0.02)
    assert np.mean(last < 3) > 0.3


@pytest.mark.parametrize("name", ["adaptive_svarm", "neyman_cc"])
def test_the_second_phase_goes_to_the_sizes_whose_payoffs_vary(name):
    def game(z):
        return (z @ np.linspace(-1, 1, 30)) * (np.abs(z.sum(axis=1) - 15) < 4)

    def share_in_the_middle(estimator):
        watched = Watched(game)
        run(estimator, watched, 30, 3000)
        return np.mean([abs(sum(row) - 15) < 5 for row in watched.asked])

    assert share_in_the_middle(name) > 2 * share_in_the_middle("stratified_svarm")


def test_bernstein_uses_a_given_range():
    asked = [Watched(smooth_game(10)) for _ in range(2)]
    for game, options in zip(asked, ({}, {"range": 100}), strict=True):
        run("bernstein", game, 10, 400, estimator_options=options)
    assert asked[0].asked[:100] == asked[1].asked[:100]
    assert asked[0].asked != asked[1].asked


@every_estimand
@pytest.mark.parametrize("order", [2, 3])
def test_kadd_recovers_a_game_of_its_order_with_its_interactions(estimand, order):
    def game(z):
        return z @ np.arange(9.0) + 2.0 * z[:, 1 : 1 + order].all(axis=1) - (z[:, 6] | z[:, 7])

    result = run("kadd", game, 9, 400, estimand, estimator_options={"order": order}, interactions=36)
    pairs = by_definition(game, 9, make_aggregator(estimand), group_size=2)
    assert result.values == pytest.approx(true_values(game, 9, estimand), abs=1e-6)
    assert {one.players: one.value for one in result.interactions} == pytest.approx(pairs, abs=1e-6)


@every_estimand
def test_kadd_interactions_converge_on_games_of_higher_order(estimand):
    result = run("kadd", spiky_game, 8, 255, estimand, interactions=28)
    pairs = by_definition(spiky_game, 8, make_aggregator(estimand), group_size=2)
    assert {one.players: one.value for one in result.interactions} == pytest.approx(pairs, abs=0.03)


def test_too_many_terms_are_refused():
    with pytest.raises(RequestError, match=r"estimator_options\.order: kadd"):
        run("kadd", smooth_game(60), 60, 100_000, estimator_options={"order": 3})


@every_estimand
def test_the_closed_form_values_of_trees_are_their_exact_values(estimand):
    coalitions, aggregator = all_coalitions(8), make_aggregator(estimand)
    payoffs = spiky_game(coalitions)
    forest, residuals = boost(coalitions, payoffs, np.arange(0, 256, 3))
    assert forest.values(aggregator, 8) == pytest.approx(exact_values(payoffs - residuals, aggregator))
    assert residuals.var() < payoffs.var() / 4


def test_trees_pick_the_same_splits_in_any_order_of_summation():
    coalitions = all_coalitions(8)
    payoffs, rows = np.sqrt(coalitions.sum(axis=1)), np.arange(256)
    forwards, backwards = (boost(coalitions, payoffs, order)[0] for order in (rows, rows[::-1]))
    np.testing.assert_array_equal(forwards.splits, backwards.splits)


def test_loo_misses_redundant_players_even_with_a_full_budget():
    result = run("loo", lambda z: (z[:, 0] | z[:, 1]) + 2.0 * z[:, 2], 3, 8)
    assert (result.estimator, result.values.tolist()) == ("loo", [0, 0, 2])
    assert "not Shapley values" in result.caveat


def test_divisive_solves_each_group_and_rescales():
    def game(z):
        return (2.0 * z[:, 0] * z[:, 1] + z[:, 2] + 3.0 * z[:, 3]) * (1 + z.all(axis=1))

    assert run("divisive", game, 4, 16).values == pytest.approx([2, 2, 2, 6])


def test_divisive_stays_finite_when_the_groups_cancel():
    assert run("divisive", table_game([0, 1, -1, 5]), 2, 4).values == pytest.approx([3.5, 1.5])
    assert run("divisive", lambda z: z.all(axis=1), 8, 256).values == pytest.approx([1 / 8] * 8)
