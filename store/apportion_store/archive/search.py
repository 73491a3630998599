"""Finding jobs, newest first, in a time that does not grow with the archive."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Select, bindparam, exists, func, select

from apportion_store.core import Store
from apportion_store.database.base import Session
from apportion_store.jobs import FINAL, JOBS, Job, id_prefix, job_by_number, tag
from apportion_store.tables import jobs, tags

_OWN = jobs.c.tenant == bindparam("tenant")
_NEXT_CATEGORY = select(func.min(jobs.c.category)).where(_OWN, jobs.c.category > bindparam("after"))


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


def _newest(query: Select[Any], job_id: ColumnElement[str]) -> Select[Any]:
    within = job_id >= bindparam("low"), job_id < bindparam("high")
    return query.where(*within).order_by(job_id.desc()).limit(bindparam("count"))


_ALL = _newest(JOBS.where(_OWN), jobs.c.id)
_FINISHED = _ALL.where(jobs.c.finished_at.is_not(None))
_IN_CATEGORY = _newest(
    select(jobs.c.id, jobs.c.number).where(_OWN, jobs.c.category == bindparam("category")), jobs.c.id
)


def search(store: Store, tenant: str, wanted: Filter, cursor: str | None = None, limit: int = 50) -> Page:
    """A cursor is the last id of the page before, so later submissions never shift a page."""
    before = "g" if wanted.created_before is None else id_prefix(wanted.created_before)
    bounds = {
        "tenant": tenant,
        "low": id_prefix(wanted.created_from or 0),
        "high": min(before, cursor or before),
        "count": limit + 1,
    }
    with store.database.read() as session:
        categories = None
        if (wanted.status, wanted.model, wanted.estimand, wanted.estimator) != (None,) * 4:
            categories = [category for category in _categories(session, tenant) if wanted.admits(category)]
        rows: Sequence[tuple[Any, ...]]
        if categories == []:
            rows = []
        elif wanted.metadata:
            rows = session.rows(_by_metadata(tenant, wanted, categories), **bounds)
        elif categories:
            rows = _by_category(session, categories, bounds)
        else:
            rows = session.rows(_FINISHED if wanted.finished_only else _ALL, **bounds)
    found = [Job._make(row) for row in rows[:limit]]
    return Page(found, found[-1].id if len(rows) > limit else None)


def pages(store: Store, tenant: str, wanted: Filter, size: int = 200) -> Iterator[list[Job]]:
    """Every match, with no transaction held open in between."""
    page = search(store, tenant, wanted, limit=size)
    yield page.jobs
    while page.next_cursor:
        page = search(store, tenant, wanted, page.next_cursor, size)
        yield page.jobs


def _categories(session: Session, tenant: str) -> Iterator[str]:
    """Each combination of status, estimand, estimator and model in use, at one index seek apiece."""
    category = ""
    while category := session.value(_NEXT_CATEGORY, tenant=tenant, after=category):
        yield category


def _by_category(session: Session, categories: Sequence[str], bounds: dict[str, Any]) -> list[Job]:
    """An index for each filter would have to scan when two common values rarely meet."""
    newest: list[tuple[Any, ...]] = []
    for category in categories:
        low = newest[-1][0] if len(newest) == bounds["count"] else bounds["low"]
        more = session.rows(_IN_CATEGORY, **{**bounds, "low": low}, category=category)
        newest = sorted({*newest, *more}, reverse=True)[: bounds["count"]]
    return [job_by_number(session, number) for _, number in newest]


def _by_metadata(tenant: str, wanted: Filter, categories: Sequence[str] | None) -> Select[Any]:
    first, *others = (tag(tenant, "metadata", name, value) for name, value in wanted.metadata.items())
    query = JOBS.join(tags, tags.c.job_id == jobs.c.id).where(_OWN, tags.c.digest == first)
    for digest in others:
        also = tags.alias()
        query = query.where(exists().where(also.c.digest == digest, also.c.job_id == jobs.c.id))
    if categories:
        query = query.where(jobs.c.category.in_([bindparam(None, one) for one in categories]))
    if wanted.finished_only:
        query = query.where(jobs.c.finished_at.is_not(None))
    return _newest(query, tags.c.job_id)
