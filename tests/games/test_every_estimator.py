"""What every estimator of the registry must do."""

import numpy as np
import pytest

from apportion import RequestError
from apportion.games.aggregators import ESTIMANDS, make_aggregator
from apportion.games.driver import Chunk, collect, recorded_evidence
from apportion.games.estimator import Task
from apportion.games.ledger import Ledger, unpack
from apportion.games.registry import estimators, resolve
from apportion.games.surrogate import sampling
from tests.games.known_games import (
    SAMPLING,
    Watched,
    aggregator_for,
    first_estimand,
    large_budget,
    minimum_budget,
    run,
    smooth_game,
    true_values,
)

every_estimator = pytest.mark.parametrize("name", SAMPLING)
every_estimand = pytest.mark.parametrize(
    ("name", "estimand"), [(name, estimand) for name in SAMPLING for estimand in estimators()[name].estimands]
)
EXTREMES = {
    "beta_shapley": [{"alpha": 64, "beta": 1}, {"alpha": 1 + 1e-12, "beta": 64}, {"alpha": 64, "beta": 64}],
    "weighted_banzhaf": [{"probability": 0.01}, {"probability": 0.99}],
}


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    """Or `surrogate_regression` would only repeat `surrogate`."""
    monkeypatch.setattr(sampling, "designed_limit", lambda n: 100)


def assert_sound(result, n):
    assert result.values.shape == (n,)
    assert np.isfinite(result.values).all()
    assert (result.intervals is not None) == estimators()[result.estimator].intervals
    if result.intervals is not None:
        assert np.isfinite(result.intervals).all()
        assert np.isfinite(result.standard_errors).all()
        assert (result.intervals[:, 0] <= result.values).all()
        assert (result.values <= result.intervals[:, 1]).all()


def recorded_run(name, game, n, budget, ledger):
    estimator, task = resolve(name, Task(n, budget, make_aggregator(first_estimand(name))))

    def in_chunks(coalitions):
        for rows in np.array_split(np.arange(len(coalitions)), 3):
            yield Chunk(rows.tolist(), game(coalitions[rows]).tolist())

    return estimator.conclude(task, collect(estimator, task, 0, in_chunks, ledger)), task


