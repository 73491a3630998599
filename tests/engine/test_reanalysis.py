"""A derived job against a server that counts what it is asked."""

import pytest

from apportion import Catalog, RequestError
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.reanalysis import derive
from apportion.verification import recompute
from tests.backends.fake_server import completion, last_message, serving
from tests.engine.builders import assistant, chat, plan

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
