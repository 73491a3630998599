"""A job that a helper plays too comes out as if one worker had played it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import select

from apportion.backends import loading
from apportion.backends.declarations import ApiModel, PredictionModel, TransformersModel
from apportion.backends.mock import Mock
from apportion.errors import BackendError
from apportion.games.ledger import Ledger, unpack
from apportion.subjects.conversation_evaluator import ConversationEvaluator
from apportion_store.archive.verification import verify_job
from apportion_store.errors import Fenced
from apportion_store.jobs import read_ledger, read_part, split_lines
from apportion_store.queue import shares
from apportion_store.queue.attempts import claim
from apportion_store.queue.ending import cancel
from apportion_store.tables import pieces
from apportion_worker import helper, pace, shared_game
from apportion_worker.shift import Shift
from tests.backends.fake_server import completion, last_message, serving
from tests.backends.test_prediction import ORDER, USUAL, endpoint, minutes, rows
from tests.service.harness import mock_job
from tests.store.steps import accept, admin, reread, work

TEXT = "Kettles ship today. Returns take a month. Mugs are fragile. Ask the desk. Doors shut at six."
on_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(shared_game, "WORTH_SHARING_SECONDS", 0)
    monkeypatch.setattr(pace, "_LEAST_SECONDS", 1e-9)
    monkeypatch.setattr(helper, "_LINGER_SECONDS", 0.001)


class Crew:
    """At each invitation, a helper with models of its own plays all but the owner's first piece."""

    invited = False

    def __init__(self, attempt, after_helping=lambda: None):
        self.attempt, self.after_helping, self.batches, self.helped = attempt, after_helping, [], 0

    def hands(self):
        return 2

    def invite(self):
        store, job = self.attempt.store, self.attempt.job
        self.batches.append(shares.read_batch(store, job, shares.find_share(store, job.number)))
        self.helped += help_with(store, job)
        self.after_helping()


def help_with(store, job):
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as thread:
        patch.setattr(loading, "_loaded", {})
        patch.setattr(loading, "_shared", {})
        thread.submit((one := helper.Helper(store, job)).work).result()
    return one.evaluations


def run_shared(store, job, stop=None, **options):
    crew = Crew(claim(store, job.number), **options)
    Shift(crew.attempt, [], stop or threading.Event(), lambda: False, crew).work()
    return crew


def outcome(store, job):
    job = reread(store, job)
    assert job.status == "succeeded", job.read_error()
    assert verify_job(store, job).verified
    return json.loads(read_part(store, job, "result")), Ledger(split_lines(read_ledger(store, job))).usage


def shared_and_alone(store, body):
    caller = admin(store)
    crew = run_shared(store, job := accept(store, caller, body))
    shared = outcome(store, job)
    assert crew.helped
    return crew, shared, outcome(store, work(store, accept(store, caller, body)))


def declaring(store, model):
    return replace(store, settings=store.settings.model_copy(update={"models": [model]}))


def test_rounds_curves_and_a_zoom_are_shared_in_the_order_of_the_prefix_tree(store):
    explanation = {"players": "sentences", "zoom": 2, "curves": True}
    crew, shared, alone = shared_and_alone(store, mock_job(TEXT, explanation))
    assert shared == alone
    assert {batch.game for batch in crew.batches} == {"", "zoom"}
    leaves = unpack(crew.batches[0].keys, 5).tolist()
    assert leaves == sorted(leaves, reverse=True)


@on_sqlite
@pytest.mark.parametrize(
    "value", [{"value_fn": "tfidf_cosine"}, {"value_fn": "judge", "value_options": {"question": "Mugs?"}}]
)
def test_a_server_is_asked_for_each_coalition_once_and_every_call_is_counted(store, value):
    def respond(body):
        asked = last_message(body)
        return completion(
            ("Yes" if "Mugs are" in asked else "No") if asked.startswith("Reply") else asked + "."
        )

    with serving(respond) as server:
        store = declaring(store, ApiModel(model_id="m", base_url=server.url, concurrency=2))
        body = mock_job(TEXT, {"players": "sentences", **value})
        body["config"]["backend"] = {"kind": "api", "model_id": "m"}
        _, (shared, usage), (alone, usage_alone) = shared_and_alone(store, body)
    assert shared == alone
    assert usage["calls"] == usage_alone["calls"]
    assert sum(one["calls"] + one["judge_calls"] for one in (usage, usage_alone)) == len(server.bodies)


