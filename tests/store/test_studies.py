"""A study's steps, taken directly on a store: each can be cut short, or taken twice at once."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from sqlalchemy import event, func, select

from apportion.backends import mock
from apportion.errors import RequestError
from apportion_app import studying
from apportion_store import metrics
from apportion_store.archive.erasure import erase_expired, erase_job, erase_matching, erase_study, set_hold
from apportion_store.archive.search import Filter, search
from apportion_store.errors import Backlog, Damaged, Erased, Fenced, OnHold, Unavailable
from apportion_store.queue.attempts import claim
from apportion_store.queue.ending import cancel
from apportion_store.queue.line import someone_waits
from apportion_store.queue.recovery import recover
from apportion_store.secret import ERASED_SECRET
from apportion_store.settings import TenantTerms
from apportion_store.studies import acceptance, checks, findings, tending
from apportion_store.studies.ending import stop_study
from apportion_store.studies.findings import Results, disclose_summary
from apportion_store.studies.records import every_job, newest_studies, selection, tally
from apportion_store.studies.tending import tend_studies
from apportion_store.tables import contents, deliveries, job_secrets, jobs, line, studies, tags
from apportion_store.tables import findings as findings_table
from apportion_store.tenants import get_tenant
from tests.service.harness import mock_job, mock_study
from tests.store.steps import QUEUE, accept, accept_study, admin, again, drain, next_job, run_out, work

on_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


class Crash(BaseException):
    pass


def count(store, table):
    with store.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def members(store, study, checks=False):
    return list(every_job(store, selection(study, checks, None)))


def with_settings(store, **changes):
    return type(store)(store.settings.model_copy(update=changes), store.database, store.signer)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(acceptance, "_JOBS_A_COMMIT", 2)


def assert_nothing_stays(store):
    assert [count(store, table) for table in (studies, jobs, contents, line, tags)] == [0] * 5
    with store.database.read() as connection:
        assert set(connection.scalars(select(job_secrets.c.secret))) == {ERASED_SECRET}
        assert get_tenant(connection, "default").unfinished == 0


def test_a_study_that_is_refused_at_its_last_line_leaves_nothing(store):
    body = mock_study(5, metadata={"week": 1})
    body["snapshots"].append({"messages": []})
    with pytest.raises(RequestError, match=r"snapshots\.5"):
        accept_study(store, admin(store), body)
    tend_studies(store)
    assert_nothing_stays(store)


@on_sqlite
def test_a_study_far_past_the_cap_is_refused_before_it_is_planned_to_its_end(store):
    body = mock_study(6)
    body["snapshots"].append({"messages": []})
    with pytest.raises(RequestError, match=r"at least .* whole daily cap"):
        accept_study(
            with_settings(store, tenants={"default": TenantTerms(daily_tokens=9)}), admin(store), body
        )
    tend_studies(store)
    assert_nothing_stays(store)


@on_sqlite
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it stands for a full disk")
def test_a_full_disk_refuses_a_study_as_an_outage(store, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Path("/dev/full").open("wb"))  # noqa: SIM115
    with pytest.raises(Unavailable, match="no room"):
        accept_study(store, admin(store), mock_study(2))


@on_sqlite
def test_a_long_survey_is_not_taken_for_a_crash(store, monkeypatch):
    design_study = studying.design_study

    def slowly(*arguments):
        tend_studies(store)
        return design_study(*arguments)

    monkeypatch.setattr(tending, "ABANDONED_AFTER_SECONDS", -1)
    monkeypatch.setattr(studying, "design_study", slowly)
    assert accept_study(store, admin(store), mock_study(3)).kept == 3


@on_sqlite
def test_a_retry_gets_the_study_whose_overlapping_post_filled_the_cap(store, monkeypatch):
    caller, body, begin = admin(store), mock_study(6), acceptance._begin
    first = []

    def overtaken(*arguments):
        monkeypatch.setattr(acceptance, "_begin", begin)
        first.append(accept_study(store, caller, body, "key"))
        return begin(*arguments)

    monkeypatch.setattr(acceptance, "_begin", overtaken)
    capped = with_settings(store, tenants={"default": TenantTerms(daily_tokens=0)})
    assert accept_study(capped, caller, body, "key") == first[0]


def test_nobody_meets_a_staged_study_and_after_a_crash_it_is_removed(store, monkeypatch):
    def crash(*_, **__):
        monkeypatch.setattr(acceptance, "update_study", crash)
        raise Crash

    update_study, caller = acceptance.update_study, admin(store)
    monkeypatch.setattr(acceptance, "_publish", crash)
    with pytest.raises(Crash):
        accept_study(store, caller, mock_study(5, metadata={"week": 1}, deadline_seconds=1e-6))
    monkeypatch.setattr(acceptance, "update_study", update_study)
    tend_studies(store)
    erase_expired(with_settings(store, retention_days=1e-12))

    assert count(store, jobs) == 5
    assert next_job(store) is claim(store, 2) is None
    assert (
        newest_studies(store, "default", None, 9)
        == search(store, "default", Filter(metadata={"week": 1})).jobs
        == []
    )
    assert not any(sample.value for metric in metrics.collect(store) for sample in metric.samples)
    monkeypatch.setattr(tending, "ABANDONED_AFTER_SECONDS", -1)
    tend_studies(store)
    assert_nothing_stays(store)


def test_overlapping_posts_make_one_study_for_a_key_and_never_pass_the_limit(store):
    caller, body = admin(store), mock_study(4)
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(lambda _: accept_study(store, caller, body, "key").id, range(3)))) == 1
        posts = [
            pool.submit(accept_study, with_settings(store, max_unfinished_jobs=11), caller, body)
            for _ in range(3)
        ]
    assert sorted(type(post.exception()).__name__ for post in posts) == [Backlog.__name__] * 2 + ["NoneType"]
    with pytest.raises(RequestError, match="another body"):
        accept_study(store, caller, mock_study(3), "key")
    tend_studies(store)
    assert count(store, jobs) == count(store, line) == 8


def test_a_study_has_one_place_in_line_and_runs_one_system_prompt_after_another(store):
    caller, body = admin(store), mock_study(12)
    for snapshot in body["snapshots"][1::2]:
        snapshot["messages"][0]["content"] = "Answer in French."
    study, order = accept_study(store, caller, body), []

    def start():
        order.append(claim(store, next_job(store).number).job)
        return order[-1]

    start()
    assert not someone_waits(store.database, [QUEUE], caller.tenant, study.id)
    assert someone_waits(store.database, [QUEUE], "other")
    for poster in (caller, admin(store, "other")):
        single = accept(store, poster, mock_job())
        assert someone_waits(store.database, [QUEUE], caller.tenant, study.id)
        assert single.id in (start().id, start().id)
    backlog = admin(store, "busy")
    for _ in range(8):
        accept(store, backlog, mock_job())
    assert [start().tenant for _ in range(4)].count("busy") == 2
    # Its place in line does not go with the job that had it.
    cancel(store, members(store, study)[10])
    tend_studies(store)
    assert study.id in (start().study_id, start().study_id)
    while next_job(store):
        start()
    assert [job.study_index for job in order if job.study_id] == [0, 2, 4, 6, 8, 1, 3, 5, 7, 9, 11]


def test_crashes_and_rivals_while_the_cut_is_checked_double_nothing(store, monkeypatch):
    monkeypatch.setattr(mock, "_answer", lambda prompt, _: prompt.messages[-1].content)
    caller = admin(store)
    study = accept_study(store, caller, mock_study(8))
    with store.database.write() as connection:
        connection.execute(studies.update().values(webhook="shop"))
    commit, steps = checks.update_study, iter(range(999))

    def crash_at_every_third_commit(*arguments, **columns):
        if next(steps) % 3 == 0:
            raise Crash
        return commit(*arguments, **columns)

    def tend(_):
        with suppress(Crash):
            tend_studies(store)

    monkeypatch.setattr(checks, "update_study", crash_at_every_third_commit)
    with ThreadPoolExecutor() as pool:
        while not (study := again(store, study)).finished:
            drain(store)
            list(pool.map(tend, range(2)))

    made = [(job.study_round, job.study_index) for job in members(store, study, checks=True)]
    assert len(set(made)) == len(made)
    summary = disclose_summary(store, caller, study)
    assert (study.status, summary.cut.status, summary.cut.conversations) == ("succeeded", "passed", 8)
    with store.database.read() as connection:
        [event] = map(json.loads, connection.scalars(select(deliveries.c.body)))
        assert get_tenant(connection, "default").unfinished == 0
    assert (event["type"], event["data"]["id"]) == ("study.succeeded", study.id)


def test_a_cancel_stops_every_job_at_once_and_each_then_gets_its_manifest(store):
    study = accept_study(store, admin(store), mock_study(5))
    work(store, next_job(store))
    running = claim(store, next_job(store).number)
    stop_study(store, study)
    assert next_job(store) is None
    with pytest.raises(Fenced):
        running.check()
    assert not again(store, study).finished
    tend_studies(store)
    assert again(store, study).finished
    assert tally(store, study).members == {"succeeded": 1, "canceled": 4}
    assert all(job.manifest_position for job in members(store, study))


@on_sqlite
def test_a_deadline_fails_the_members_that_are_left_and_no_check_is_begun_after_it(store, monkeypatch):
    monkeypatch.setattr(mock, "_answer", lambda prompt, _: prompt.messages[-1].content)
    study = accept_study(store, caller := admin(store), mock_study(10, deadline_seconds=1000))
    for _ in range(8):
        work(store, next_job(store))
    monkeypatch.setattr(time, "time", lambda: study.deadline_at + 1)
    recover(store)
    tend_studies(store)
    assert [job.error_code for job in members(store, study)] == [None] * 8 + ["deadline_exceeded"] * 2
    summary = disclose_summary(store, caller, study := again(store, study))
    assert (study.status, summary.conversations, summary.cut.status) == ("succeeded", 8, "failed")
    assert members(store, study, checks=True) == []


@on_sqlite
def test_no_transaction_of_a_cancel_or_an_erasure_has_more_statements_in_a_larger_study(store):
    caller, statements, longest = admin(store), [0], []
    small, large = (accept_study(store, caller, mock_study(size)) for size in (2, 7))

    @event.listens_for(store.database.engine, "before_cursor_execute")
    def note(connection, cursor, statement, *_):
        if statement == "BEGIN IMMEDIATE":
            statements.append(0)
        statements[-1] += statement.startswith(("INSERT", "UPDATE", "DELETE"))

    for study in (small, large):
        stop_study(store, study)
        tend_studies(store)
        erase_study(store, caller, study)
        longest.append(max(statements))
    assert longest[0] == longest[1]
    assert again(store, large).erased_at


@on_sqlite
def test_studies_that_wait_for_their_turn_cost_one_query_in_all(store):
    caller, statements = admin(store), []
    for _ in range(3):
        accept_study(store, caller, mock_study(2))
    event.listen(store.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    tend_studies(store)
    assert len(statements) == 1


def test_an_erased_member_leaves_the_summary_and_its_stored_copy_cannot_be_read(store, monkeypatch):
    caller = admin(store)
    study = run_out(store, accept_study(store, caller, mock_study(4, metadata={"week": 1})))
    first, second, third, held = members(store, study)
    assert first.id in disclose_summary(store, caller, study).model_dump_json()
    with store.database.read() as connection:
        copy = connection.scalar(select(findings_table.c.summary))
    assert first.id.encode() in Results.so_far(store, study).joint_secret()[0].decrypt(copy)

    assert erase_matching(store, caller, {"customer": "c0"}).erased == [first.id]
    summary = disclose_summary(store, caller, study := again(store, study))
    assert summary.conversations == 3
    assert first.id not in summary.model_dump_json()
    for secret in (study.secret, Results.so_far(store, study).joint_secret()[0]):
        with pytest.raises(Damaged):
            secret.decrypt(copy)

    with monkeypatch.context() as patch:
        patch.setattr(findings, "stored_inquiry", lambda *_: erase_job(store, caller, second))
        with pytest.raises(Unavailable):
            disclose_summary(store, caller, study)

    set_hold(store, caller, held, True)
    with pytest.raises(OnHold):
        erase_study(store, caller, study)
    assert again(store, study).kept == 2
    report = erase_matching(store, caller, {"week": "1"})
    assert (report.erased, report.held, again(store, study).read_metadata()) == ([third.id], [held.id], {})
    set_hold(store, caller, held, False)
    erase_expired(with_settings(store, retention_days=1e-12))
    with pytest.raises(Erased):
        disclose_summary(store, caller, again(store, study))
    assert again(store, study).secret_bytes == ERASED_SECRET
    assert count(store, findings_table) == 0
