"""Estimates, tenants' lists of models and daily caps, against a server that keeps its own bill."""

import asyncio
import json
import time

import httpx
import pytest
from pydantic import ValidationError

from apportion import RequestError
from apportion_app.api import create_app
from apportion_app.bodies import ReanalysisRequest
from apportion_app.routes.reanalyses import plan_reanalysis
from apportion_app.service import Service
from apportion_app.spool import spool_in
from apportion_app.studying import plan_study
from apportion_app.views import view
from apportion_store import caps
from apportion_store.archive.erasure import erase_job
from apportion_store.core import open_store
from apportion_store.errors import OverCap
from apportion_store.jobs import JOBS, Job
from apportion_store.keys import create_key
from apportion_store.measurements import refresh_rates
from apportion_store.queue import shares
from apportion_store.queue.attempts import Attempt, claim
from apportion_store.queue.ending import cancel
from apportion_store.queue.submission import submit
from apportion_store.settings import ServiceSettings
from apportion_store.studies.records import get_study
from apportion_store.studies.tending import tend_studies
from apportion_store.tables import jobs
from apportion_worker import helper
from apportion_worker.shift import Shift
from tests.backends.counting_server import PRICES, Till
from tests.backends.fake_server import serving
from tests.engine.builders import REAL
from tests.service.harness import mock_job, mock_study, table_job, wait_until
from tests.store.steps import accept, accept_study, admin, reread, submission, work

ENGLISH = "Returns take thirty days. Shipping is free. Gift cards never expire. We close on Sundays."
CHINESE = "退货期限是签收后三十天。所有订单都免收运费。礼品卡长期有效。我们每逢星期日休息。"
QUICK = {"value_fn": "tfidf_cosine", "players": "sentences", "noise_repeats": 0}


def job(text=ENGLISH, **explanation):
    turns = {"user": text, "assistant": "Returns take thirty days."}
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    return {"snapshot": {"messages": messages}, "config": {"explanation": QUICK | explanation}}


def by_quarters(text):
    return len(text.encode()) // 4


@pytest.fixture
def till():
    till = Till(by_quarters)
    with serving(till) as till.server:
        yield till


@pytest.fixture
def shop(till, tmp_path):
    """Makes a store with the priced server, and these terms for its tenant."""

    def make(store=None, model=None, **terms):
        model = {
            "kind": "api",
            "model_id": "m",
            "base_url": till.server.url,
            "prices": PRICES,
            **(model or {}),
        }
        dear = model | {"model_id": "dear", "prices": {"input": 20, "output": 80, "cached_input": 5}}
        place = (
            store.settings.model_dump(include={"data_dir", "database_url"})
            if store
            else {"data_dir": tmp_path}
        )
        declared = {"models": [model, dear], "tenants": {"default": terms}, "redis_url": "unix:///none"}
        return open_store(ServiceSettings(**place, **declared))

    return make


def account(store):
    with store.database.read() as connection:
        return caps.account_of(connection, "default")


def plan_of(store, body):
    refresh_rates(store)
    return submission(store, admin(store), body).plan


def test_usage_corrects_the_price_of_chinese_and_gives_the_seconds(shop, till):
    store, till.cached_share = shop(), 0.5
    till.count = lambda text: by_quarters(text) + 2 * sum(not one.isascii() for one in text)
    longer = job(CHINESE.replace("。", "，请您务必留意这一点。"))
    first = plan_of(store, longer)
    assert first.estimated_seconds is None
    for body in (job(), job(CHINESE)):
        work(store, accept(store, admin(store), body))
    later, till.price = plan_of(store, longer), 0
    done = work(store, accept(store, admin(store), longer))
    assert later.estimated_price == pytest.approx(till.price, rel=0.15) != first.estimated_price
    assert done.expected_seconds == pytest.approx(later.estimated_seconds, rel=0.01)
    assert plan_of(store, table_job()).estimated_price is None


def test_a_declared_tokenizer_counts_the_first_plan(shop):
    guessed, counted = (
        plan_of(shop(model={"tokenizer": one}), job(CHINESE * 3, players="messages"))
        for one in (None, REAL["model_id"])
    )
    assert counted.estimated_price > 1.4 * guessed.estimated_price
    assert (counted.players, counted.estimated_tokens) == (guessed.players, guessed.estimated_tokens)


