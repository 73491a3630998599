"""A study's one final state."""

import time

from sqlalchemy import Connection, exists, select

from apportion_store import webhooks
from apportion_store.caps import release
from apportion_store.core import Store
from apportion_store.jobs import FinalStatus
from apportion_store.logs import log
from apportion_store.queue.line import WITHHELD
from apportion_store.studies.records import Study, find_study, update_study
from apportion_store.tables import line
from apportion_store.tenants import lock_tenant


def has_unfinished_jobs(connection: Connection, study: Study) -> bool:
    return bool(connection.scalar(select(exists().where(line.c.study_id == study.id))))


def stop_study(store: Store, study: Study) -> None:
    """Cancel it, unless it has ended. Its jobs stop, and `tend_studies` ends each with a manifest."""
    with store.database.write() as connection:
        lock_tenant(connection, study.tenant)
        current = find_study(connection, study.tenant, study.id)
        if current.status == "accepted":
            update_study(connection, current, status="canceled")
            in_line = line.update().where(line.c.study_id == study.id)
            connection.execute(
                in_line.values(attempt=line.c.attempt + 1, lease_until=WITHHELD, deadline_at=None)
            )


def end_study(store: Store, study: Study, status: FinalStatus, error_code: str | None = None) -> None:
    """With its webhook. Nothing happens if it has an unfinished job, or has moved on since it was read."""
    ended = study._replace(status=status, error_code=error_code, finished_at=time.time())
    with store.database.write() as connection:
        lock_tenant(connection, study.tenant)
        if find_study(connection, study.tenant, study.id).finished or has_unfinished_jobs(connection, study):
            return
        if update_study(
            connection, study, status=status, error_code=error_code, finished_at=ended.finished_at
        ):
            release(connection, study.id)
            webhooks.schedule(connection, ended)
            log.info(
                "study finished", extra={"study_id": study.id, "status": status, "error_code": error_code}
            )
