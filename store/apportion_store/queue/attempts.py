"""An attempt is the sole right to write to a job. It is leased, and a later attempt fences it out."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Update, bindparam, literal, select

from apportion_store.core import Store
from apportion_store.database.base import Session, Statement
from apportion_store.errors import Fenced
from apportion_store.jobs import UPDATE_JOB, Job, job_by_number, read_ledger, split_lines
from apportion_store.queue.line import next_turn
from apportion_store.tables import ledger_chunks, line

_THE_JOB = line.c.number == bindparam("job")
HELD = (_THE_JOB, line.c.attempt == bindparam("held"))
_IS_HELD = select(line.c.number).where(*HELD)
_RELEASE = line.update().where(*HELD).values(attempt=line.c.attempt + 1, lease_until=None)
_WAITS = line.c.lease_until.is_(None)


@lru_cache(maxsize=16)
def leasing(store: Store) -> Update:
    """Half of the lease. `recover` grants the other half once, when it first finds the lease lapsed."""
    until = store.database.now + literal(store.settings.lease_seconds / 2)
    return line.update().values(lease_until=until, suspected=False)


@lru_cache(maxsize=16)
def _renewing(store: Store) -> Statement:
    return leasing(store).where(*HELD)


@lru_cache(maxsize=16)
def _taking(store: Store, *conditions: ColumnElement[bool]) -> Statement:
    taking = leasing(store).values(attempt=line.c.attempt + 1)
    return taking.where(_THE_JOB, *conditions).returning(line.c.attempt)


@lru_cache(maxsize=16)
def _appending(store: Store) -> Statement:
    # A commit whose acknowledgement was lost is tried again.
    statement: Statement = store.database.upsert(ledger_chunks).on_conflict_do_nothing()
    return statement


class Attempt:
    def __init__(self, store: Store, job: Job, number: int) -> None:
        self.store = store
        self.job = job
        self.number = number
        self.chunks: list[bytes] = []
        """The stored ledger, once loaded."""

    def load_ledger(self) -> list[bytes]:
        """The lines to resume from. Call it before `commit`."""
        self.chunks = list(read_ledger(self.store, self.job))
        return split_lines(self.chunks)

    def commit(self, lines: Sequence[bytes], evaluated: int) -> None:
        chunk = b"".join(lines)
        stored = self.job.secret.encrypt(chunk)
        # -1, so that a crash after progress is not the first of a run of fruitless ones.
        progress = {"crashes": -1} if evaluated > self.job.evaluated else {}
        with self.store.database.write() as session:
            self.fenced(session, _renewing(self.store), **progress)
            session.run(
                _appending(self.store), number=self.job.number, position=len(self.chunks), lines=stored
            )
            session.run(UPDATE_JOB, job=self.job.number, evaluated=evaluated)
        self.chunks.append(chunk)
        self.job = self.job._replace(evaluated=evaluated)

    def check(self) -> None:
        with self.store.database.read() as session:
            if session.value(_IS_HELD, job=self.job.number, held=self.number) is None:
                raise Fenced

    def renew(self) -> None:
        with self.store.database.write() as session:
            self.fenced(session, _renewing(self.store))

    def release(self, *, to_back: bool = False, crashes: int = 0) -> None:
        """Let the job wait again: in its old place, or behind its tenant's other jobs."""
        with self.store.database.write() as session:
            place = {"turn": next_turn(session, self.job.queue, self.job.tenant)} if to_back else {}
            self.fenced(session, _RELEASE, crashes=crashes, **place)
            session.run(UPDATE_JOB, job=self.job.number, status="queued")

    def fenced(self, session: Session, statement: Statement, **values: Any) -> None:
        """Change the job's row in `line`, or raise Fenced. The row stays locked until the commit."""
        if not session.run(statement, job=self.job.number, held=self.number, **values).rowcount:
            raise Fenced


def claim(store: Store, number: int) -> Attempt | None:
    """Start a job, unless it has ended or another worker has it."""
    with store.database.write() as session:
        attempt = session.value(_taking(store, _WAITS), job=number)
        if attempt is None:
            return None
        job = job_by_number(session, number)
        job = job._replace(status="running", started_at=job.started_at or time.time())
        session.run(UPDATE_JOB, job=number, status=job.status, started_at=job.started_at)
    return Attempt(store, job, attempt)


def seize(store: Store, number: int, *conditions: ColumnElement[bool], **changes: Any) -> Attempt | None:
    """Take an unfinished job from whoever has it, in order to end or release it."""
    with store.database.write() as session:
        attempt = session.value(_taking(store, *conditions), job=number, **changes)
        return None if attempt is None else Attempt(store, job_by_number(session, number), attempt)
