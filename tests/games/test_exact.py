"""Estimands and their exact values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from apportion import BanzhafAggregator, RequestError, ShapleyAggregator, estimate
from apportion.games.aggregators import ESTIMANDS, SEMIVALUES, make_aggregator
from tests.games.known_games import by_definition, smooth_game, table_game, true_values

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
estimands = st.sampled_from(list(ESTIMANDS))


def tables(count=1):
    return st.integers(2, 7).flatmap(lambda n: arrays(float, (count, 2**n), elements=st.floats(-100, 100)))


def exact(game, n, estimand="shapley", **settings):
    return estimate(game, n, 2**n, "exact", estimand, **settings)


def players(table):
    return len(table).bit_length() - 1


def test_coalition_weights_of_four_players():
    assert [ShapleyAggregator().coalition_weight(k, 4) for k in range(4)] == pytest.approx(
        [1 / 4, 1 / 12, 1 / 12, 1 / 4]
    )
    assert [BanzhafAggregator().coalition_weight(k, 4) for k in range(4)] == pytest.approx([1 / 8] * 4)
    with pytest.raises(ValueError, match="0 to 3 members"):
        ShapleyAggregator().coalition_weight(4, 4)


def test_weights_of_the_estimands_with_options():
    beta = make_aggregator("beta_shapley", {"alpha": 2, "beta": 1})
    assert beta.size_weights(3) == pytest.approx([1 / 2, 1 / 3, 1 / 6])
    weighted = make_aggregator("weighted_banzhaf", {"probability": 0.75})
    assert weighted.size_weights(3) == pytest.approx([1 / 16, 6 / 16, 9 / 16])


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_weights_sum_to_one_for_thousands_of_players(estimand):
    assert make_aggregator(estimand).size_weights(5000).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("estimand", "options", "field"),
    [
        ("nucleolus", {}, "estimand"),
        ("shapley", {"alpha": 2}, "estimand_options.alpha"),
        ("weighted_banzhaf", {"probability": 1.0}, "estimand_options.probability"),
        ("beta_shapley", {"beta": float("nan")}, "estimand_options.beta"),
    ],
)
def test_a_bad_estimand_is_named(estimand, options, field):
    with pytest.raises(RequestError) as refusal:
        make_aggregator(estimand, options)
    assert refusal.value.field == field


def test_shapley_and_banzhaf_disagree_on_a_majority_game():
    def majority(coalitions):
        return coalitions @ [2, 1, 1] >= 3

    assert exact(majority, 3).values == pytest.approx([2 / 3, 1 / 6, 1 / 6])
    assert exact(majority, 3, "banzhaf").values == pytest.approx([3 / 4, 1 / 4, 1 / 4])


@pytest.mark.parametrize("estimand", SEMIVALUES)
@pytest.mark.parametrize("n", [1, 2, 5, 8])
def test_values_and_interactions_follow_their_definitions(estimand, n):
    game = smooth_game(n)
    result = exact(game, n, estimand, interactions=100)
    assert result.values == pytest.approx(true_values(game, n, estimand))
    pairs = by_definition(game, n, make_aggregator(estimand), group_size=2)
    assert {one.players: one.value for one in result.interactions} == pytest.approx(pairs)
    assert [one.players for one in result.interactions] == sorted(pairs, key=lambda pair: -abs(pairs[pair]))


def test_redundant_players_interact_negatively():
    (strongest,) = exact(lambda z: (z[:, 1] | z[:, 3]) + z[:, 0] * 5.0, 4, interactions=1).interactions
    assert (strongest.players, strongest.value) == ((1, 3), pytest.approx(-1))


@pytest.mark.parametrize(
    ("top_k", "expected"),
    [(1, [1, 0, 0, 0, 0]), (2, [1, 1 / 3, 1 / 3, 1 / 3, 0]), (4, [1, 1, 1, 1, 0]), (9, [1] * 5)],
)
def test_tied_players_share_the_top_places(top_k, expected):
    result = exact(lambda z: np.sqrt(z @ [0.9, 0.1, 0.1, 0.1, 0]), 5, top_k=top_k)
    assert result.top_k_probability == pytest.approx(expected)


@seeded
@given(tables())
def test_efficiency(games):
    (table,) = games
    assert exact(table_game(table), players(table)).values.sum() == pytest.approx(
        table[-1] - table[0], abs=1e-8
    )


@seeded
@given(tables(), estimands, st.randoms(use_true_random=False))
def test_symmetry(games, estimand, random):
    n, game = players(games[0]), table_game(games[0])
    order = random.sample(range(n), n)
    relabelled = exact(lambda z: game(z[:, order]), n, estimand).values
    assert relabelled[order] == pytest.approx(exact(game, n, estimand).values, abs=1e-8)


@seeded
@given(tables(), estimands, st.data())
def test_a_dummy_gets_exactly_zero(games, estimand, data):
    n, game = players(games[0]) + 1, table_game(games[0])
    dummy = data.draw(st.integers(0, n - 1))
    result = exact(lambda z: game(np.delete(z, dummy, axis=1)), n, estimand, interactions=100)
    assert str(result.values[dummy]) == "0.0"
    assert all(one.value == 0 for one in result.interactions if dummy in one.players)


@seeded
@given(tables(2), estimands)
def test_additivity(games, estimand):
    first, second, both = (
        exact(table_game(t), players(t), estimand).values for t in (*games, games.sum(axis=0))
    )
    assert both == pytest.approx(first + second, abs=1e-8)
