"""Search, tampering and erasure, on SQLite and PostgreSQL."""

import random
import zlib

import pytest
from sqlalchemy import event, func, select

from apportion_store import tables
from apportion_store.archive.access import disclose, read_access_log
from apportion_store.archive.erasure import (
    erase_expired,
    erase_job,
    erase_matching,
    forecast,
    matching_jobs,
    set_hold,
)
from apportion_store.archive.families import inherited_holds
from apportion_store.archive.search import Filter, count, pages, previous_cursor, search
from apportion_store.archive.verification import verify_job
from apportion_store.errors import Erased, OnHold
from apportion_store.jobs import Job
from apportion_store.queue.ending import cancel
from apportion_store.secret import ERASED_SECRET
from apportion_store.tables import contents, job_secrets, ledger_chunks, records, tags
from tests.service.harness import mock_job, table_job
from tests.store.steps import accept, admin, reread, work


def test_any_filter_paged_gives_what_a_scan_gives(store):
    rng, caller, jobs = random.Random(0), admin(store), []
    accept(store, admin(store, "other"), table_job(metadata={"user": 1}))
    for _ in range(40):
        explanation = {"estimand": rng.choice(["shapley", "banzhaf"])}
        metadata = {"user": rng.randrange(3), "paid": rng.choice([True, False])}
        job = accept(
            store, caller, rng.choice([mock_job, table_job])(explanation=explanation, metadata=metadata)
        )
        jobs.insert(0, rng.choice([work, cancel, reread])(store, job))
    for job in rng.sample(jobs, 12):
        set_hold(store, caller, job, True) if rng.random() < 0.5 else erase_job(store, caller, job)
    jobs = [reread(store, job) for job in jobs]
    options = {
        "only": ["held", "erased"],
        "status": ["queued", "succeeded", "canceled"],
        "model": ["mock", "table:table"],
        "estimand": ["shapley", "banzhaf"],
        "estimator": ["exact", "exact", "loo"],
        "created_from": [job.created_at for job in jobs[20:]],
        "created_before": [job.created_at for job in jobs[:20]],
        "metadata": [{"user": 1}, {"user": 2, "paid": True}],
        "finished_only": [True],
    }
    holds = {
        "only": lambda job, value: job.on_hold if value == "held" else job.erased_at,
        "model": lambda job, value: job.model.endswith(value),
        "created_from": lambda job, value: job.created_at >= value,
        "created_before": lambda job, value: job.created_at < value,
        "metadata": lambda job, value: value.items() <= job.read_metadata().items(),
        "finished_only": lambda job, _: job.status != "queued",
    }
    for _ in range(120):
        wanted = {name: rng.choice(values) for name, values in options.items() if rng.random() < 0.3}
        expected = [
            job
            for job in jobs
            if all(
                holds[key](job, value) if key in holds else getattr(job, key) == value
                for key, value in wanted.items()
            )
        ]
        size, asked = rng.choice([2, 7]), (store, "default", Filter(**wanted))
        found = list(pages(*asked, size))
        assert [job for page in found for job in page] == expected, wanted
        assert count(*asked, most=9) == min(len(expected), 9), wanted
        cursors = [None, *(page[-1].id for page in found[:-1])][:3]
        assert [previous_cursor(*asked, cursor, size) for cursor in cursors[1:]] == cursors[:-1], wanted


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize("only", ["held", "erased"])
def test_held_and_erased_jobs_are_counted_from_their_own_index(store, only):
    cancel(store, accept(store, admin(store)))
    run = []
    event.listen(store.database.engine, "before_cursor_execute", lambda *call: run.append(call[2:4]))
    count(store, "default", Filter(status="canceled", only=only), 10)
    statement, parameters = run[-1]
    with store.database.read() as connection:
        plan = str(connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters).all())
    assert (f"jobs_{only}" in plan, "jobs_by_category" in plan) == (True, False), plan


