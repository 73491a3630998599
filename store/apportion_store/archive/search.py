"""Finding jobs, newest first, in a time that does not grow with the archive."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVarTuple

from sqlalchemy import ColumnElement, Connection, Select, exists, func, select

from apportion_store.core import Store
from apportion_store.jobs import FINAL, JOBS, Job, id_prefix
from apportion_store.tables import jobs, tags
from apportion_store.tags import matching_tags

Columns = TypeVarTuple("Columns")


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
    """The newest `count` of a tenant's jobs whose ids lie from `low` to before `high`."""

    tenant: str
    low: str
    high: str
    count: int

    def of(self, query: Select[*Columns], job_id: ColumnElement[str] = jobs.c.id) -> Select[*Columns]:
        within = jobs.c.tenant == self.tenant, job_id >= self.low, job_id < self.high
        return query.where(*within).order_by(job_id.desc()).limit(self.count)


def search(store: Store, tenant: str, wanted: Filter, cursor: str | None = None, limit: int = 50) -> Page:
    """A cursor is the last id of the page before, so later submissions never shift a page."""
    before = "g" if wanted.created_before is None else id_prefix(wanted.created_before)
    window = _Window(tenant, id_prefix(wanted.created_from or 0), min(before, cursor or before), limit + 1)
    query = JOBS.where(jobs.c.finished_at.is_not(None)) if wanted.finished_only else JOBS
    if wanted.study_id:
        query = query.where(jobs.c.study_id == wanted.study_id, jobs.c.study_round == 0)
    with store.database.read() as connection:
        categories = None
        if (wanted.status, wanted.model, wanted.estimand, wanted.estimator) != (None,) * 4:
            categories = [category for category in _categories(connection, tenant) if wanted.admits(category)]
        if categories == []:
            return Page([], None)
        if categories and (wanted.metadata or wanted.study_id):
            query, categories = query.where(jobs.c.category.in_(categories)), None
        if wanted.metadata:
            queries = [window.of(one, tags.c.job_id) for one in _having(query, tenant, wanted.metadata)]
        elif categories:
            queries = [query.where(jobs.c.number.in_(_in_categories(connection, categories, window)))]
        else:
            queries = [window.of(query)]
        found = [Job._make(row) for one in queries for row in connection.execute(one)]
    found.sort(key=lambda job: job.id, reverse=True)
    return Page(found[:limit], found[limit - 1].id if len(found) > limit else None)


def pages(store: Store, tenant: str, wanted: Filter, size: int = 200) -> Iterator[list[Job]]:
    """Every match, with no transaction held open in between."""
    page = search(store, tenant, wanted, limit=size)
    yield page.jobs
    while page.next_cursor:
        page = search(store, tenant, wanted, page.next_cursor, size)
        yield page.jobs


def _categories(connection: Connection, tenant: str) -> Iterator[str]:
    """Each combination of status, estimand, estimator and model in use, at one index seek apiece."""
    first = select(func.min(jobs.c.category)).where(jobs.c.tenant == tenant)
    category: str | None = ""
    while category := connection.scalar(first.where(jobs.c.category > category)):
        yield category


def _in_categories(connection: Connection, categories: Sequence[str], window: _Window) -> list[int]:
    """Jobs' numbers. An index for each filter would have to scan when two common values rarely meet."""
    newest: list[tuple[str, int]] = []
    for category in categories:
        if len(newest) == window.count:
            window = replace(window, low=newest[-1][0])
        query = window.of(select(jobs.c.id, jobs.c.number).where(jobs.c.category == category))
        newest = sorted({*newest, *connection.execute(query)}, reverse=True)[: window.count]
    return [number for _, number in newest]


def _having(query: Select[*Columns], tenant: str, metadata: Mapping[str, Any]) -> list[Select[*Columns]]:
    """A query for each tag that matches the first entry, so that each reads its index in order."""
    first, *others = (matching_tags(tenant, name, value) for name, value in metadata.items())
    query = query.join(tags, tags.c.job_id == jobs.c.id)
    for digests in others:
        also = tags.alias()
        query = query.where(exists().where(also.c.digest.in_(digests), also.c.job_id == jobs.c.id))
    return [query.where(tags.c.digest == digest) for digest in first]
