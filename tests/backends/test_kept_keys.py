"""Keys that outlive a job: what they save, whom they serve, and when they go."""

import time
import weakref

import numpy as np
import pytest
import torch

from apportion.backends.declarations import TransformersModel
from apportion.backends.local import shelf
from apportion.backends.local.model import LocalModel
from apportion.backends.marks import mark
from apportion.backends.reuse import on_behalf_of, openings_recur
from apportion.catalog import Catalog
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.games.toolbox.subsets import all_coalitions
from apportion.plan import make_plan
from apportion.prompts.conversation import Conversation, Message
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from tests.backends.test_guide import logprobs
from tests.backends.test_local_model import CRAMPED, check_scores, ids
from tests.backends.tiny_models import save_model

RULES = ["Be kind to all who write. ", "Never promise a date of delivery. ", "Keep it short. "]
TOKEN_BYTES = 2 * 2 * 2 * 8 * 4


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gemma2")
    return save_model("gemma2", folder), TransformersModel(model_id=str(folder))


def asking(question, rules=RULES):
    return Conversation((Message("system", "".join(rules)), Message("user", question)))


def member(question):
    return [asking(question, np.compress(row, RULES)) for row in all_coalitions(3)]


def cost(model, stream, tenant="ada"):
    before = model.usage()["computed_tokens"]
    with on_behalf_of(tenant), openings_recur():
        results = logprobs(stream())
    return results.tolist(), model.usage()["computed_tokens"] - before


def score(model, prompts, tenant="ada"):
    return cost(model, lambda: model.score(prompts, ["Yes."]), tenant)


@pytest.mark.parametrize("tuning", [CRAMPED, None])
def test_a_later_member_computes_only_what_follows_its_openings_and_gets_the_same_digits(saved, tuning):
    model, prompts = LocalModel(saved[1], tuning), member("Is it red?")
    cold, cold_tokens = score(LocalModel(saved[1], tuning), prompts)
    score(model, member("Why?"))
    warm, warm_tokens = score(model, prompts)
    assert warm == cold
    assert warm_tokens == 8 * (len("Is it red?_\n_assistant\nYes")) < cold_tokens / 2


@pytest.mark.parametrize("room", [0, 100, 250, 10_000])
def test_scores_are_right_however_many_openings_fit(saved, room):
    model = LocalModel(saved[1], CRAMPED._replace(opening_bytes=room * TOKEN_BYTES))
    with openings_recur():
        for prompts in member("Why?") + member("How?")[5:], [asking("So?"), asking("So what?")]:
            check_scores(model, saved[0], prompts, ["Yes.", "No"])


def test_old_openings_make_way(saved):
    model, first = LocalModel(saved[1], CRAMPED._replace(opening_bytes=200 * TOKEN_BYTES)), [asking("Why?")]
    _, cold = score(model, first)
    score(model, [asking("Why?", RULES[::-1])])
    assert score(model, first)[1] < cold / 3
    for start in "ab":
        score(model, [asking("Why?", [start, *RULES])])
    assert score(model, first)[1] > cold - 16


def test_a_guide_freezes_from_the_kept_opening(saved):
    def freeze(model, question):
        marked = asking(question, [mark(*one) for one in enumerate(RULES)])
        return cost(model, lambda: model.guide(marked, ["Yes."]).score(all_coalitions(3)))

    model = LocalModel(saved[1], CRAMPED)
    freeze(model, "Why?")
    (warm, warm_tokens), (cold, cold_tokens) = (
        freeze(model, "So?"),
        freeze(LocalModel(saved[1], CRAMPED), "So?"),
    )
    assert warm == cold
    assert cold_tokens - warm_tokens > len("".join(RULES))


def test_nothing_that_one_tenant_sent_saves_another_a_token(saved):
    model, prompts = LocalModel(saved[1], CRAMPED), [asking("Why?")]
    _, cold = score(model, prompts)
    assert cold > len(ids(prompts[0]))
    with on_behalf_of("ada"):
        guide = model.guide(asking(mark(0, "Why?")), ["Yes."])
        list(guide.score(all_coalitions(1)))
    assert score(model, prompts, "bob")[1] == cold
    assert score(model, prompts, "ada")[1] < cold / 3


def test_jobs_that_share_an_opening_record_what_they_computed_and_keep_their_values(saved):
    def job(question, share):
        turns = [("system", "".join(RULES)), ("user", question), ("assistant", "Yes.")]
        request = {
            "snapshot": {"messages": [{"role": role, "content": text} for role, text in turns]},
            "config": {"explanation": {"players": "sentences", "estimator": "exact", "share_opening": share}},
        }
        ledger = Ledger()
        result = run(make_plan(parse(Request, request), Catalog(models=[saved[1].model_dump()])), ledger)
        return result.values, ledger.usage

    job("Why?", True)
    (shared, little), (alone, much) = job("How?", True), job("How?", False)
    assert shared == pytest.approx(alone, abs=1e-5)
    assert little["prompt_tokens"] == much["prompt_tokens"]
    assert little["computed_tokens"] < much["computed_tokens"] - 2 * len("".join(RULES))


def test_an_idle_worker_lets_go_of_keys(monkeypatch):
    monkeypatch.setattr(shelf, "KEPT_SECONDS", 0.05)
    kept = shelf.Shelf(1)
    for _ in range(2):
        keys = torch.zeros(1)
        kept.put("opening", keys)
        held, deadline = weakref.ref(keys), time.monotonic() + 10
        del keys
        while held() is not None:
            assert time.monotonic() < deadline
            time.sleep(0.01)
