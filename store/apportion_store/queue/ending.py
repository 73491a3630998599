"""A job's one final state: its result, signed manifest, webhook and metrics commit together."""

import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection

from apportion.games.ledger import Ledger
from apportion.schema.result import PlanSummary
from apportion_store import metrics, webhooks
from apportion_store.archive.chain import append_record
from apportion_store.archive.manifests import draft_statement
from apportion_store.caps import release
from apportion_store.core import Store
from apportion_store.errors import Damaged, Erased, Fenced
from apportion_store.jobs import (
    FinalStatus,
    Job,
    StoredLedger,
    get_job,
    read_part,
    split_lines,
    update_job,
)
from apportion_store.measurements import forecast_of, record_rates
from apportion_store.queue.attempts import Attempt, seize
from apportion_store.queue.shares import forget_shares
from apportion_store.tables import contents, ledger_chunks, line
from apportion_store.tenants import lock_tenant, update_tenant

log = logging.getLogger("apportion")

ErrorCode = Literal[
    "invalid_request", "backend_error", "deadline_exceeded", "cap_reached", "worker_crashed", "internal_error"
]


@dataclass(frozen=True)
class Outcome:
    status: FinalStatus
    result: bytes | None = None
    error_code: ErrorCode | None = None
    error_message: str = ""
    seconds: float | None = None
    """Of work, if it succeeded."""


def failure(code: ErrorCode, message: str) -> Outcome:
    return Outcome("failed", error_code=code, error_message=message)


def finish(attempt: Attempt, outcome: Outcome, ledger: Ledger, chunks: StoredLedger | None = None) -> None:
    """`ledger` holds what `attempt` has stored. Raises Fenced if the job is no longer this attempt's."""
    store, secret = attempt.store, attempt.job.secret
    message = outcome.error_message.encode(errors="replace")
    changes: dict[str, Any] = {
        "status": outcome.status,
        "evaluated": ledger.evaluated,
        "finished_at": time.time(),
        "error_code": outcome.error_code,
        "error_message": secret.encrypt(message) if message else None,
    }
    job = attempt.job._replace(**changes)
    request, plan = read_part(store, job, "request"), read_part(store, job, "plan")
    summary = PlanSummary.model_validate_json(plan)
    files: dict[str, Iterable[bytes]] = {
        "request.json": [request],
        "plan.json": [plan],
        "ledger.jsonl": chunks or attempt.chunks,
    }
    if outcome.result:
        files["result.json"] = [outcome.result]
    statement = draft_statement(job, summary, ledger, files)
    result = outcome.result and secret.encrypt(outcome.result)
    with store.database.write() as connection:
        expected = forecast_of(connection, job)
        _leave_line(connection, attempt, job)
        if outcome.seconds and expected and expected.instructive:
            record_rates(store, connection, expected, ledger.usage, outcome.seconds)
        position = append_record(store, connection, job.tenant, statement)
        update_job(connection, job.number, manifest_position=position, **changes)
        if result:
            connection.execute(contents.update().where(contents.c.number == job.number).values(result=result))
        if not statement["predicate"]["ledger_kept"]:
            connection.execute(ledger_chunks.delete().where(ledger_chunks.c.number == job.number))
    log.info("job finished", extra={"job_id": job.id, "status": job.status, "error_code": job.error_code})


def finish_seized(attempt: Attempt, outcome: Outcome) -> None:
    try:
        chunks = StoredLedger(attempt.store, attempt.job)
        finish(attempt, outcome, Ledger(split_lines(chunks), brief=True), chunks)
    except (Damaged, Erased):
        finish_damaged(attempt)


def finish_damaged(attempt: Attempt) -> None:
    """What cannot be read cannot be signed, so it gets no manifest. It still ends, and can then be erased."""
    changes: dict[str, Any] = {"status": "failed", "finished_at": time.time(), "error_code": "damaged"}
    with attempt.store.database.write() as connection:
        _leave_line(connection, attempt, attempt.job._replace(**changes))
        update_job(connection, attempt.job.number, **changes)
    log.error("stored data is damaged", extra={"job_id": attempt.job.id})


def _leave_line(connection: Connection, attempt: Attempt, ended: Job) -> None:
    """The tenant stays locked until the commit."""
    tenant = lock_tenant(connection, ended.tenant)
    attempt.fenced(connection, line.delete())
    forget_shares(connection, ended.number)
    release(connection, ended.id)
    update_tenant(connection, ended.tenant, unfinished=tenant.unfinished - 1)
    webhooks.schedule(connection, ended)
    metrics.count(attempt.store, connection, ended)


def cancel(store: Store, job: Job) -> Job:
    """The job in its final state, whichever that is. A worker that had it stops at its next chunk."""
    pause = 0.01
    while not job.finished:
        try:
            if attempt := seize(store, job.number):
                finish_seized(attempt, Outcome("canceled"))
        except Fenced:
            # Someone else is ending it too. Seizing it back at once could go on for ever.
            time.sleep(pause := pause * 2)
        job = get_job(store, job.tenant, job.id)
    return job
