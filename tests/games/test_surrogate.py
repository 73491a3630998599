"""`auto` below a full budget, through `apportion.estimate`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from apportion import Stop, estimate
from apportion.games.aggregators import ESTIMANDS, SEMIVALUES, make_aggregator
from apportion.games.driver import Chunk, collect, recorded_evidence
from apportion.games.estimator import Task
from apportion.games.estimators.exact import exact_values
from apportion.games.ledger import Ledger, pack
from apportion.games.surrogate import SURROGATE, SURROGATES, sampling
from apportion.games.toolbox.subsets import all_coalitions
from tests.games.known_games import aggregator_for, run, smooth_game, spiky_game

STORED = Path(__file__).with_name("test_surrogate_runs.json")


def truth_of(game, n, estimand="shapley"):
    return exact_values(game(all_coalitions(n)), aggregator_for(n, estimand))


def error(result, truth):
    return np.sum((result.values - truth) ** 2) / (truth @ truth)


def coverage(result, truth):
    return np.mean((result.intervals[:, 0] <= truth) & (truth <= result.intervals[:, 1]))


def record(estimator, task, game, lines=()):
    written = list(lines)
    ledger = Ledger(lines, sink=lambda new, _: written.extend(new))
    evidence = collect(
        estimator, task, 0, lambda rows: [Chunk(range(len(rows)), game(rows).tolist())], ledger
    )
    return evidence, written


@pytest.fixture
def small_limit(monkeypatch):
    """Regression takes over after 100 coalitions, which is far quicker than after 1,024."""
    monkeypatch.setattr(sampling, "designed_limit", lambda n: 100)


@pytest.mark.parametrize("estimand", SEMIVALUES)
def test_it_beats_regression_and_its_intervals_cover(estimand):
    peer, gains, covered = "leverage" if "shapley" in estimand else "kernel_banzhaf", [], []
    for seed in range(48):
        n = 11 + seed % 4  # Each size has its own design, so that no one design's luck decides.
        game = smooth_game(n, seed)
        truth, result = truth_of(game, n, estimand), estimate(game, n, 6 * n, "auto", estimand, seed)
        gains.append(error(estimate(game, n, 6 * n, peer, estimand, seed), truth) / error(result, truth))
        covered.append(coverage(result, truth))
        assert (result.estimator, result.evaluations) == ("surrogate", 6 * n)
    assert np.median(gains) > 2
    assert np.mean(covered) > 0.88


@pytest.mark.parametrize("estimand", SEMIVALUES)
@pytest.mark.parametrize(("n", "budget"), [(3, 5), (3, 7), (4, 6), (4, 15), (5, 21), (7, 127), (40, 42)])
def test_every_budget_from_the_minimum_gives_a_whole_answer(estimand, n, budget):
    result = estimate(smooth_game(n), n, budget, estimand=estimand, interactions=2, top_k=2)
    assert budget - 1 <= result.evaluations <= budget
    assert np.all(result.intervals[:, 0] < result.intervals[:, 1])
    assert result.top_k_probability.sum() == pytest.approx(2)
    assert np.isfinite([pair.value for pair in result.interactions]).sum() == 2
    if estimand == "shapley":
        assert result.values.sum() == pytest.approx(result.grand_value - result.base_value, abs=1e-12)


@pytest.mark.parametrize("estimand", ESTIMANDS)
@pytest.mark.parametrize("n", [9, 200])
def test_additive_games_get_their_exact_values(estimand, n):
    for weights in (np.random.default_rng(0).normal(size=n), np.eye(n)[7], np.zeros(n)):
        result = run("auto", lambda rows, weights=weights: rows @ weights + 3, n, 4 * n, estimand)
        assert result.values == pytest.approx(weights, abs=1e-9)


@pytest.mark.parametrize("quorum", [7, 13])
def test_majority_and_unanimity_are_shared_equally(quorum):
    result = estimate(lambda rows: rows.sum(axis=1) >= quorum, 13, 208)
    assert result.values == pytest.approx(np.full(13, 1 / 13), abs=1e-12)
    assert result.top_k_probability == pytest.approx(np.full(13, 3 / 13))


def test_a_unanimity_that_random_coalitions_never_reach_is_found():
    truth = (np.arange(60) < 40) / 40
    result, peer = (
        estimate(lambda rows: rows[:, :40].all(axis=1), 60, 240, name) for name in ("auto", "leverage")
    )
    assert result.values[:40].min() > result.values[40:].max()
    assert error(result, truth) < error(peer, truth) / 100


def test_a_vote_among_some_players_gives_no_confident_wrong_answer():
    truth = (np.arange(16) < 5) / 5
    results = [estimate(lambda rows: rows[:, :5].sum(axis=1) > 2, 16, 64, seed=seed) for seed in range(24)]
    assert np.mean([coverage(result, truth) for result in results]) > 0.88


def test_intervals_cover_with_noisy_payoffs():
    rng, weights = np.random.default_rng(0), np.linspace(-1, 2, 10)
    results = [
        estimate(lambda rows: rows @ weights + rng.normal(size=len(rows)) / 4, 10, 160, seed=seed)
        for seed in range(20)
    ]
    assert np.mean([coverage(result, weights) for result in results]) > 0.88


@pytest.mark.parametrize("scale", [1e-200, -1.0, 1e90])
def test_the_unit_of_the_payoffs_does_not_matter(scale):
    game = smooth_game(10)
    plain, scaled = estimate(game, 10, 60), estimate(lambda rows: scale * game(rows), 10, 60)
    assert scaled.values / scale == pytest.approx(plain.values, abs=1e-7)
    assert scaled.standard_errors / abs(scale) == pytest.approx(plain.standard_errors, abs=1e-7)


def test_it_stops_at_the_tolerance_or_else_at_the_budget():
    game = smooth_game(12)
    early = estimate(game, 12, 600, stop=Stop(tolerance=0.1))
    assert (early.stopped_by, early.evaluations < 400) == ("tolerance", True)
    assert np.ptp(early.intervals, axis=1).max() <= 0.1
    assert coverage(early, truth_of(game, 12)) > 0.8
    late = estimate(game, 12, 150, stop=Stop(tolerance=1e-6))
    assert (late.stopped_by, late.evaluations) == ("budget", 150)


def test_it_stops_once_the_leaders_are_settled():
    weights = np.r_[np.full(12, 0.05), 1.0, 0.8]
    result = estimate(lambda rows: np.sqrt(rows @ weights), 14, 500, stop=Stop(top_k=2), top_k=2)
    assert (result.stopped_by, result.evaluations) == ("top_k", 56)
    assert result.top_k_probability[12:].min() > 0.95


def test_redundant_and_complementary_pairs_are_the_strongest_interactions():
    def game(rows):
        return (
            1.0 * (rows[:, 2] | rows[:, 9])
            + 0.5 * (rows[:, 4] & rows[:, 5])
            + np.sqrt(rows.mean(axis=1)) / 10
        )

    pairs = estimate(game, 15, 120, interactions=2).interactions
    assert [pair.players for pair in pairs] == [(2, 9), (4, 5)]
    assert [pair.value for pair in pairs] == pytest.approx([-1, 0.5], abs=0.05)


def test_a_large_budget_names_the_cheaper_fit():
    result = estimate(lambda rows: rows @ np.arange(300.0), 300, 2100, stop=Stop(tolerance=200))
    assert (result.estimator, result.stopped_by) == ("surrogate_regression", "tolerance")
    assert result.values == pytest.approx(np.arange(300.0), abs=1e-6)


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize(
    ("estimand", "stop"), [*((estimand, None) for estimand in ESTIMANDS), ("shapley", Stop(tolerance=1e-9))]
)
def test_the_regression_improves_on_the_process(estimand, stop):
    gains, covered = [], []
    for seed in range(6):
        game = smooth_game(15, seed)
        truth = truth_of(game, 15, estimand)
        before, after = (
            run("surrogate_regression", game, 15, m, estimand, seed, stop=stop) for m in (100, 2000)
        )
        gains.append(error(before, truth) / error(after, truth))
        covered.append(coverage(after, truth))
        assert 1700 < after.evaluations <= 2000
    assert np.median(gains) > 3
    assert np.mean(covered) > 0.85


def test_a_resumed_job_ends_as_the_first_would_have():
    task, game = Task(10, 130, make_aggregator("shapley")), smooth_game(10)
    whole, lines = record(SURROGATE, task, game)
    resumed, _ = record(SURROGATE, task, game, lines[:2])
    assert len(whole.rounds) == 2
    assert np.array_equal(resumed.coalitions, whole.coalitions)


def test_rounding_in_the_payoffs_is_not_amplified():
    task = Task(12, 190, make_aggregator("shapley"))
    evidence, _ = record(SURROGATE, task, smooth_game(12))
    shaken = tuple(
        replace(one, payoffs=one.payoffs + 1e-13 * np.sin(1e6 * one.payoffs)) for one in evidence.rounds
    )
    first, second = (SURROGATE.conclude(task, one) for one in (evidence, replace(evidence, rounds=shaken)))
    assert second.intervals == pytest.approx(first.intervals, abs=1e-8)


def conclusion(estimator, lines):
    every = all_coalitions(8)
    payoffs = dict(zip(pack(every), spiky_game(every), strict=True))
    evidence = recorded_evidence(8, Ledger(lines).rounds, payoffs)
    result = estimator.conclude(Task(8, 160, make_aggregator("shapley"), interactions=2), evidence)
    return [
        *result.intervals.ravel(),
        *result.top_k_probability,
        *(pair.value for pair in result.interactions),
    ]


@pytest.mark.parametrize("estimator", SURROGATES[:2], ids=lambda one: f"{one.name}-{one.version}")
def test_a_stored_run_still_gives_its_result(estimator):
    stored = json.loads(STORED.read_text())[f"{estimator.name}-{estimator.version}"]
    assert conclusion(estimator, stored["rounds"]) == pytest.approx(stored["conclusion"], abs=1e-6)
