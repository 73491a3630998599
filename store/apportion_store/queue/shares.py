"""A running job's open batch of coalitions, of which any worker may take the next piece.

A helper hands its piece back as ledger lines, which only the job's attempt may add to the ledger. Batch and
lines are sealed with the job's secret, and deleted when the job ends.
"""

from collections.abc import Callable
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict
from sqlalchemy import ColumnElement, Connection, select

from apportion_store.core import Store
from apportion_store.database.base import Database
from apportion_store.jobs import Job
from apportion_store.queue.attempts import Attempt, leasing
from apportion_store.queue.line import awake
from apportion_store.tables import jobs, line, pieces, shares

_WITH_LINE = shares.join(line, line.c.number == shares.c.number)
_CURRENT = shares.c.attempt == line.c.attempt


class Batch(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    game: str
    """The name of its part of the ledger."""
    keys: list[bytes]
    """Of the coalitions, in the order of the prefix tree's leaves, so that a piece is whole branches."""


class Share(NamedTuple):
    number: int
    attempt: int
    round: int
    """Counts the job's batches."""
    size: int
    taken: int
    hands: int
    """The workers that may play it, with its owner."""
    current: bool
    """False once its attempt has lost or left the job."""

    @property
    def open(self) -> bool:
        return self.current and self.taken < self.size


_SHARE = select(*shares.c[Share._fields[:-1]], _CURRENT).select_from(_WITH_LINE)


class Held(NamedTuple):
    start: int
    size: int
    seconds: float
    """Since a helper took it."""
    delivered: bool


def post(attempt: Attempt, batch: Batch, hands: int) -> Share:
    """In place of the job's last batch."""
    database, number = attempt.store.database, attempt.job.number
    sealed = attempt.job.secret.encrypt(batch.model_dump_json().encode())
    row = {"attempt": attempt.number, "size": len(batch.keys), "taken": 0, "hands": hands, "batch": sealed}
    insert = database.upsert(shares).values(number=number, round=0, **row)
    with database.write() as connection:
        attempt.fenced(connection, leasing(attempt.store))
        connection.execute(
            insert.on_conflict_do_update(index_elements=["number"], set_=row | {"round": shares.c.round + 1})
        )
        return Share._make(connection.execute(_SHARE.where(shares.c.number == number)).one())


def find_share(store: Store, number: int) -> Share | None:
    """None if the job has ended, or has shared nothing."""
    with store.database.read() as connection:
        row = connection.execute(_SHARE.where(shares.c.number == number)).first()
    return Share._make(row) if row else None


def read_batch(store: Store, job: Job, share: Share) -> Batch | None:
    """None if another has taken its place."""
    with store.database.read() as connection:
        sealed = connection.scalar(select(shares.c.batch).where(*_of(share)))
    return Batch.model_validate_json(job.secret.decrypt(sealed)) if sealed else None


def take(store: Store, share: Share, size_of: Callable[[int], int], *, helping: bool = False) -> range:
    """The places of the next piece, or none. `size_of` is told how many coalitions are left."""
    with store.database.write() as connection:
        start = connection.scalar(select(shares.c.taken).where(*_of(share)).with_for_update())
        if start is None or start == share.size:
            return range(0)
        piece = range(start, min(start + size_of(share.size - start), share.size))
        connection.execute(shares.update().where(*_of(share)).values(taken=piece.stop))
        if helping:
            place = {"number": share.number, "round": share.round, "start": start}
            connection.execute(pieces.insert().values(**place, size=len(piece), taken_at=store.database.now))
    return piece


def deliver(store: Store, job: Job, share: Share, piece: range, lines: bytes) -> None:
    """What the lines lack of the piece is left to the owner. An ended job has no row to write to."""
    own = (pieces.c.number == job.number) & (pieces.c.round == share.round) & (pieces.c.start == piece.start)
    with store.database.write() as connection:
        connection.execute(pieces.update().where(own).values(lines=job.secret.encrypt(lines)))


def held(store: Store, share: Share) -> list[Held]:
    """The batch's pieces that helpers took, and the owner has not collected."""
    query = select(
        pieces.c.start, pieces.c.size, store.database.now - pieces.c.taken_at, pieces.c.lines.is_not(None)
    )
    with store.database.read() as connection:
        rows = connection.execute(query.where(pieces.c.number == share.number, pieces.c.round == share.round))
        return [Held._make(row) for row in rows]


def collect(attempt: Attempt) -> list[bytes]:
    """Remove and return what helpers have delivered, also to earlier attempts."""
    database = attempt.store.database
    delivered = (pieces.c.number == attempt.job.number) & pieces.c.lines.is_not(None)
    with database.read() as connection:
        if connection.scalar(select(pieces.c.start).where(delivered).limit(1)) is None:
            return []
    with database.write() as connection:
        attempt.fenced(connection, leasing(attempt.store))
        sealed = connection.scalars(pieces.delete().where(delivered).returning(pieces.c.lines)).all()
    return [attempt.job.secret.decrypt(lines) for lines in sealed if lines]


def wanting_help(database: Database, queue: str) -> dict[str, int]:
    """The numbers by id of the jobs that have a piece to give."""
    query = (
        select(jobs.c.id, jobs.c.number)
        .select_from(_WITH_LINE.join(jobs, jobs.c.number == shares.c.number))
        .where(line.c.queue == queue)
        .where(_CURRENT, shares.c.taken < shares.c.size, awake(database))
        .order_by(shares.c.number)
    )
    with database.read() as connection:
        return dict(connection.execute(query).all())


def forget_shares(connection: Connection, number: int) -> None:
    if connection.execute(shares.delete().where(shares.c.number == number)).rowcount:
        connection.execute(pieces.delete().where(pieces.c.number == number))


def _of(share: Share) -> tuple[ColumnElement[bool], ...]:
    return shares.c.number == share.number, shares.c.round == share.round