def test_reasoning_and_a_judge_are_counted(shop, till):
    store, till.thinking, till.answer = shop(model={"reasoning": True}, daily_price=10), 900, "Yes, they do."
    plain = plan_of(store, job(noise_repeats=3))
    assert plain.estimated_tokens.generated == (16 + 3) * (64 + 4096)
    judged = job(value_fn="judge", value_options={"question": "Is it polite?", "judge": "dear"})
    assert plan_of(store, judged).estimated_tokens.generated == 16 * (64 + 4096) + 16 * (16 + 4096)
    work(store, accept(store, admin(store), judged))
    by_judge = Till(till.count, till.answer, till.thinking)
    for body in till.server.bodies[16:]:
        by_judge(body)
    bill = till.price + 9 * by_judge.price
    assert by_judge.price
    assert account(store).spent.price == pytest.approx(bill)
    assert plan_of(store, judged).estimated_price == pytest.approx(bill, rel=0.3)


def test_a_reanalysis_is_priced_by_what_it_adds(shop, till):
    store = shop(daily_tokens=10**6)
    caller = admin(store)
    parent = work(store, accept(store, caller, job(players="tokens", budget={"evaluations": 30})))
    same, more = (
        plan_reanalysis(store, parent, caller, ReanalysisRequest(explanation=change))
        for change in ({"estimand": "banzhaf"}, {"budget": {"evaluations": 50}})
    )
    before = till.price
    work(store, submit(store, [more])[0])
    assert same.plan.estimated_price == 0
    assert more.plan.estimated_price == pytest.approx(till.price - before, rel=0.3)
    assert account(store).spent.tokens == till.tokens


def test_concurrent_submissions_to_two_apis_cannot_overshoot(shop, store):
    each = submission(shop(store), admin(store), job()).forecast.spend.tokens
    apps = [create_app(), create_app()]
    for app in apps:
        app.state.service = Service(capped := shop(store, daily_tokens=int(5.5 * each), models=["m"]))
    headers = {"Authorization": f"Bearer {create_key(store, 'default', ['admin'])}"}
    study = {"snapshots": [job()["snapshot"]], "config": job()["config"]}

    async def call(app, path, body=None):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=headers) as client:
            return await client.request("POST" if body else "GET", f"http://api/v1/{path}", json=body)

    async def burst():
        posts = [("studies", study), *[("jobs", job())] * 7]
        return await asyncio.gather(*(call(app, *post) for post in posts for app in apps))

    replies = asyncio.run(burst())
    assert sorted(reply.status_code for reply in replies) == [202] * 5 + [429] * 11
    refused = next(reply for reply in replies if reply.status_code == 429)
    assert refused.json()["code"] == "daily_cap"
    assert "T00:00:00" in refused.json()["detail"]
    assert (time.time() + int(refused.headers["Retry-After"]) + 60) % 86_400 < 120
    shown = asyncio.run(call(apps[0], "caps")).json()
    assert (shown["price"], shown["tokens"]["held"]) == (None, pytest.approx(5 * each))
    too_large = asyncio.run(call(apps[0], "jobs", job(players="tokens")))
    assert (too_large.status_code, "whole daily cap" in too_large.text) == (422, True)
    offered = asyncio.run(call(apps[0], "models")).json()
    assert [(one["model_id"], one["prices"]) for one in offered] == [
        ("m", PRICES),
        ("mock", None),
        ("table", None),
    ]
    assert isinstance(accept(capped, admin(store), table_job()), Job), "it needs no token"
    assert isinstance(accept(capped, admin(store, "other"), job()), Job)


def test_a_tenant_has_only_the_models_on_its_list(shop):
    store = shop(models=["api:dear"])
    assert plan_of(store, job()).config.backend.model_id == "dear"
    judged = job(value_fn="judge", value_options={"question": "Is it polite?", "judge": "m"})
    for body in (judged, job() | {"config": {"backend": {"model_id": "m"}}}):
        with pytest.raises(RequestError, match=r"no declared .*dear"):
            plan_of(store, body)
    with pytest.raises(ValidationError, match="typo is not declared"):
        shop(models=["typo"])
    with pytest.raises(ValidationError, match="api:m has no `prices`"):
        shop(model={"prices": None}, daily_price=1)


