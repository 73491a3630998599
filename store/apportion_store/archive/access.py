"""The access log: who read a job's text, erased it, or placed or lifted a hold."""

import time
from collections.abc import Iterable
from typing import Literal, NamedTuple

from sqlalchemy import Connection, select

from apportion_store.core import Store
from apportion_store.jobs import Job, Part, read_part, require_success
from apportion_store.keys import Caller
from apportion_store.studies.records import Study
from apportion_store.tables import access_log, jobs

Action = Literal[Part, "bundle", "export", "reanalyze", "erase", "hold", "release", "summary", "match"]


class Access(NamedTuple):
    number: int
    at: float
    key_id: str | None
    """None for the retention period."""
    action: Action
    job_id: str
    """A study's id, if the study was erased or its summary read."""


def record_access(
    connection: Connection, key_id: str | None, action: Action, about: Iterable[Job | Study]
) -> None:
    read = {"at": time.time(), "key_id": key_id, "action": action}
    if entries := [{"tenant": one.tenant, "job_id": one.id, **read} for one in about]:
        connection.execute(access_log.insert(), entries)


def log_access(store: Store, caller: Caller, action: Action, about: Iterable[Job | Study]) -> None:
    with store.database.write() as connection:
        record_access(connection, caller.key_id, action, about)


def disclose(store: Store, caller: Caller, job: Job, part: Part) -> bytes:
    """A part that holds conversation text, as JSON. No text leaves unless its read is on record."""
    if part == "result":
        require_success(job)
    content = read_part(store, job, part)
    log_access(store, caller, part, [job])
    return content


def read_access_log(
    store: Store, tenant: str, job_id: str | None, before: int | None, limit: int
) -> list[Access]:
    """Newest first. A job's entries include the reads of its study's summary, which may quote it."""
    query = select(*access_log.c[Access._fields]).where(access_log.c.tenant == tenant)
    if job_id is not None:
        its_study = select(jobs.c.study_id).where(jobs.c.tenant == tenant, jobs.c.id == job_id)
        about = access_log.c.job_id.in_([job_id, its_study.scalar_subquery()])
        query = query.where(about, (access_log.c.job_id == job_id) | (access_log.c.action == "summary"))
    if before is not None:
        query = query.where(access_log.c.number < before)
    with store.database.read() as connection:
        return [
            Access(*row)
            for row in connection.execute(query.order_by(access_log.c.number.desc()).limit(limit))
        ]
