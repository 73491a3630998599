"""Owen values, from the definition to a request."""

from itertools import permutations, product

import numpy as np
import pytest

from apportion import Catalog, RequestError, Stop, estimate, explain
from apportion.explain import run
from apportion.games.aggregators import OwenAggregator, ShapleyAggregator
from apportion.games.estimator import Evidence, Round, Task
from apportion.games.estimators.exact import EXACT, exact_values
from apportion.games.ledger import Ledger
from apportion.games.toolbox.subsets import all_coalitions
from apportion.games.toolbox.unions import unions_of
from apportion.reanalysis import derive
from apportion.verification import recompute
from tests.engine.builders import chat, plan, table
from tests.games.known_games import Watched, smooth_game, spiky_game, table_game

NAMES = ["a", "b", "a", None, "b", "a", None, "b"]
MEMBERS = [[0, 2, 5], [1, 4, 7], [3], [6]]
DOCUMENTS = (
    "<doc>Refunds take ten days. Ask at the desk. Bring a receipt.</doc>\n"
    "<doc>Parcels leave on Monday. Refunds exclude postage.</doc>\n"
    "<doc>We are shut on Sunday. Calls are free.</doc>\n"
    "How long do refunds take?"
)


def by_definition(game, members):
    """The mean contribution over every order that keeps the unions together."""
    orders = np.array(
        [
            np.concatenate(inner)
            for outer in permutations(members)
            for inner in product(*map(permutations, outer))
        ]
    )
    places, n = np.argsort(orders, axis=1), orders.shape[1]
    payoffs = np.column_stack([game(places < size) for size in range(n + 1)])
    return np.take_along_axis(np.diff(payoffs, axis=1), places, axis=1).mean(axis=0)


def owen(game, names, budget, **settings):
    return estimate(game, len(names), budget, estimand="owen", unions=names, **settings)


@pytest.mark.parametrize("seed", range(3))
def test_exact_values_follow_the_definition_and_sum_to_each_unions_shapley_value(seed):
    game = table_game(np.random.default_rng(seed).normal(size=256))
    result = owen(game, NAMES, 256)
    assert result.estimator == "exact"
    assert result.values == pytest.approx(by_definition(game, MEMBERS))
    among_unions = estimate(lambda rows: game(rows[:, [0, 1, 0, 2, 1, 0, 3, 1]]), 4, 16)
    assert [result.values[one].sum() for one in MEMBERS] == pytest.approx(among_unions.values)


@pytest.mark.parametrize("names", [[None] * 8, list(range(8)), ["all"] * 8])
def test_with_no_structure_they_are_shapley_values(names):
    assert owen(spiky_game, names, 256).values == pytest.approx(estimate(spiky_game, 8, 256).values)


@pytest.mark.parametrize("stop", [None, Stop(tolerance=1e-9)])
def test_a_budget_that_covers_the_coalitions_that_count_is_exact(stop):
    game = Watched(spiky_game)
    result = owen(game, NAMES, 230, stop=stop, interactions=1)
    assert (result.stopped_by, len(result.interactions)) == ("exhausted", 1)
    assert stop or len(game.asked) == 16 + 2 * 8 * 6
    assert pytest.approx(np.tile(by_definition(spiky_game, MEMBERS), (2, 1))) == result.intervals.T


def test_auto_aims_at_owen_values_and_its_intervals_cover():
    errors, gaps, covered = [], [], []
    for seed in range(16):
        game, names = smooth_game(12, seed), np.random.default_rng(seed).integers(4, size=12)
        payoffs = game(all_coalitions(12))
        truth, result = exact_values(payoffs, OwenAggregator.of(names)), owen(game, names, 120, seed=seed)
        errors.append(np.sum((result.values - truth) ** 2))
        gaps.append(np.sum((exact_values(payoffs, ShapleyAggregator()) - truth) ** 2))
        covered.append((result.intervals[:, 0] <= truth) & (truth <= result.intervals[:, 1]))
        assert result.values.sum() == pytest.approx(payoffs[-1] - payoffs[0])
    assert np.sum(errors) < np.sum(gaps) / 3
    assert np.mean(covered) > 0.9


def test_a_majority_is_shared_by_the_unions_power():
    result = owen(lambda rows: rows.sum(axis=1) >= 7, ["big"] * 7 + [None] * 6, 208)
    assert result.values == pytest.approx([1 / 7] * 7 + [0] * 6, abs=1e-9)


def test_many_unions_get_their_values_from_few_nodes():
    """All 100 pairs are alike, so each player gets an equal share of the gain."""
    values = unions_of(tuple(np.arange(200) // 2)).product_values(np.full(200, 0.9), np.ones(200))
    assert values == pytest.approx(np.full(200, (1 - 0.9**200) / 200))


def test_a_noisy_table_is_widened_by_the_weight_of_each_payoff():
    every, aggregator = all_coalitions(8), OwenAggregator.of(NAMES)
    weights = np.array([exact_values(one, aggregator) for one in np.eye(256)])
    evidence = Evidence(0.0, (Round(every, {}, np.zeros(256)),), repeats=(0.0, 1.0, 2.0))
    errors = EXACT.conclude(Task(8, 256, aggregator), evidence).standard_errors
    assert errors == pytest.approx(np.linalg.norm(weights, axis=0))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"unions": NAMES}, "unions: shapley ignores unions"),
        ({"unions": MEMBERS, "estimand": "owen"}, "unions: give the name of a union"),
        ({"estimator": "permutation", "estimand": "owen"}, "not owen; use 'auto'"),
    ],
)
def test_a_refusal_names_the_cause(settings, message):
    with pytest.raises(RequestError, match=message):
        estimate(spiky_game, 8, 100, **settings)


def request(**settings):
    return chat(DOCUMENTS, **settings)


@pytest.mark.parametrize("evaluations", [30, 128])
def test_a_requests_documents_are_its_unions_and_its_record_verifies(evaluations):
    lines, planned = [], plan(request(estimand="owen", budget={"evaluations": evaluations}))
    result = run(planned, Ledger(sink=lambda new, _: lines.extend(new)))
    assert planned.task.aggregator.unions == (0, 0, 0, 1, 1, 2, 2)
    assert (result.estimand, result.audit.efficiency_residual) == ("owen", pytest.approx(0))
    assert not recompute(planned.summary(), Ledger(lines), result)


def test_a_reanalysis_sums_to_the_documents_own_values():
    parent, ledger = plan(request(budget={"evaluations": 128})), Ledger()
    shapley = run(parent, ledger)
    child, lines = derive(parent, ledger, {"estimand": "owen"}, Catalog())
    documents = explain(request(players="documents")).values
    totals = [
        [one.value for one in result.groups.documents] for result in (run(child, Ledger(lines)), shapley)
    ]
    assert totals[0] == pytest.approx(documents)
    assert totals[1] != pytest.approx(documents)


def test_without_documents_a_note_says_what_the_values_are():
    assert "their Shapley values" in explain(table([0, 1, 1, 3], estimand="owen")).notes[0]
