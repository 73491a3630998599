"""Guided jobs from request to verified result, on a tiny model with random weights and on `mock`."""

import json
from contextlib import closing
from itertools import chain

import numpy as np
import pytest

from apportion import Catalog, facts
from apportion.backends.declarations import ApiModel, TransformersModel
from apportion.backends.local.model import LocalModel
from apportion.budgets import UNGUIDED_PASSES, can_freeze
from apportion.errors import BackendError
from apportion.explain import run
from apportion.games.ledger import Ledger, unpack
from apportion.method import conclude
from apportion.provenance import provenance
from apportion.reanalysis import derive
from apportion.stored import restore_plan
from apportion.subjects.guide_evaluator import GuideEvaluator
from apportion.verification import recompute, replay
from tests.backends.fake_server import completion, last_message, serving
from tests.backends.tiny_models import save_model
from tests.engine.builders import REAL, assistant, chat, plan, refusal, table

ANSWER = assistant("Box 7 is red. Ask Ann.")


def prose(sentences):
    return (
        " ".join(f"Box {i} of the shelf is {('red', 'blue', 'tan')[i % 3]}." for i in range(sentences))
        + "\n\nWhich?"
    )


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    save_model("llama", folder := tmp_path_factory.mktemp("tiny"))
    return Catalog(models=[TransformersModel(model_id=str(folder))])


def tiny_job(**explanation):
    settings = {"estimator": "guided", "budget": {"passes": 14}, "players": "sentences"} | explanation
    return chat(prose(12), ANSWER, backend={"kind": "transformers"}, keep_question=True, **settings)


def recorded(planned, lines=()):
    lines = list(lines)
    return run(planned, Ledger(lines.copy(), lambda new, _: lines.extend(new))), lines


@pytest.fixture(scope="module")
def job(catalog):
    planned = plan(tiny_job(), catalog)
    return planned, *recorded(planned)


def ask_ann(output):
    return np.mean(output["logprobs"][0][-len("Ask Ann.") :])


@pytest.mark.parametrize("absence", [{"absence_policy": "pad"}, {"replacement": "[cut]"}])
def test_the_guide_reads_what_stands_for_absent_players(catalog, absence):
    planned, ledger = plan(tiny_job(**absence), catalog), Ledger()
    result = run(planned, ledger)
    coalitions = np.array([[False] * 12, [True] * 12, [False] * 11 + [True]])
    with closing(GuideEvaluator(real := planned.subject.open(ledger), may_freeze=True)) as guide:
        played = [
            dict(
                chain.from_iterable(zip(one.rows, one.payoffs, strict=True) for one in game.play(coalitions))
            )
            for game in (real, guide)
        ]
    assert played[1] == pytest.approx(played[0], abs=2e-4)
    assert any("too narrow" in note for note in result.notes)


def forbid_the_model(monkeypatch):
    for name in ("score", "guide"):
        monkeypatch.setattr(LocalModel, name, lambda *_: pytest.fail("the model was called"))


@pytest.mark.parametrize(
    ("sentences", "settings", "estimator"),
    [
        (30, {}, "surrogate"),
        (150, {}, "guided"),
        (150, {"absence_policy": "pad"}, "surrogate"),
        (150, {"replacement": "[cut]"}, "surrogate"),
        (150, {"players": "paragraphs"}, "exact"),
        (150, {"budget": {"per_player": 4}}, "surrogate"),
        (150, {"budget": {"evaluations": 20}}, "guided"),
        (150, {"budget": {"passes": 400}}, "surrogate"),
        (150, {"interactions": 3}, "surrogate_regression"),
        (150, {"estimator": "leverage"}, "leverage"),
    ],
)
def test_auto_chooses_by_cost_and_keeps_a_callers_budget(sentences, settings, estimator):
    summary = plan(chat(prose(sentences), ANSWER, backend=REAL, **settings)).summary()
    assert summary.estimator == estimator
    assert bool(summary.guide_evaluations) == (estimator == "guided")
    if "budget" in settings:
        assert summary.config.explanation.budget.model_dump(exclude_none=True) == settings["budget"]


