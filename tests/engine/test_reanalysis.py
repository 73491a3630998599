"""A derived job against a server that counts what it is asked."""

import numpy as np
import pytest

from apportion import Catalog, RequestError
from apportion.explain import run
from apportion.games.estimators.exact import all_coalitions
from apportion.games.ledger import Ledger
from apportion.reanalysis import derive
from apportion.stored import restore_plan
from apportion.verification import recompute
from tests.backends.fake_server import completion, last_message, serving
from tests.engine.builders import assistant, chat, plan, table

WORDS = "red green blue a b c d e f g h i"


@pytest.fixture
def server():
    def colours(body):
        return completion(" ".join(word for word in last_message(body).split() if len(word) > 1) or "none")

    with serving(colours) as started:
        started.catalog = Catalog(models=[{"kind": "api", "model_id": "m", "base_url": started.url}])
        yield started


def finish(planned, lines=()):
    lines = list(lines)
    result = run(planned, Ledger(lines, lambda new, _: lines.extend(new)))
    assert recompute(planned.summary(), Ledger(lines), result) == []
    return planned, Ledger(lines), result


def original(server, text=WORDS, **settings):
    request = chat(
        text, assistant("red green blue"), backend={"kind": "api"}, value_fn="tfidf_cosine", **settings
    )
    return finish(plan(request, server.catalog))


def child(server, parent, **changes):
    server.bodies.clear()
    return finish(*derive(parent[0], parent[1], changes, server.catalog))


@pytest.mark.parametrize(("text", "tolerance"), [("red green blue a", 1e-12), (WORDS, 0.02)])
@pytest.mark.parametrize(
    "changes", [{"estimand": "banzhaf"}, {"value_options": {"answer_span": {"quote": "red"}}}]
)
def test_another_estimand_or_value_function_needs_no_model(server, text, tolerance, changes):
    truth = original(server, "red green blue a", **changes)[2].values
    result = child(server, original(server, text, curves=True), **changes)[2]
    assert server.bodies == []
    assert result.values[:4] == pytest.approx(truth, abs=tolerance)
    assert result.estimand == changes.get("estimand", "shapley")


def test_a_job_that_stopped_early_is_reanalysed_from_what_it_has(server):
    parent = original(server, budget={"evaluations": 1000}, stop={"tolerance": 0.1})
    result = child(server, parent, value_options={"answer_span": {"quote": "red"}})[2]
    assert server.bodies == []
    assert result.evaluations == parent[2].evaluations < 1000


@pytest.mark.parametrize("budget", [150, 4096])
def test_a_larger_budget_pays_only_for_the_difference(server, budget):
    parent = original(server, budget={"evaluations": 100})
    result = child(server, parent, budget={"evaluations": budget})[2]
    assert len(server.bodies) == result.evaluations - parent[2].evaluations > 0


@pytest.mark.parametrize(
    ("settings", "changes", "field"),
    [
        ({"estimator": "leverage"}, {"estimand": "beta_shapley"}, "estimand"),
        ({"estimator": "kernel_banzhaf", "estimand": "banzhaf"}, {"estimand": "shapley"}, "estimator"),
        ({}, {"estimator": "permutation"}, "estimator"),
        ({}, {"value_fn": "self_logprob"}, "value_fn"),
        ({}, {"absence_policy": "pad"}, "absence_policy"),
        ({}, {"budget": {"per_player": 8}}, "budget"),
        ({}, {"estimater": "exact"}, "estimater"),
    ],
)
def test_what_the_sample_cannot_support_is_refused(server, settings, changes, field):
    with pytest.raises(RequestError) as caught:
        child(server, original(server, **settings), **changes)
    assert caught.value.field.startswith(f"explanation.{field}")


def rough_game(n, **settings):
    payoffs = np.sin(all_coalitions(n) @ np.linspace(0.1, 0.5, n))
    return finish(plan(table(payoffs.tolist(), **settings)))


def derived(parent, **changes):
    planned, lines = derive(parent[0], parent[1], changes, Catalog())
    snapshot = planned.request.snapshot.model_dump(exclude_none=True)
    return finish(restore_plan(snapshot, planned.summary(), Catalog()), lines)


def widest(result):
    return np.ptp(result.intervals, axis=1).max()


def test_a_tighter_stop_draws_more_and_a_looser_one_does_not():
    parent = rough_game(9, budget={"evaluations": 300}, stop={"tolerance": 0.5})
    tolerance, spent = widest(parent[2]) / 2, parent[2].evaluations
    tighter = derived(parent, stop={"tolerance": tolerance})
    assert (tighter[2].stopped_by, tighter[2].evaluations > spent) == ("tolerance", True)
    assert widest(tighter[2]) <= tolerance
    assert parent[1].payoffs.keys() < tighter[1].payoffs.keys()
    assert derived(parent, stop=None)[2].evaluations > 290
    assert derived(parent, stop={"tolerance": 1.0})[2].evaluations == spent


def test_a_stop_that_the_spent_budget_cannot_meet_is_noted():
    result = derived(rough_game(8, budget={"evaluations": 40}), stop={"tolerance": 1e-6})[2]
    assert (result.stopped_by, "does not meet `stop`" in result.notes[-1]) == ("budget", True)


def test_auto_outlives_a_change_of_estimand():
    middle = derived(rough_game(13, budget={"evaluations": 40}), estimand="banzhaf")
    grown, _ = derive(middle[0], middle[1], {"budget": {"evaluations": 6000}}, Catalog())
    assert grown.config.explanation.estimator == "auto"
    assert (grown.estimator.name, grown.task.budget) == ("surrogate_regression", 6000)
