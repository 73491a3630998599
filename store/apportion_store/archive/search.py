"""Finding jobs, newest first, in a time that does not grow with the archive."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sqlalchemy import Connection, Exists, Select, exists, func, select

from apportion_store.archive.families import held_numbers
from apportion_store.core import Store
from apportion_store.jobs import FINAL, JOBS, Job, id_prefix
from apportion_store.tables import jobs, tags
from apportion_store.tags import matching_tags

Custody = Literal["held", "erased"]
_IDS_A_READ = 500


@dataclass(frozen=True)
class Filter:
    status: str | None = None
    model: str | None = None
    """A `model_id`, or `kind:model_id`."""
    estimand: str | None = None
    estimator: str | None = None
    created_from: float | None = None
    created_before: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    finished_only: bool = False
    study_id: str | None = None
    """Its members, without the jobs that check its cut."""
    only: Custody | None = None
    """`held` includes the jobs that inherit a hold."""

    def admits(self, category: str) -> bool:
        status, estimand, estimator, model = category.split(" ", 3)
        return (
            self.status in (None, status)
            and self.estimand in (None, estimand)
            and self.estimator in (None, estimator)
            and self.model in (None, model, model.partition(":")[2])
            and (status in FINAL or not self.finished_only)
        )


@dataclass(frozen=True)
class Page:
    jobs: list[Job]
    next_cursor: str | None


@dataclass(frozen=True)
class _Window:
    """The ids from `low` to before `high`."""

    low: str
    high: str

    def of(self, ids: Select[str]) -> Select[str]:
        return ids.where(ids.selected_columns[0] >= self.low, ids.selected_columns[0] < self.high)


def search(store: Store, tenant: str, wanted: Filter, cursor: str | None = None, limit: int = 50) -> Page:
    """A cursor is the last id of the page before, so later submissions never shift a page."""
    window = _window(wanted, before=cursor)
    with store.database.read() as connection:
        ids = _first(connection, _selections(connection, tenant, wanted), window, limit + 1, newest=True)
    return Page(jobs_with_ids(store, tenant, ids[:limit]), ids[limit - 1] if len(ids) > limit else None)


def previous_cursor(store: Store, tenant: str, wanted: Filter, cursor: str, limit: int) -> str | None:
    """Of the page before the one that `cursor` leads to. None if that is the first page."""
    window = _window(wanted, start=cursor)
    with store.database.read() as connection:
        ids = _first(connection, _selections(connection, tenant, wanted), window, limit + 1, newest=False)
    return ids[limit] if len(ids) > limit else None


def count(store: Store, tenant: str, wanted: Filter, most: int) -> int:
    """It stops at `most`, since counting reads every match."""
    window, found = _window(wanted), 0
    with store.database.read() as connection:
        for ids in _selections(connection, tenant, wanted):
            rest = window.of(ids).order_by(ids.selected_columns[0].desc()).limit(most - found)
            found += connection.execute(select(func.count()).select_from(rest.subquery())).scalar_one()
    return found


def jobs_with_ids(store: Store, tenant: str, ids: Sequence[str]) -> list[Job]:
    """In the order of the ids. One that the tenant does not have is left out."""
    own = JOBS.where(jobs.c.tenant == tenant)
    found: dict[str, Job] = {}
    with store.database.read() as connection:
        for start in range(0, len(ids), _IDS_A_READ):
            rows = connection.execute(own.where(jobs.c.id.in_(ids[start : start + _IDS_A_READ])))
            found |= {row.id: Job._make(row) for row in rows}
    return [found[job_id] for job_id in ids if job_id in found]


def pages(store: Store, tenant: str, wanted: Filter, size: int = 200) -> Iterator[list[Job]]:
    """Every match, with no transaction held open in between."""
    page = search(store, tenant, wanted, limit=size)
    yield page.jobs
    while page.next_cursor:
        page = search(store, tenant, wanted, page.next_cursor, size)
        yield page.jobs


def _window(wanted: Filter, start: str = "", before: str | None = None) -> _Window:
    high = "g" if wanted.created_before is None else id_prefix(wanted.created_before)
    return _Window(max(id_prefix(wanted.created_from or 0), start), min(high, before or high))


def _selections(connection: Connection, tenant: str, wanted: Filter) -> list[Select[str]]:
    """Queries that share out the ids of the matches, so that each reads one index in order."""
    held, erased = wanted.only == "held", wanted.only == "erased"
    if erased and wanted.metadata:
        # Metadata goes with erasure.
        return []
    # Holds are few. With no condition on the tenant, no other index can lead.
    ids = select(jobs.c.id).where(
        jobs.c.number.in_(held_numbers(tenant)) if held else jobs.c.tenant == tenant
    )
    if erased:
        ids = ids.where(jobs.c.erased_at.is_not(None), ~jobs.c.on_hold)
    if wanted.finished_only:
        ids = ids.where(jobs.c.finished_at.is_not(None))
    if wanted.study_id:
        ids = ids.where(jobs.c.study_id == wanted.study_id, jobs.c.study_round == 0)
    if erased or (wanted.status, wanted.model, wanted.estimand, wanted.estimator) != (None,) * 4:
        categories = [category for category in _categories(connection, tenant) if wanted.admits(category)]
        if not (categories and (held or wanted.metadata or wanted.study_id)):
            # An index for each filter would have to scan when two common values rarely meet.
            return [ids.where(jobs.c.category == category) for category in categories]
        ids = ids.where(jobs.c.category.in_(categories))
    entries = [matching_tags(tenant, name, value) for name, value in wanted.metadata.items()]
    if held or not entries:
        return [ids.where(*map(_has_one_of, entries))]
    ids = ids.join(tags, tags.c.job_id == jobs.c.id).where(*map(_has_one_of, entries[1:]))
    return [ids.with_only_columns(tags.c.job_id).where(tags.c.digest == digest) for digest in entries[0]]


def _first(
    connection: Connection, selections: Sequence[Select[str]], window: _Window, size: int, *, newest: bool
) -> list[str]:
    """The newest ids of the window, or else the oldest, in that order."""
    found: list[str] = []
    for ids in selections:
        if len(found) == size:
            window = replace(window, low=found[-1]) if newest else replace(window, high=found[-1])
        order = ids.selected_columns[0].desc() if newest else ids.selected_columns[0]
        more = connection.scalars(window.of(ids).order_by(order).limit(size))
        found = sorted({*found, *more}, reverse=newest)[:size]
    return found


def _categories(connection: Connection, tenant: str) -> Iterator[str]:
    """Each combination of status, estimand, estimator and model in use, at one index seek apiece."""
    first = select(func.min(jobs.c.category)).where(jobs.c.tenant == tenant)
    category: str | None = ""
    while category := connection.scalar(first.where(jobs.c.category > category)):
        yield category


def _has_one_of(digests: Sequence[bytes]) -> Exists:
    own = tags.alias()
    return exists().where(own.c.digest.in_(digests), own.c.job_id == jobs.c.id)