@pytest.mark.parametrize("players", range(1, 9))
def test_a_long_prompt_of_few_players_is_exact_or_can_afford_frozen_keys(players):
    text = "\n\n".join(prose(120 // players).replace("\n\nWhich?", "") for _ in range(players))
    planned = plan(chat(text, ANSWER, backend=REAL, players="paragraphs"))
    assert (planned.task.n, planned.estimator.name) == (players, "exact" if players <= 4 else "guided")
    assert players <= 4 or can_freeze(planned.config.explanation.budget, players, planned.guide_pricing)


def test_the_default_passes_do_not_grow_with_the_prompt():
    passes = [plan(chat(prose(n), ANSWER, backend=REAL)).config.explanation.budget.passes for n in (100, 290)]
    assert 12 > passes[0] > passes[1] > 4


def test_passes_that_cannot_be_spent_are_not_counted_against_the_token_limit():
    planned = plan(chat(prose(150), ANSWER, backend=REAL, budget={"passes": 10, "reserve": 1e9}))
    assert planned.cost.tokens.prompt <= planned.cost.model_calls * planned.subject.prompt_tokens


def test_passes_buy_any_estimator_half_full_prompts():
    planned = plan(chat(prose(150), ANSWER, estimator="leverage", budget={"passes": 300}))
    assert 570 < planned.evaluations < 600


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (table([0, 1, 1, 2], budget={"passes": 3}), "applies to conversations"),
        (chat("a b", budget={"passes": 3, "evaluations": 4}), "only one of"),
        (chat("a b", budget={"reserve": 3}), "only with `passes`"),
        (chat(prose(12), ANSWER, absence_policy="pad", budget={"passes": 2.5}), "the empty and the full"),
    ],
)
def test_a_budget_that_makes_no_sense_is_refused(body, cause):
    assert cause in refusal(body).message


def test_a_guided_result_follows_from_its_ledger_with_no_model(job, monkeypatch):
    planned, result, lines = job
    forbid_the_model(monkeypatch)
    assert (result.estimator, result.audit.guide.kind, len(result.citations)) == ("guided", "frozen_keys", 2)
    assert result.evaluations < result.audit.guide.evaluations <= planned.guide_evaluations
    for one in (result, *result.citations):
        assert sum(one.values) == pytest.approx(one.grand_value - one.base_value)
    assert recompute(planned.summary(), Ledger(lines), result) == []
    forged = Ledger(lines)
    guide = forged.parts[facts.GUIDE_PART].payoffs
    guide[list(guide)[5]] += 0.1
    assert "`values` in the result does not follow from the ledger" in recompute(
        planned.summary(), forged, result
    )


def test_a_replay_covers_the_guide(job):
    planned, _, lines = job
    assert replay(planned, Ledger(lines), 3) < 1e-3
    forged = Ledger(lines)
    guide = forged.parts[facts.GUIDE_PART].payoffs
    guide.update({key: payoff + 0.1 for key, payoff in guide.items()})
    assert replay(planned, forged, 3) == pytest.approx(0.1, abs=1e-3)


def test_a_guided_job_resumes_from_any_line(job, catalog):
    planned, result, lines = job
    snapshot = tiny_job()["snapshot"]
    for kept in range(1, len(lines), 2):
        resumed, again = recorded(restore_plan(snapshot, planned.summary(), catalog), lines[:kept])
        assert resumed.values == pytest.approx(result.values, abs=1e-4)
        paid = [
            (one.get("part"), key)
            for one in map(json.loads, again)
            if one["type"] == "evaluations"
            for key in one["coalitions"]
        ]
        assert len(paid) == len(set(paid))


@pytest.mark.parametrize(
    "changes", [{"estimand": "banzhaf"}, {"value_options": {"answer_span": {"quote": "Ask Ann."}}}]
)
def test_a_reanalysis_of_the_same_sample_calls_no_model(job, catalog, changes, monkeypatch):
    planned, result, lines = job
    forbid_the_model(monkeypatch)
    child, start = derive(planned, Ledger(lines), changes, catalog)
    again, lines = recorded(child, start)
    assert (again.evaluations, again.audit.guide) == (result.evaluations, result.audit.guide)
    assert recompute(child.summary(), Ledger(lines), again) == []
    if "value_options" in changes:
        # A job's guide is fitted in several terms and a citation's in one, so only their games are equal.
        ledger, cited = Ledger(lines), result.citations[1]
        for game in (ledger, ledger.parts[facts.GUIDE_PART]):
            assert game.payoffs == pytest.approx({key: ask_ann(one) for key, one in game.outputs.items()})
        assert conclude(ledger, ask_ann).values == pytest.approx(cited.values, abs=1e-6)


