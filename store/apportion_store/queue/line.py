"""The order in which a model's jobs run: tenants take turns, and each keeps its own order.

A study stands in its tenant's order with one job at a time. The rest are parked behind everybody's jobs,
where workers that have nothing else to do still find them.
"""

from sqlalchemy import ColumnElement, Connection, Select, bindparam, exists, select

from apportion_store.database.base import Database
from apportion_store.tables import jobs, line, pauses

# Between one tenant's jobs, which leaves room for a newcomer.
STEP = 2
PARKED = 2**60
"""The first turn of parked jobs."""
WITHHELD = 1e12
"""A lease that never lapses, of a job whose study is not accepted yet, or is being canceled."""
_WAITING = line.c.lease_until.is_(None)
_UNPARKED = line.c.turn < PARKED
# Built once, because every submission runs it.
_TURNS = select(line.c.turn).where(line.c.queue == bindparam("queue"), _UNPARKED).limit(1)
_ENDS = select(
    _TURNS.where(_WAITING).order_by(line.c.turn).scalar_subquery(),
    _TURNS.where(line.c.tenant == bindparam("tenant")).order_by(line.c.turn.desc()).scalar_subquery(),
)


def next_turn(connection: Connection, queue: str, tenant: str) -> int:
    """Behind the tenant's own jobs. A tenant with none comes second in line, however long the line is."""
    head, own_last = connection.execute(_ENDS, {"queue": queue, "tenant": tenant}).one()
    return max((head or 0) + 1, (own_last or 0) + STEP)


def unpark_next(connection: Connection, study_id: str) -> None:
    """Give the study's next job a turn, unless one of its jobs is waiting with one."""
    first = select(line.c.number, line.c.queue, line.c.tenant, line.c.turn).order_by(line.c.turn).limit(1)
    # A row that is locked is being claimed.
    waiting = first.where(line.c.study_id == study_id, _WAITING).with_for_update(skip_locked=True)
    if (job := connection.execute(waiting).first()) and job.turn >= PARKED:
        turn = next_turn(connection, job.queue, job.tenant)
        connection.execute(line.update().where(line.c.number == job.number).values(turn=turn))


def claimable(database: Database) -> ColumnElement[bool]:
    """Of a row in `line`: no worker has it, and its model does not rest."""
    return _WAITING & awake(database)


def awake(database: Database) -> ColumnElement[bool]:
    return line.c.queue.not_in(_resting(database))


def pause(database: Database, connection: Connection, queue: str, seconds: float) -> None:
    """Let no worker start this model's jobs for that long."""
    until = database.now + seconds
    insert = database.upsert(pauses).values(queue=queue, until=until)
    connection.execute(
        insert.on_conflict_do_update(
            index_elements=["queue"], set_={"until": until}, where=pauses.c.until < until
        )
    )


def front(database: Database, queue: str, count: int) -> dict[str, int]:
    """The next jobs' numbers by id, in order."""
    query = (
        select(jobs.c.id, line.c.number)
        .join_from(line, jobs, line.c.number == jobs.c.number)
        .where(line.c.queue == queue, _WAITING)
        .order_by(line.c.turn, line.c.number)
        .limit(count)
    )
    with database.read() as connection:
        return (
            {}
            if queue in connection.scalars(_resting(database)).all()
            else dict(connection.execute(query).all())
        )


def queues_in_use(connection: Connection) -> set[str]:
    return set(connection.scalars(select(line.c.queue).distinct()))


def someone_waits(database: Database, queues: list[str], tenant: str, study_id: str | None = None) -> bool:
    """Is there a job to make way for?

    A tenant's jobs that have all had a turn run to their ends instead, and so do the jobs of one study.
    """
    newcomer = line.c.attempt == 0
    if study_id:
        newcomer &= line.c.study_id.is_distinct_from(study_id)
    rival = _UNPARKED & ((line.c.tenant != tenant) | newcomer)
    with database.read() as connection:
        working = set(queues) - set(connection.scalars(_resting(database)))
        return bool(connection.scalar(select(exists().where(line.c.queue.in_(working), _WAITING, rival))))


def anyone_waits(database: Database, queues: list[str]) -> bool:
    with database.read() as connection:
        return bool(connection.scalar(select(exists().where(line.c.queue.in_(queues), claimable(database)))))


def _resting(database: Database) -> Select[str]:
    return select(pauses.c.queue).where(pauses.c.until > database.now)
