"""Jobs with all that derive from them, and how far a legal hold reaches among these."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from sqlalchemy import Connection, Select, select, text

from apportion_store.core import Store
from apportion_store.jobs import JOBS, Job
from apportion_store.tables import jobs

# SQLite uses a partial index only for its own words, and SQLAlchemy would write `on_hold = 1`.
_ON_HOLD = text("on_hold")


def family(connection: Connection, roots: Iterable[Job]) -> list[Job]:
    """As they are now, parents before their children."""
    found: dict[int, Job] = {}
    wanted = jobs.c.number.in_([job.number for job in roots])
    while generation := [Job._make(row) for row in connection.execute(JOBS.where(wanted))]:
        found |= {job.number: job for job in generation}
        wanted = jobs.c.parent_id.in_([job.id for job in generation])
    return [found[number] for number in sorted(found)]


def keepers(
    members: Sequence[Job], stays: Callable[[Job], bool] = attrgetter("on_hold")
) -> dict[str, list[str]]:
    """A job that stays keeps itself and its ancestors. For each kept job of a family: those that keep it."""
    kept: dict[str, list[str]] = defaultdict(list)
    for member in reversed(members):
        if stays(member):
            kept[member.id].append(member.id)
        if member.id in kept and member.parent_id:
            kept[member.parent_id] += kept[member.id]
    return dict(kept)


def inherited_holds(store: Store, roots: Sequence[Job]) -> dict[str, list[str]]:
    """For each job that inherits any: the jobs derived from it that have a hold."""
    with store.database.read() as connection:
        kept = keepers(family(connection, roots))
    others = {job.id: [one for one in kept.get(job.id, ()) if one != job.id] for job in roots}
    return {job_id: holders for job_id, holders in others.items() if holders}


def held_numbers(tenant: str) -> Select[int]:
    """Of the jobs with a hold of their own or an inherited one."""
    own = select(jobs.c.number, jobs.c.parent_id).where(jobs.c.tenant == tenant)
    held = own.where(_ON_HOLD).cte(recursive=True)
    return select(held.union(own.join(held, jobs.c.id == held.c.parent_id)).c.number)
