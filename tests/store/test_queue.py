"""Claims, fencing, recovery and order, on SQLite and PostgreSQL."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

from apportion.backends import loading
from apportion_store import metrics
from apportion_store.archive.chain import read_chain
from apportion_store.core import open_store
from apportion_store.errors import Backlog, Fenced, SetupError
from apportion_store.jobs import Job, read_ledger
from apportion_store.queue.attempts import claim
from apportion_store.queue.ending import Outcome, cancel, finish_seized
from apportion_store.queue.line import front, someone_waits
from apportion_store.queue.recovery import recover
from apportion_store.queue.submission import submit
from apportion_store.settings import ServiceSettings
from apportion_store.tables import ledger_chunks, line, pauses, schema
from tests.backends.fake_server import completion, last_message, serving
from tests.service.harness import mock_job, table_job
from tests.store.steps import accept, admin, reread, submission, work

LINE = b'{"type":"usage","counts":{"calls":1}}\n'


def lapse(store):
    with store.database.write() as connection:
        connection.execute(line.update().where(line.c.lease_until.is_not(None)).values(lease_until=0))
    recover(store)


def lose_worker(store):
    lapse(store)
    lapse(store)


def test_the_migrations_make_the_schema_and_refuse_a_later_one(store):
    with store.database.exclusive() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema) == []
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'later'")
    with pytest.raises(SetupError, match="upgrade Apportion"):
        open_store(store.settings)


def test_a_host_without_the_signing_key_refuses_to_start(store):
    (store.settings.data_dir / "signing.key").unlink()
    with pytest.raises(SetupError, match="copy the file"):
        open_store(store.settings)


def test_of_many_workers_one_gets_the_job(store):
    job = accept(store, admin(store))
    with ThreadPoolExecutor(6) as pool:
        assert sum(attempt is not None for attempt in pool.map(claim, [store] * 12, [job.number] * 12)) == 1


def test_an_attempt_that_lost_its_lease_can_write_nothing(store):
    job = accept(store, admin(store))
    first = claim(store, job.number)
    first.commit([LINE], 0)
    for _ in range(2):
        lapse(store)
        first.renew()
    lose_worker(store)
    second = claim(store, job.number)
    writes = [first.renew, first.check, first.release, lambda: first.commit([b"late\n"], 5)]
    for write in (*writes, lambda: finish_seized(first, Outcome("canceled"))):
        with pytest.raises(Fenced):
            write()
    assert second.load_ledger() == [LINE]
    assert (reread(store, job).status, reread(store, job).evaluated) == ("running", 0)


def test_only_three_crashes_in_a_row_without_progress_fail_a_job(store):
    job = accept(store, admin(store))
    for progress in (0, 0, 1, 0, 0, 2, 0, 0, 0):
        attempt = claim(store, job.number)
        attempt.load_ledger()
        attempt.commit([LINE], progress or attempt.job.evaluated)
        lose_worker(store)
    assert reread(store, job).error_code == "worker_crashed"


def test_a_ledger_of_many_chunks_comes_back_in_order(store):
    attempt = claim(store, accept(store, admin(store)).number)
    chunks = [b"%d\n" % index for index in range(64)]
    for chunk in chunks:
        attempt.commit([chunk], 0)
    assert list(read_ledger(store, attempt.job)) == chunks


def test_racing_cancels_and_workers_end_each_job_once(store):
    caller = admin(store)
    jobs = [accept(store, caller) for _ in range(12)]

    def run(job):
        if attempt := claim(store, job.number):
            with suppress(Fenced):
                finish_seized(attempt, Outcome("failed", error_code="backend_error"))

    with ThreadPoolExecutor(6) as pool:
        runs = [
            (pool.submit(run, job), pool.submit(cancel, store, job), pool.submit(cancel, store, job))
            for job in jobs
        ]
    for job, (ran, first, second) in zip(jobs, runs, strict=True):
        assert ran.result() is None
        assert first.result() == second.result() == reread(store, job)
    assert sorted(reread(store, job).manifest_position for job in jobs) == list(range(1, 13))
    assert sum(map(len, read_chain(store, "default"))) == 12
    [finished] = [family for family in metrics.collect(store) if family.name == "apportion_jobs"]
    assert sum(sample.value for sample in finished.samples) == 12


def test_the_limit_and_idempotency_hold_under_concurrent_submissions(store):
    store.settings.max_unfinished_jobs = 5
    caller = admin(store)
    batches = [[submission(store, caller, idempotency_key=str(index % 8))] for index in range(24)]
    with ThreadPoolExecutor(6) as pool:
        outcomes = [outcome for [outcome] in pool.map(submit, [store] * 24, batches)]
    assert Counter(map(type, outcomes)) == {Job: 15, Backlog: 9}
    assert len({outcome.id for outcome in outcomes if isinstance(outcome, Job)}) == 5


def test_one_key_twice_in_one_commit_makes_one_job(store):
    first, second = submit(store, [submission(store, admin(store), idempotency_key="k")] * 2)
    assert first == second


def test_a_busy_servers_jobs_wait_and_leave_the_worker_to_other_models(store):
    replies = {"left": 0, "wait": "60"}

    def respond(body):
        replies["left"] -= 1
        busy = 429, {"error": {"message": "slow down"}}, {"Retry-After": replies["wait"]}
        return completion(last_message(body)) if replies["left"] >= 0 else busy

    def after_the_wait(job, calls):
        replies["left"] = calls
        with store.database.write() as connection:
            connection.execute(pauses.update().values(until=0))
        loading._loaded.clear()
        return work(store, job)

    with serving(respond) as server:
        model = {
            "kind": "api",
            "model_id": "busy",
            "base_url": server.url,
            "concurrency": 1,
            "max_attempts": 3,
        }
        store = open_store(ServiceSettings(**store.settings.model_dump(exclude={"models"}), models=[model]))
        body = mock_job("a b c d", {"value_fn": "tfidf_cosine"})
        body["config"]["backend"] = {"kind": "api", "model_id": "busy"}
        first, second = (accept(store, admin(store, tenant), body) for tenant in "ab")
        assert work(store, first).status == "queued"
        assert front(store.database, first.queue, 4) == {}
        assert claim(store, first.number) is claim(store, second.number) is None
        assert not someone_waits(store.database, [first.queue], "c")
        assert work(store, accept(store, admin(store))).status == "succeeded"

        assert [after_the_wait(first, 0).status for _ in range(3)] == ["queued", "queued", "failed"]
        assert "slow down" in reread(store, first).read_error()
        statuses = [after_the_wait(second, 5).status for _ in range(4)]
        assert statuses == ["queued"] * 3 + ["succeeded"]
    store.database.engine.dispose()


def test_no_tenant_waits_for_more_than_two_jobs_of_each_other_tenant(store):
    rng = random.Random(0)
    bodies = {name: submission(store, admin(store, name)) for name in "abc"}
    waiting = {name: [] for name in bodies}
    waiting["a"] = submit(store, [bodies["a"]] * 40)
    passed_by = {name: Counter() for name in bodies}
    for _ in range(80):
        if name := rng.choice(["b", "c", "b", None]):
            waiting[name] += submit(store, [bodies[name]] * rng.choice([1, 1, 2]))
        [number] = front(store.database, "table:table", 1).values()
        [served] = [name for name, jobs in waiting.items() if jobs and jobs[0].number == number]
        cancel(store, waiting[served].pop(0))
        passed_by[served].clear()
        for name in waiting.keys() - {served}:
            passed_by[name][served] += bool(waiting[name])
            assert passed_by[name][served] <= 2


def test_an_empty_archive_path_keeps_no_ledger(store):
    caller = admin(store)
    assert (
        work(store, accept(store, caller, mock_job(explanation={"archive": {"path": ""}}))).status
        == "succeeded"
    )
    with store.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(ledger_chunks)) == 0
    assert list(read_ledger(store, work(store, accept(store, caller, table_job()))))
