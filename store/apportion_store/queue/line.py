"""The order in which a model's jobs run: tenants take turns, and each keeps its own order."""

from sqlalchemy import bindparam, func, select

from apportion_store.database.base import Session
from apportion_store.tables import jobs, line

# Between one tenant's jobs, which leaves room for a newcomer.
STEP = 2
_WAITING = (line.c.queue == bindparam("queue"), line.c.lease_until.is_(None))
_ENDS = select(
    select(line.c.turn).where(*_WAITING).order_by(line.c.turn).limit(1).scalar_subquery(),
    select(func.max(line.c.turn))
    .where(line.c.queue == bindparam("queue"), line.c.tenant == bindparam("tenant"))
    .scalar_subquery(),
)
_FRONT = (
    select(jobs.c.id, line.c.number)
    .join_from(line, jobs, line.c.number == jobs.c.number)
    .where(*_WAITING)
    .order_by(line.c.turn, line.c.number)
    .limit(bindparam("count"))
)
_RIVAL = (
    select(line.c.number)
    .where(*_WAITING, (line.c.tenant != bindparam("tenant")) | (line.c.attempt == 0))
    .limit(1)
)


def next_turn(session: Session, queue: str, tenant: str) -> int:
    """Behind the tenant's own jobs. A tenant with none comes second in line, however long the line is."""
    head, own_last = session.rows(_ENDS, queue=queue, tenant=tenant)[0]
    return max((head or 0) + 1, (own_last or 0) + STEP)


def front(session: Session, queue: str, count: int) -> dict[str, int]:
    """The next jobs' numbers by id, in order."""
    return dict(session.rows(_FRONT, queue=queue, count=count))


def queues_in_use(session: Session) -> set[str]:
    return set(session.column(select(line.c.queue).distinct()))


def someone_waits(session: Session, queues: list[str], tenant: str) -> bool:
    """Is there a job to make way for? A tenant's jobs that have all had a turn run to their ends instead."""
    return any(session.value(_RIVAL, queue=queue, tenant=tenant) for queue in queues)
