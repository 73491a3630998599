"""An attempt is the sole right to write to a job. It is leased, and a later attempt fences it out."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Delete, Update, select
from sqlalchemy.sql.dml import ReturningUpdate

from apportion_store.core import Store
from apportion_store.errors import Fenced
from apportion_store.jobs import Job, job_by_number, read_ledger, split_lines, update_job
from apportion_store.queue.line import claimable, next_turn, pause, unpark_next
from apportion_store.tables import ledger_chunks, line


def leasing(store: Store) -> Update:
    """Half of the lease. `recover` grants the other half once, when it first finds the lease lapsed."""
    until = store.database.now + store.settings.lease_seconds / 2
    return line.update().values(lease_until=until, suspected=False)


class Attempt:
    def __init__(self, store: Store, job: Job, number: int) -> None:
        self.store = store
        self.job = job
        self.number = number
        self._held = (line.c.number == job.number) & (line.c.attempt == number)
        self.chunks: list[bytes] = []
        """The stored ledger, once loaded."""

    def load_ledger(self) -> list[bytes]:
        """The lines to resume from. Call it before `commit`."""
        self.chunks = list(read_ledger(self.store, self.job))
        return list(split_lines(self.chunks))

    def commit(self, lines: Sequence[bytes], evaluated: int, **progress: Any) -> None:
        """`progress` holds further columns of the job."""
        chunk = b"".join(lines)
        row = {
            "number": self.job.number,
            "position": len(self.chunks),
            "lines": self.job.secret.encrypt(chunk),
        }
        renewal = leasing(self.store)
        if evaluated > self.job.evaluated:
            # -1, so that a crash after progress is not the first of a run of fruitless ones.
            renewal = renewal.values(crashes=-1, rebuffs=0)
        with self.store.database.write() as connection:
            self.fenced(connection, renewal)
            # A commit whose acknowledgement was lost is tried again.
            connection.execute(self.store.database.upsert(ledger_chunks).on_conflict_do_nothing(), row)
            update_job(connection, self.job.number, evaluated=evaluated, **progress)
        self.chunks.append(chunk)
        self.job = self.job._replace(evaluated=evaluated, **progress)

    def check(self) -> None:
        with self.store.database.read() as connection:
            if connection.scalar(select(line.c.number).where(self._held)) is None:
                raise Fenced

    def renew(self) -> None:
        with self.store.database.write() as connection:
            self.fenced(connection, leasing(self.store))

    def release(self, *, to_back: bool = False, crashes: int = 0) -> None:
        """Let the job wait again: in its old place, or behind its tenant's other jobs."""
        waiting = line.update().values(attempt=line.c.attempt + 1, lease_until=None, crashes=crashes)
        with self.store.database.write() as connection:
            if to_back:
                waiting = waiting.values(turn=next_turn(connection, self.job.queue, self.job.tenant))
            self.fenced(connection, waiting)
            update_job(connection, self.job.number, status="queued")

    def note_rebuff(self, seconds: float, *, fruitless: bool) -> int:
        """Rest the job's model, whose server is busy. Returns the count of fruitless attempts in a row."""
        with self.store.database.write() as connection:
            self.fenced(connection, line.update().values(rebuffs=line.c.rebuffs + 1 if fruitless else 0))
            pause(self.store.database, connection, self.job.queue, seconds)
            return connection.execute(select(line.c.rebuffs).where(self._held)).scalar_one()

    def fenced(self, connection: Connection, change: Update | Delete) -> None:
        """Change the job's row in `line`, or raise Fenced. The row stays locked until the commit."""
        if not connection.execute(change.where(self._held)).rowcount:
            raise Fenced


def claim(store: Store, number: int, queues: Sequence[str] | None = None) -> Attempt | None:
    """Start a job, unless it has ended, another worker has it, or its model rests or is not in `queues`."""
    taking = _taking(store, number).where(claimable(store.database))
    if queues is not None:
        taking = taking.where(line.c.queue.in_(queues))
    with store.database.write() as connection:
        attempt = connection.scalar(taking)
        if attempt is None:
            return None
        job = job_by_number(connection, number)
        job = job._replace(status="running", started_at=job.started_at or time.time())
        update_job(connection, number, status=job.status, started_at=job.started_at)
        if job.study_id:
            unpark_next(connection, job.study_id)
    return Attempt(store, job, attempt)


def seize(store: Store, number: int, *conditions: ColumnElement[bool], **changes: object) -> Attempt | None:
    """Take an unfinished job from whoever has it, in order to end or release it."""
    with store.database.write() as connection:
        attempt = connection.scalar(_taking(store, number).where(*conditions).values(changes))
        return None if attempt is None else Attempt(store, job_by_number(connection, number), attempt)


def _taking(store: Store, number: int) -> ReturningUpdate[int]:
    taking = leasing(store).values(attempt=line.c.attempt + 1)
    return taking.where(line.c.number == number).returning(line.c.attempt)
