"""Accepting jobs. Once `submit` returns, they are on disk."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Connection, TableClause

from apportion.bill.forecast import Forecast
from apportion.errors import RequestError
from apportion.schema.result import PlanSummary
from apportion_store.caps import hold
from apportion_store.core import Store
from apportion_store.errors import Erased, Refusal
from apportion_store.jobs import Job, find_job, new_id
from apportion_store.keys import Caller
from apportion_store.queue.admission import admit
from apportion_store.queue.line import STEP, next_turn
from apportion_store.queue.retries import Idempotency, first_job
from apportion_store.secret import SECRET_BYTES, Secret
from apportion_store.tables import contents, job_secrets, jobs, ledger_chunks, line, tags
from apportion_store.tags import tag
from apportion_store.tenants import lock_tenant, update_tenant

Rows = defaultdict[TableClause, list[dict[str, Any]]]
"""Still to be inserted, each table's in one statement."""
_NEW_SECRET = job_secrets.insert().returning(job_secrets.c.number)
# A large ledger is stored as it is encrypted, so that it is never in memory twice.
_LONG_LINE_BYTES = 2**20


@dataclass(frozen=True)
class Submission:
    caller: Caller
    request: bytes
    plan: PlanSummary
    forecast: Forecast
    queue: str
    metadata: dict[str, Any] = field(default_factory=dict)
    idempotency: Idempotency | None = None
    deadline_seconds: float | None = None
    webhook: str | None = None
    parent_id: str | None = None
    ledger: Sequence[bytes] = ()
    """The lines that a derived job starts from."""
    undrawn: int = 0
    """Its inherited evaluations outside its sample, such as the parent's curves. Progress counts them."""


def submit(store: Store, submissions: Sequence[Submission]) -> list[Job | Refusal | RequestError]:
    """Commit them together. Each gets its job, the one that its idempotency key names, or its refusal."""
    outcomes: list[Job | Refusal | RequestError] = []
    turns: dict[tuple[str, str], int] = {}
    rows: Rows = defaultdict(list)
    with store.database.write() as connection:
        names = sorted({submission.caller.tenant for submission in submissions})
        tenants = {name: lock_tenant(connection, name) for name in names}
        for submission in submissions:
            tenant = submission.caller.tenant
            try:
                job = None
                if submission.idempotency:
                    # The first job may be in this very batch.
                    insert_rows(connection, rows)
                    job = first_job(connection, submission.idempotency)
                if job is None:
                    if submission.parent_id and find_job(connection, tenant, submission.parent_id).erased_at:
                        raise Erased
                    estimate = submission.forecast.spend
                    tenants[tenant] = admit(store, connection, tenants[tenant], 1, estimate)
                    place = submission.queue, tenant
                    turns[place] = turns[place] + STEP if place in turns else next_turn(connection, *place)
                    job = new_job(connection, submission, rows, {"turn": turns[place]})
                    hold(store, connection, tenant, job.id, estimate)
                outcomes.append(job)
            except (Refusal, RequestError) as refusal:
                outcomes.append(refusal)
        insert_rows(connection, rows)
        for name in names:
            update_tenant(connection, name, unfinished=tenants[name].unfinished)
    return outcomes


def new_secret(connection: Connection) -> tuple[int, bytes]:
    """With its number, which becomes that of its job or study."""
    secret = os.urandom(SECRET_BYTES)
    return connection.execute(_NEW_SECRET, {"secret": secret}).scalar_one(), secret


def new_job(
    connection: Connection, submission: Submission, rows: Rows, place: dict[str, Any], **columns: object
) -> Job:
    """Add the job to `rows`. `place` holds columns of `line`, and `columns` further ones of `jobs`."""
    tenant, metadata, plan = submission.caller.tenant, submission.metadata, submission.plan
    now = round(time.time(), 6)
    number, secret_bytes = new_secret(connection)
    secret = Secret(secret_bytes)
    row: dict[str, Any] = {
        "number": number,
        "id": new_id(now),
        "tenant": tenant,
        "key_id": submission.caller.key_id,
        "status": "queued",
        "queue": submission.queue,
        "model": f"{plan.config.backend.kind}:{plan.config.backend.model_id}",
        "estimand": plan.config.explanation.estimand,
        "estimator": plan.estimator,
        "planned": plan.evaluations + plan.guide_evaluations + submission.undrawn,
        "evaluated": 0,
        "expected_seconds": submission.forecast.seconds,
        "created_at": now,
        "deadline_at": submission.deadline_seconds and now + submission.deadline_seconds,
        "parent_id": submission.parent_id,
        "webhook": submission.webhook,
        "metadata": secret.encrypt(json.dumps(metadata).encode()) if metadata else None,
        **columns,
    }
    job = Job(**row, secret_bytes=secret_bytes)
    rows[jobs].append(row)
    request, summary = secret.encrypt(submission.request), secret.encrypt(plan.model_dump_json().encode())
    rows[contents].append({"number": number, "request": request, "plan": summary})
    in_line = {"tenant": tenant, "queue": job.queue, "deadline_at": job.deadline_at, "study_id": job.study_id}
    rows[line].append(
        {"number": number, "forecast": to_json(submission.forecast).decode(), **in_line, **place}
    )
    for position, lines in enumerate(submission.ledger):
        rows[ledger_chunks].append({"number": number, "position": position, "lines": secret.encrypt(lines)})
        if len(lines) > _LONG_LINE_BYTES:
            insert_rows(connection, rows)
    digests = [tag(tenant, "metadata", name, value) for name, value in metadata.items()]
    for digest in digests + (submission.idempotency.tags() if submission.idempotency else []):
        rows[tags].append({"digest": digest, "job_id": job.id})
    return job


def insert_rows(connection: Connection, rows: Rows) -> None:
    for table, values in rows.items():
        connection.execute(table.insert(), values)
    rows.clear()