@every_estimand
def test_keeps_to_any_budget_from_its_minimum_up(name, estimand):
    for n in (3, 4, 7, 8):
        least = minimum_budget(name, n, estimand)
        for budget in {least, least + 1, (least + 2**n) // 2, max(least, 2**n - 1)}:
            game = Watched(smooth_game(n))
            result = run(name, game, n, budget, estimand, seed=budget)
            assert len(set(game.asked)) == len(game.asked) == result.evaluations <= budget
            assert_sound(result, n)
        with pytest.raises(RequestError, match=f"budget: {name} needs a minimum of {least} "):
            run(name, game, n, least - 1, estimand)


@every_estimator
def test_survives_the_ends_of_each_estimands_range(name):
    for estimand in set(EXTREMES) & set(estimators()[name].estimands):
        for options in EXTREMES[estimand]:
            budget = max(300, minimum_budget(name, 12, estimand, estimand_options=options))
            result = run(name, smooth_game(12), 12, budget, estimand, estimand_options=options)
            truth = true_values(smooth_game(12), 12, estimand, options)
            assert_sound(result, 12)
            assert np.sum((result.values - truth) ** 2) < truth @ truth


@every_estimator
def test_runs_without_options_at_16_players_and_spends_its_budget_in_few_rounds(name):
    for estimand in estimators()[name].estimands:
        assert minimum_budget(name, 16, estimand) <= 1500
    game = Watched(smooth_game(16))
    result = run(name, game, 16, large_budget(name, 1500))
    assert game.batches <= 8
    assert result.estimator == name
    if estimators()[name].consistent:
        assert result.evaluations >= large_budget(name, 1500) - 50
    else:
        assert "Shapley values" in result.caveat


@every_estimator
def test_the_seed_decides_the_result_and_a_constant_changes_nothing(name):
    game = smooth_game(10)
    first, again, other = (run(name, game, 10, 200, seed=seed) for seed in (1, 1, 2))
    shifted = run(name, lambda coalitions: game(coalitions) + 17.3, 10, 200, seed=1)
    np.testing.assert_array_equal(again.values, first.values)
    np.testing.assert_allclose(shifted.values, first.values, atol=1e-6)
    if first.intervals is not None:
        np.testing.assert_allclose(shifted.intervals, first.intervals, atol=1e-6)
    if estimators()[name].unbiased:
        assert not np.array_equal(other.values, first.values)


@every_estimator
@pytest.mark.parametrize("scale", [0.0, 1e-90, 1e90])
def test_values_scale_with_the_game(name, scale):
    game = smooth_game(10)
    result = run(name, lambda coalitions: scale * game(coalitions), 10, 200)
    assert_sound(result, 10)
    np.testing.assert_allclose(result.values, scale * run(name, game, 10, 200).values, atol=1e-5 * scale)


@every_estimator
def test_resumes_from_a_partial_ledger_without_repeating_an_evaluation(name):
    lines = []
    whole, _ = recorded_run(name, smooth_game(10), 10, 200, Ledger(sink=lambda new, _: lines.extend(new)))
    for kept in {1, len(lines) // 2, len(lines) - 1, len(lines)}:
        game, ledger = Watched(smooth_game(10)), Ledger(lines[:kept])
        paid = {row.tobytes() for row in unpack(list(ledger.payoffs), 10)}
        resumed, _ = recorded_run(name, game, 10, 200, ledger)
        np.testing.assert_allclose(resumed.values, whole.values, atol=1e-9)
        assert not paid & set(game.asked)
        assert len(paid) + len(game.asked) == len(Ledger(lines).payoffs)


@every_estimator
def test_concludes_from_a_stored_ledger_with_other_payoffs(name):
    lines, estimator = [], estimators()[name]
    _, task = recorded_run(name, smooth_game(10), 10, 600, Ledger(sink=lambda new, _: lines.extend(new)))
    ledger, other = Ledger(lines), smooth_game(10, seed=1)
    payoffs = dict(zip(ledger.payoffs, other(unpack(list(ledger.payoffs), 10)), strict=True))
    evidence = recorded_evidence(10, ledger.rounds, payoffs)
    for estimand in estimator.estimands if estimator.shares_draws else estimator.estimands[:1]:
        values = estimator.conclude(
            Task(10, 600, aggregator_for(10, estimand), task.options), evidence
        ).values
        truth = true_values(other, 10, estimand) if estimator.consistent else run(name, other, 10, 600).values
        assert np.sum((values - truth) ** 2) < 0.2 * truth @ truth


@every_estimator
def test_one_and_two_players(name):
    assert run(name, lambda z: 3.0 + 2 * z[:, 0], 1, 16).values == pytest.approx([2])
    assert run(name, lambda z: z @ [1.0, 2.0], 2, 32).values == pytest.approx([1, 2])
    with pytest.raises(RequestError, match=name):
        run(name, lambda z: z @ [1.0, 2.0], 2, 3)


@every_estimator
def test_500_players_work_or_are_refused_by_name(name):
    game = smooth_game(500)
    if (estimators()[name].maximum_players or 500) < 500:
        with pytest.raises(RequestError, match=f"{name} takes at most"):
            run(name, game, 500, 8000)
    else:
        assert_sound(run(name, game, 500, minimum_budget(name, 500, first_estimand(name))), 500)


@every_estimator
def test_refuses_the_estimands_that_it_does_not_serve(name):
    refused = set()
    for estimand in ESTIMANDS:
        try:
            resolve(name, Task(16, 1500, make_aggregator(estimand)))
        except RequestError as error:
            refused.add((estimand, error.message.startswith(f"{name} estimates")))
    assert refused == {(estimand, True) for estimand in set(ESTIMANDS) - set(estimators()[name].estimands)}