@on_sqlite
def test_rows_for_a_prediction_endpoint_are_shared(store):
    with endpoint(minutes) as server:
        store = declaring(
            store, PredictionModel(model_id="eta", base_url=server.url, batch_rows=4, concurrency=1)
        )
        _, (shared, _), (alone, _) = shared_and_alone(store, rows(ORDER, USUAL, USUAL))
    assert shared["values"] == alone["values"] == pytest.approx([7, 4, 2, -1, 0])


@on_sqlite
def test_a_model_that_leaves_out_coalitions_fails_the_job_and_is_not_asked_for_ever(store, monkeypatch):
    answers = iter([[]] * 9)
    monkeypatch.setattr(ConversationEvaluator, "play", lambda *_: next(answers))
    run_shared(store, job := accept(store, admin(store), mock_job(TEXT, {"players": "sentences"})))
    assert reread(store, job).error_code == "backend_error"


@on_sqlite
def test_a_guide_is_shared_with_keys_that_the_helper_freezes(store, tmp_path):
    from tests.backends.tiny_models import save_model

    save_model("llama", tmp_path / "tiny")
    store = declaring(store, TransformersModel(model_id=str(tmp_path / "tiny")))
    body = mock_job(f"{TEXT} Call us. Pay now.", {"players": "sentences", "budget": {"passes": 12}})
    body["snapshot"]["messages"].append({"role": "assistant", "content": "A month."})
    body["config"]["backend"] = {"kind": "transformers", "model_id": str(tmp_path / "tiny")}
    crew, (shared, _), (alone, _) = shared_and_alone(store, body)
    assert (crew.batches[0].game, shared["audit"]["guide"]["kind"]) == ("guide", "frozen_keys")
    assert np.allclose(shared["values"], alone["values"], atol=1e-3)


def test_what_was_delivered_outlives_a_hand_back_sealed_and_goes_with_the_job(store):
    job, stop = accept(store, admin(store), mock_job(TEXT, {"players": "sentences"})), threading.Event()
    first = run_shared(store, job, stop, after_helping=stop.set)
    with store.database.read() as connection:
        sealed = connection.scalars(select(pieces.c.lines)).all()
    assert sealed
    assert all(b"payoffs" not in one and b"payoffs" in job.secret.decrypt(one) for one in sealed)
    assert reread(store, job).evaluated + first.helped == 32
    with pytest.raises(Fenced):
        shares.collect(first.attempt)
    assert run_shared(store, job).batches == []
    assert outcome(store, job)[0]["evaluations"] == 32
    assert shares.find_share(store, job.number) is None


@on_sqlite
def test_a_helper_with_another_revision_gives_nothing_nor_one_whose_job_has_ended(store, monkeypatch):
    job = accept(store, admin(store), mock_job(TEXT, {"players": "sentences"}))
    stop = threading.Event()
    stop.set()
    Shift(claim(store, job.number), [], stop, lambda: False).work()
    attempt = claim(store, job.number)
    share = shares.post(attempt, shares.Batch(game="", keys=[b"\1", b"\2"]), hands=2)
    monkeypatch.setattr(Mock, "describe", lambda _: {"revision": "2"})
    with pytest.raises(BackendError, match="revision"):
        help_with(store, job)
    assert shares.find_share(store, job.number).taken == 0

    piece = shares.take(store, share, lambda left: 1, helping=True)
    cancel(store, job)
    shares.deliver(store, job, share, piece, b"late")
    assert shares.held(store, share) == []
    assert not shares.take(store, share, lambda left: 1, helping=True)