def test_a_forecast_is_what_erasure_does_and_only_what_was_confirmed_goes(store):
    caller, jobs = admin(store), []
    for parent, user in [(None, 1), (0, 0), (1, 0), (0, 0), (None, 0), (4, 1), (5, 1), (None, 1)]:
        parent_id = None if parent is None else jobs[parent].id
        jobs.append(accept(store, caller, table_job(metadata={"user": user}), parent_id=parent_id))

    def places(found):
        ids = [job.id for job in jobs]
        return sorted(ids.index(getattr(one, "id", one)) for one in found)

    set_hold(store, caller, jobs[2], True)
    assert places(search(store, "default", Filter(only="held")).jobs) == [0, 1, 2]
    assert inherited_holds(store, jobs) == {job.id: [jobs[2].id] for job in jobs[:2]}
    going, held = forecast(store, matching_jobs(store, "default", {"user": 1}))
    assert (places(going), places(held)) == ([3, 5, 6, 7], [0, 1, 2])

    jobs.append(accept(store, caller, parent_id=jobs[7].id))
    jobs.append(accept(store, caller, table_job(metadata={"user": 1})))
    set_hold(store, caller, jobs[2], False)
    report = erase_matching(store, caller, {"user": 1}, confirmed={job.id for job in going})
    assert places(report.erased) == places(search(store, "default", Filter(only="erased")).jobs) == [3, 5, 6]


def test_tampering_with_the_database_shows_in_the_right_check(store):
    caller = admin(store)
    jobs = [work(store, accept(store, caller)) for _ in range(9)]
    with store.database.write() as connection:
        at = records.c.position
        statement = zlib.decompress(connection.scalar(select(records.c.statement).where(at == 1)))
        connection.execute(
            records.update()
            .where(at == 1)
            .values(statement=zlib.compress(statement.replace(b"shapley", b"banzhaf")))
        )
        connection.execute(records.delete().where(at == 4))
        connection.execute(
            contents.update()
            .where(contents.c.number == jobs[5].number)
            .values(result=jobs[5].secret.encrypt(b"{}"))
        )
        connection.execute(
            ledger_chunks.update().where(ledger_chunks.c.number == jobs[6].number).values(lines=b"x" * 40)
        )
        connection.execute(
            job_secrets.update().where(job_secrets.c.number == jobs[7].number).values(secret=ERASED_SECRET)
        )
    reports = [verify_job(store, reread(store, job)) for job in jobs]
    failed = [next((name for name, state in vars(one).items() if state == "failed"), None) for one in reports]
    assert failed == [
        "signature",
        "chain",
        "chain",
        "signature",
        "chain",
        "digests",
        "digests",
        "digests",
        None,
    ]
    assert [one.verified for one in reports] == [False] * 8 + [True]
    assert "record 4" in reports[2].fault
    assert "result.json" in reports[5].fault


def test_any_changed_fact_of_a_job_fails_verification_and_is_named(store):
    caller = admin(store)
    body = mock_job(metadata={"user": 7}, deadline_seconds=600)
    body["config"]["backend"]["model_id"] = "of Ann"
    done, gone = (work(store, accept(store, caller, body)) for _ in range(2))
    late = work(store, accept(store, caller, table_job(deadline_seconds=1e-6)))
    erase_job(store, caller, gone)
    gone = reread(store, gone)
    assert (done.model, gone.model) == ("mock:of Ann", "mock:mock")
    texts = dict.fromkeys(["key_id", "parent_id", "estimand", "estimator", "error_code"], "other")
    numbers = dict.fromkeys(
        [name for name in Job._fields if name.endswith("_at")] + ["planned", "evaluated"], 99
    )
    secrets = {
        "metadata": done.secret.encrypt(b'{"user": 8}'),
        "error_message": done.secret.encrypt(b"other"),
    }
    changes = [
        *(texts | numbers).items(),
        ("model", "api:mock"),
        ("model", "mock:other"),
    ]
    cases = [(job, *change) for job in (done, gone, late) for change in changes]
    cases += [(job, *change) for job in (done, gone) for change in secrets.items()]
    cases += [
        (done, "metadata", None),
        (gone, "erased_at", None),
        (late, "error_message", None),
        (late, "status", "canceled"),
    ]
    for job, column, value in cases:
        report = verify_job(store, job._replace(**{column: value}))
        assert (report.verified, report.facts) == (False, "failed"), (job.status, column)
        named = {"planned": "progress", "evaluated": "progress"}.get(
            column, column.replace("error_", "error.")
        )
        assert report.fault.endswith(f"record in {named}")
    assert [verify_job(store, job).facts for job in (done, gone, late)] == ["passed"] * 3


