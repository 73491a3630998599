"""The closed forms, against sums over every coalition."""

import numpy as np
import pytest

from apportion.games.aggregators import ESTIMANDS, make_aggregator
from apportion.games.estimators.exact import exact_values
from apportion.games.surrogate.frame import frame_of
from apportion.games.surrogate.pairs import indices
from apportion.games.surrogate.prior import PLAYER_WIDTH, SHARED_WIDTH, Hyperparameters, direct_weights
from apportion.games.surrogate.ranking import top_k_confidence, top_k_probability
from apportion.games.surrogate.tuner import fit_with
from apportion.games.toolbox.interactions import pair_totals
from apportion.games.toolbox.subsets import all_coalitions

N = 9
EVERY = all_coalitions(N).astype(float)


@pytest.fixture(params=ESTIMANDS)
def aggregator(request):
    return make_aggregator(request.param, unions=[0, 1, 0, 0, None, 2, 2, 1, 0])


@pytest.fixture
def fit(aggregator):
    rng = np.random.default_rng(0)
    rows = EVERY[np.r_[0, -1, rng.choice(np.arange(1, 2**N - 1), 58, replace=False)]]
    players, shared = rng.normal(size=(N, PLAYER_WIDTH)), 0.7 * rng.normal(size=SHARED_WIDTH)
    tuned = Hyperparameters(players, shared, rng.normal(size=60), rng.dirichlet(np.ones(N)))
    return fit_with(frame_of(N, aggregator), tuned, rows, rng.normal(size=60))


def fitted_table(fit):
    table = fit.prior.between(EVERY, fit.rows) @ fit.weights
    table[(fit.rows @ 2 ** np.arange(N)).astype(int)] += fit.roughness * fit.weights
    return table


def test_each_kernels_covariances_with_the_values(fit):
    weights = direct_weights(fit.prior.frame, EVERY)
    for kernel in fit.prior.kernels:
        expected = kernel.between(EVERY, EVERY) @ weights
        assert kernel.with_values(EVERY) == pytest.approx(expected, abs=2e-3 * np.abs(expected).max())
        assert kernel.value_variances() == pytest.approx((weights * expected).sum(axis=0), rel=5e-3)


def test_the_values_are_those_of_a_game_that_matches_every_payoff_seen(fit, aggregator):
    table = fitted_table(fit)
    assert table[(fit.rows @ 2 ** np.arange(N)).astype(int)] == pytest.approx(fit.payoffs, abs=1e-8)
    assert fit.values == pytest.approx(exact_values(table, aggregator), abs=1e-3)


def test_the_interactions_are_those_of_the_same_game(fit, aggregator):
    players, pairs = np.array([0, 2, 3, 8]), np.triu_indices(4, 1)
    expected = pair_totals(aggregator, EVERY > 0, fitted_table(fit), np.zeros(2**N))[np.ix_(players, players)]
    assert indices(fit, aggregator, players)[pairs] == pytest.approx(expected[pairs], abs=2e-3)


def test_two_tied_players_share_the_last_place():
    values, errors = np.array([5.0, 1.0, 1.0, -5.0]), np.full(4, 0.1)
    assert top_k_probability(values, errors, 2) == pytest.approx([1, 0.5, 0.5, 0], abs=0.03)
    assert top_k_confidence(values, errors, 2) == pytest.approx(0.5, abs=0.03)
    assert top_k_confidence(values, errors, 3) > 0.999