@pytest.mark.parametrize(("passes", "estimator"), [(22, "guided"), (60, "surrogate")])
def test_more_passes_build_on_the_parents_sample(job, catalog, passes, estimator):
    planned, result, lines = job
    changes = {"estimator": "auto", "budget": {"passes": passes}}
    child, start = derive(planned, Ledger(lines), changes, catalog)
    more, its_lines = recorded(child, start)
    assert more.estimator == estimator
    assert more.evaluations > result.evaluations
    assert set(Ledger(lines).payoffs) < set(Ledger(its_lines).payoffs)
    assert recompute(child.summary(), Ledger(its_lines), more) == []


def test_a_larger_reserve_is_spent_on_a_poor_guide(job, catalog, monkeypatch):
    planned, result, lines = job
    monkeypatch.setattr("apportion.games.guided.sampling._POOR", 0)
    more, _ = recorded(*derive(planned, Ledger(lines), {"budget": {"passes": 14, "reserve": 4}}, catalog))
    assert more.evaluations > result.evaluations


def test_a_declared_local_model_guides_a_server_that_only_generates(catalog):
    def respond(body):
        return completion(ANSWER["content"] if "Box 7 " in last_message(body) else "No idea.")

    with serving(respond) as server:
        hosted = ApiModel(model_id="hosted", base_url=server.url, guide=catalog.models[0].model_id)
        body = tiny_job(value_fn="tfidf_cosine", budget={"passes": 12})
        body["config"]["backend"] = {"kind": "api"}
        result, lines = recorded(planned := plan(body, Catalog(models=[hosted])))
    assert result.audit.guide.kind == "frozen_keys"
    guide = provenance(planned.summary(), Ledger(lines), str).guide
    assert (guide.kind, guide.model_id, guide.dtype) == ("transformers", hosted.guide, "float32")
    truth, (low, high) = (
        np.eye(12)[7] * (result.grand_value - result.base_value),
        np.transpose(result.intervals),
    )
    assert np.all((low <= truth) & (truth <= high))
    assert np.flatnonzero(low > 0).tolist() == [7]


def test_words_never_stand_in_for_a_guide_that_is_no_longer_declared(catalog):
    body = tiny_job(value_fn="tfidf_cosine", budget={"evaluations": 6})
    body["config"]["backend"] = {"kind": "api"}
    with serving(lambda _: completion("No idea.")) as server:
        hosted = ApiModel(model_id="hosted", base_url=server.url)
        planned = plan(
            body, Catalog(models=[hosted.model_copy(update={"guide": catalog.models[0].model_id})])
        )
        _, lines = recorded(planned)
        without = restore_plan(body["snapshot"], planned.summary(), Catalog(models=[hosted]))
        begun = next(number for number, line in enumerate(lines, 1) if b'"evaluations"' in line)
        with pytest.raises(BackendError, match="no longer declared"):
            recorded(without, lines[:begun])
        with pytest.raises(BackendError, match="no longer declared"):
            replay(without, Ledger(lines), 1)


def test_a_model_that_shares_no_keys_pays_for_a_fixed_opening_out_of_its_passes(tmp_path):
    save_model("hybrid", tmp_path)
    system = {"role": "system", "content": "Be brief. " * 22}
    settings = {"budget": {"passes": 8}, "players": "sentences", "roles": ["user"]}
    body = chat(system, prose(6), ANSWER, backend={"kind": "transformers"}, **settings)
    planned, ledger = plan(body, Catalog(models=[TransformersModel(model_id=str(tmp_path))])), Ledger()
    result = run(planned, ledger)
    prompts = planned.subject.game.renderer.render(unpack(list(ledger.payoffs), len(result.values)))
    lengths = [sum(len(one.content) for one in prompt.messages) for prompt in prompts]
    assert 5 < sum(lengths) / max(lengths) <= 8


def test_a_model_that_only_generates_stays_within_its_passes():
    planned, ledger = plan(chat(prose(150), ANSWER)), Ledger()
    result = run(planned, ledger)
    assert (result.estimator, result.audit.guide.kind) == ("guided", "words")
    prompts = planned.subject.game.renderer.render(unpack(list(ledger.payoffs), len(result.values)))
    lengths = [len(prompt.messages[0].content) for prompt in prompts]
    assert UNGUIDED_PASSES / 2 < sum(lengths) / max(lengths) <= UNGUIDED_PASSES
    assert result.evaluations <= planned.evaluations < len(result.values)