@pytest.mark.parametrize(
    ("table", "column"), [(contents, "plan"), (job_secrets, "secret"), (tables.jobs, "metadata")]
)
def test_a_job_damaged_before_its_end_still_ends_and_can_be_erased(store, table, column):
    caller = admin(store)
    run, waiting = (accept(store, caller, table_job(metadata={"user": 7})) for _ in range(2))
    with store.database.write() as connection:
        connection.execute(table.update().values({column: b"x" * 40}))
    assert work(store, run).error_code == "damaged"
    assert erase_matching(store, caller, {"user": 7}).erased == [waiting.id, run.id]
    assert not any(verify_job(store, reread(store, job)).verified for job in (run, waiting))


def test_a_number_is_found_and_erased_however_it_was_written(store):
    caller = admin(store)
    stored = [1717, 1717.0, "1717", "1717.0", 1717.5, "01717", 0, -0.0, True, 1, 1e22, 2**53 + 1]
    jobs = [
        accept(store, caller, table_job(metadata={"shop": 3.0, "customer": value})).id for value in stored
    ]

    def found(value):
        filters = [{"customer": value, "shop": 3}, {"shop": "3", "customer": value}]
        first, second = (
            [jobs.index(job.id) for page in pages(store, "default", Filter(metadata=one), 3) for job in page]
            for one in filters
        )
        assert first == second
        return first

    assert [found(value) for value in stored[:4]] == [[3, 2, 1, 0]] * 4
    others = [1717.5, "01717", 0.0, True, 1.0, 10**22, float(2**53), 2**53 + 1]
    assert list(map(found, others)) == [[4], [5], [7, 6], [8], [9], [10], [], [11]]
    assert erase_matching(store, caller, {"customer": "1717"}).erased == jobs[2::-1]
    assert erase_matching(store, caller, {"customer": 1717}).erased == [jobs[3]]


def test_a_hold_spares_a_job_and_its_ancestors_and_no_other_relative(store):
    caller = admin(store)
    root = accept(store, caller, table_job(metadata={"user": 7}))
    middle, sibling = (accept(store, caller, parent_id=root.id) for _ in range(2))
    held = set_hold(store, caller, accept(store, caller, parent_id=middle.id), True)
    below = accept(store, caller, parent_id=held.id)
    with pytest.raises(OnHold):
        erase_job(store, caller, root)
    report = erase_matching(store, caller, {"user": 7})
    assert (report.erased, report.held) == ([sibling.id, below.id], [root.id, middle.id, held.id])
    assert [job for job in (root, middle, held, sibling, below) if reread(store, job).erased_at] == [
        sibling,
        below,
    ]


def test_erasure_leaves_no_row_and_spares_held_jobs(store):
    caller = admin(store)
    jobs = [
        work(store, accept(store, caller, table_job(metadata={"user": n % 2}), idempotency_key=str(n)))
        for n in range(4)
    ]
    child = accept(store, caller, parent_id=jobs[1].id)
    set_hold(store, caller, jobs[3], True)
    report = erase_matching(store, caller, {"user": 1})
    assert (report.erased, report.held) == ([jobs[1].id, child.id], [jobs[3].id])
    assert isinstance(accept(store, caller, parent_id=jobs[1].id), Erased)
    with pytest.raises(Erased):
        disclose(store, caller, jobs[1], "result")

    erase_expired(store)
    assert disclose(store, caller, jobs[0], "result")
    store.settings.retention_days = 1e-9
    erase_expired(store)
    assert [bool(reread(store, job).erased_at) for job in jobs] == [True, True, True, False]
    erase_job(store, caller, set_hold(store, caller, jobs[3], False))
    with store.database.read() as connection:
        counts = [
            connection.scalar(select(func.count()).select_from(table))
            for table in (contents, ledger_chunks, tags)
        ]
        assert (counts, set(connection.scalars(select(job_secrets.c.secret)))) == ([0, 0, 0], {ERASED_SECRET})
    assert all(verify_job(store, reread(store, job)).verified for job in [*jobs, child])
    assert [entry.action for entry in read_access_log(store, "default", None, None, 99)].count("erase") == 5
