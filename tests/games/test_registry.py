"""Choosing an estimator, and describing them all."""

import json
import subprocess
import sys

import pytest

from apportion import RequestError, ShapleyAggregator, Stop, estimate
from apportion.games.aggregators import ESTIMANDS
from apportion.games.estimator import Task
from apportion.games.registry import describe_estimators, estimators, resolve
from bench.estimators_docs import PAGE, registry_tables, with_tables
from tests.games.known_games import SAMPLING, run, smooth_game, true_values


def test_every_estimator_and_auto_are_described_in_json():
    described = describe_estimators()
    assert json.loads(json.dumps(described, allow_nan=False)) == described
    assert [one["name"] for one in described] == ["auto", *estimators()]
    assert described[0]["estimands"] == list(ESTIMANDS)
    kadd = next(one for one in described if one["name"] == "kadd")
    assert (kadd["interactions"], kadd["unbiased"]) == (True, False)
    assert kadd["options"]["order"].items() >= {"type": "integer", "default": 2, "bounds": [1, 3]}.items()


def test_the_docs_match_the_registry():
    page = PAGE.read_text(encoding="utf-8")
    assert page == with_tables(page, registry_tables()), "run: python -m bench.estimators_docs"


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_auto_serves_every_estimand_and_names_what_ran(estimand):
    result = run("auto", smooth_game(10), 10, 160, estimand)
    assert result.estimand == estimand
    assert result.estimator in SAMPLING
    assert result.values == pytest.approx(true_values(smooth_game(10), 10, estimand), abs=0.15)


@pytest.mark.parametrize("name", ["auto", "permutation", "kadd"])
def test_a_budget_that_covers_every_coalition_gives_the_exact_values(name):
    result = estimate(smooth_game(5), 5, 1000, name)
    assert (result.estimator, result.evaluations, result.stopped_by) == ("exact", 32, "exhausted")
    assert result.values == pytest.approx(true_values(smooth_game(5), 5))


@pytest.mark.parametrize(
    ("name", "asked", "message"),
    [
        ("kernelshap", {}, "estimator: unknown estimator 'kernelshap'; choose one of auto, exact"),
        ("exact", {"n": 60, "budget": 2**60}, "estimator: exact takes at most 24 players"),
        ("exact", {}, "budget: exact needs a minimum of 65536"),
        ("leverage", {"interactions": 3}, "interactions: leverage reports no interactions"),
        ("leverage", {"stop": Stop(tolerance=0.1)}, "stop: leverage cannot stop early"),
        ("kernel", {"options": {"pairs": True}}, "estimator_options.pairs: kernel takes paired"),
        ("kernel", {"options": {"paired": 1}}, "estimator_options.paired: use a value of type bool"),
        ("kadd", {"options": {"order": 2.5}}, "estimator_options.order: use a whole number from 1 to 3"),
        ("neyman", {"options": {"pilot": float("nan")}}, "estimator_options.pilot: use a number from"),
        ("regression_msr", {"options": {"surrogate": "net"}}, "surrogate: choose one of trees, linear"),
    ],
)
def test_a_refusal_names_the_field_and_the_remedy(name, asked, message):
    with pytest.raises(RequestError, match=message):
        resolve(name, Task(**{"n": 16, "budget": 1500, "aggregator": ShapleyAggregator()} | asked))


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        (name, key, value)
        for name in SAMPLING
        for key, option in estimators()[name].options.items()
        for value in option.bounds or option.choices or (True, False) * (option.kind is bool)
    ],
)
def test_every_option_works_at_the_ends_of_its_range(name, option, value):
    estimand, game = estimators()[name].estimands[0], smooth_game(10)
    result = run(name, game, 10, 900, estimator_options={option: value})
    assert result.evaluations <= 900
    tolerance = 0.2 if estimators()[name].consistent else 1.0
    assert result.values == pytest.approx(true_values(game, 10, estimand), abs=tolerance)


def test_the_estimators_do_not_import_the_slow_scipy_stats():
    script = "import sys, apportion.games.registry; sys.exit('scipy.stats' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