@pytest.mark.parametrize("fate", ["failed", "canceled", "resumed"])
def test_real_usage_is_charged_whatever_becomes_of_the_job(shop, till, fate, monkeypatch):
    store = shop(model={"concurrency": 1}, daily_tokens=10**6)
    caller = admin(store)
    running = accept(store, caller, job())
    assert account(store).held.tokens > 0

    def fifth_call_is_the_last(body):
        if len(till.server.bodies) <= 5:
            return till(body)
        if fate == "canceled":
            wait_until(lambda: reread(store, running).evaluated == 5)
            cancel(store, running)
        return 400, {"error": {"message": "no more"}}

    if fate == "resumed":
        with monkeypatch.context() as patch:
            patch.setattr(Shift, "_should_make_way", lambda _: True)
            waiting = view(work(store, running), caller)
        assert (waiting["status"], waiting["seconds_left"] > 0) == ("queued", True)
    else:
        till.server.respond = fifth_call_is_the_last
    work(store, running)
    ended = wait_until(lambda: (now := reread(store, running)).finished and now)
    assert ended.status == fate.replace("resumed", "succeeded")
    erase_job(store, caller, ended)
    spent, held, _ = account(store)
    assert (spent.tokens, spent.price, held.tokens) == (till.tokens, pytest.approx(till.price), 0)
    assert till.tokens


def test_a_helper_charges_its_own_calls_though_the_owner_never_collects_them(shop, till, monkeypatch):
    monkeypatch.setattr(Shift, "_should_make_way", lambda _: True)
    monkeypatch.setattr(helper, "_LINGER_SECONDS", 0.5)
    store = shop(model={"concurrency": 1}, daily_tokens=10**6)
    begun = work(store, accept(store, admin(store), job()))
    by_owner = till.tokens
    shares.post(claim(store, begun.number), shares.Batch(game="", keys=[b"\x02", b"\x04"]), hands=2)
    helper.Helper(store, begun).work()
    cancel(store, begun)
    assert by_owner < account(store).spent.tokens == till.tokens


def test_an_estimate_that_is_too_low_stops_at_the_cap_until_the_next_day(shop, till, monkeypatch):
    store, till.count = (
        shop(model={"concurrency": 2}, daily_tokens=30_000),
        lambda text: 30 * by_quarters(text),
    )
    caller, body = admin(store), job(players="tokens")
    for ended in [work(store, one) for one in (accept(store, caller, body), accept(store, caller, body))]:
        assert (ended.status, ended.error_code) == ("failed", "cap_reached")
    assert ended.evaluated == 0
    assert 30_000 < account(store).spent.tokens == till.tokens < 1.3 * 30_000
    assert isinstance(accept(store, caller, body), OverCap)
    tomorrow = caps._today() + 1
    monkeypatch.setattr(caps, "_today", lambda: tomorrow)
    assert isinstance(accept(store, caller, body), Job)


def test_a_model_that_reports_no_usage_is_charged_its_estimate(shop, monkeypatch):
    store, stages, commit = shop(daily_tokens=10**6), [], Attempt.commit

    def noting(attempt, *lines, **progress):
        commit(attempt, *lines, **progress)
        stages.append(view(reread(store, attempt.job), caller)["stage"])

    monkeypatch.setattr(Attempt, "commit", noting)
    accepted = accept(store, caller := admin(store), mock_job(explanation={"curves": True}))
    held = account(store).held.tokens
    work(store, accepted)
    assert account(store).spent.tokens == pytest.approx(held)
    assert list(dict.fromkeys(stages)) == ["starting", "concluding", "curves"]


def test_a_study_is_priced_and_charged_with_its_checks(shop, till):
    store, till.answer = shop(daily_price=1), "Soon.   "
    work(store, accept(store, caller := admin(store), job()))
    body = mock_study(8, config={"explanation": QUICK})
    with spool_in(store.settings.data_dir) as spool:
        spool.append(json.dumps(body).encode())
        plan = plan_study(store, caller, spool)
    study = accept_study(store, caller, body)
    assert account(store).held.price == pytest.approx(plan.estimated_price, rel=0.01)
    assert plan.evaluations > plan.check_evaluations > 0 < plan.estimated_seconds
    while not get_study(store, "default", study.id).finished:
        with store.database.read() as connection:
            waiting = [Job._make(row) for row in connection.execute(JOBS.where(jobs.c.status == "queued"))]
        for one in waiting:
            work(store, one)
        tend_studies(store)
    assert get_study(store, "default", study.id).round > 1
    assert len(till.server.bodies) - 16 <= plan.model_calls
    assert (account(store).spent.price, account(store).held.price) == (pytest.approx(till.price), 0)
