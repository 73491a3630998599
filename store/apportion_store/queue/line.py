"""The order in which a model's jobs run: tenants take turns, and each keeps its own order."""

from sqlalchemy import Connection, exists, select

from apportion_store.tables import jobs, line

# Between one tenant's jobs, which leaves room for a newcomer.
STEP = 2
_WAITING = line.c.lease_until.is_(None)


def next_turn(connection: Connection, queue: str, tenant: str) -> int:
    """Behind the tenant's own jobs. A tenant with none comes second in line, however long the line is."""
    turns = select(line.c.turn).where(line.c.queue == queue).limit(1)
    head = connection.scalar(turns.where(_WAITING).order_by(line.c.turn))
    own_last = connection.scalar(turns.where(line.c.tenant == tenant).order_by(line.c.turn.desc()))
    return max((head or 0) + 1, (own_last or 0) + STEP)


def front(connection: Connection, queue: str, count: int) -> dict[str, int]:
    """The next jobs' numbers by id, in order."""
    query = (
        select(jobs.c.id, line.c.number)
        .join_from(line, jobs, line.c.number == jobs.c.number)
        .where(line.c.queue == queue, _WAITING)
        .order_by(line.c.turn, line.c.number)
        .limit(count)
    )
    return dict(connection.execute(query).all())


def queues_in_use(connection: Connection) -> set[str]:
    return set(connection.scalars(select(line.c.queue).distinct()))


def someone_waits(connection: Connection, queues: list[str], tenant: str) -> bool:
    """Is there a job to make way for? A tenant's jobs that have all had a turn run to their ends instead."""
    rival = (line.c.tenant != tenant) | (line.c.attempt == 0)
    return bool(connection.scalar(select(exists().where(line.c.queue.in_(queues), _WAITING, rival))))
