"""Reading a study and its jobs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, func, select

from apportion_store.archive.search import Page
from apportion_store.core import Store
from apportion_store.errors import NotFound
from apportion_store.jobs import JOBS, FinalStatus, Job, Status, may_be_id
from apportion_store.secret import Secret
from apportion_store.tables import job_secrets, jobs, studies

State = Literal["staging", "discarded", "accepted", FinalStatus]


class Study(NamedTuple):
    number: int
    id: str
    tenant: str
    key_id: str
    status: State
    """No caller sees one that is `staging` or `discarded`. `canceled` is set before its jobs have ended."""
    created_at: float
    finished_at: float | None = None
    deadline_at: float | None = None
    erased_at: float | None = None
    staged_at: float | None = None
    """Until it is accepted: the database's time when members were last added."""
    webhook: str | None = None
    error_code: str | None = None
    kept: int = 0
    """Members that are not erased."""
    round: int = 0
    """0 while the members run. Each later round checks a cut."""
    idempotency: bytes | None = None
    body_digest: bytes | None = None
    metadata: bytes | None = None
    secret_bytes: bytes | None = None

    @property
    def finished(self) -> bool:
        return self.finished_at is not None

    @property
    def secret(self) -> Secret:
        """Raises Erased or Damaged."""
        return Secret(self.secret_bytes)

    def read_metadata(self) -> dict[str, Any]:
        return from_json(self.secret.decrypt(self.metadata)) if self.metadata else {}


@dataclass
class Tally:
    """Of a study's jobs. `members` and `checks` count them by status."""

    members: Counter[str] = field(default_factory=Counter)
    checks: Counter[str] = field(default_factory=Counter)
    evaluated: int = 0
    planned: int = 0
    started_at: float | None = None
    model: str | None = None


STUDIES = select(*studies.c[Study._fields[:-1]], job_secrets.c.secret).join_from(
    studies, job_secrets, studies.c.number == job_secrets.c.number, isouter=True
)
"""Rows for `Study._make`."""
ACCEPTED = STUDIES.where(studies.c.staged_at.is_(None))
_JOBS_A_READ = 200


def find_study(connection: Connection, tenant: str, study_id: str) -> Study:
    named = ACCEPTED.where(studies.c.tenant == tenant, studies.c.id == study_id)
    if may_be_id(study_id) and (row := connection.execute(named).first()):
        return Study._make(row)
    raise NotFound("there is no study with this id")


def get_study(store: Store, tenant: str, study_id: str) -> Study:
    """Another tenant's study is not found."""
    with store.database.read() as connection:
        return find_study(connection, tenant, study_id)


def update_study(connection: Connection, study: Study, **columns: object) -> bool:
    """False, with nothing changed, if the study has since come to another status or round."""
    unmoved = (
        studies.c.number == study.number,
        studies.c.status == study.status,
        studies.c.round == study.round,
    )
    return bool(connection.execute(studies.update().where(*unmoved).values(columns)).rowcount)


def newest_studies(store: Store, tenant: str, cursor: str | None, limit: int) -> list[Study]:
    older = ACCEPTED.where(studies.c.tenant == tenant, studies.c.id < (cursor or "g"))
    with store.database.read() as connection:
        return [
            Study._make(row) for row in connection.execute(older.order_by(studies.c.id.desc()).limit(limit))
        ]


def in_round(study: Study, number: int) -> ColumnElement[bool]:
    """Of a row in `jobs`."""
    return _in_study(study) & (jobs.c.study_round == number)


def selection(study: Study, checks: bool, status: Status | None) -> ColumnElement[bool]:
    """Its members, or else the checks of all rounds."""
    wanted = _in_study(study) & (jobs.c.study_round > 0) if checks else in_round(study, 0)
    return wanted & (jobs.c.status == status) if status else wanted


def page_of_jobs(
    store: Store, wanted: ColumnElement[bool], cursor: str | None = None, limit: int = _JOBS_A_READ
) -> Page:
    """Oldest first, which for the members is the order in which they were posted."""
    later = JOBS.where(wanted, jobs.c.id > (cursor or "")).order_by(jobs.c.id).limit(limit + 1)
    with store.database.read() as connection:
        found = [Job._make(row) for row in connection.execute(later)]
    return Page(found[:limit], found[limit - 1].id if len(found) > limit else None)


def every_job(store: Store, wanted: ColumnElement[bool]) -> Iterator[Job]:
    """With no transaction held open in between."""
    cursor: str | None = ""
    while cursor is not None:
        page = page_of_jobs(store, wanted, cursor)
        yield from page.jobs
        cursor = page.next_cursor


def tally(store: Store, study: Study) -> Tally:
    sums = func.count(), func.sum(jobs.c.evaluated), func.sum(jobs.c.planned)
    kinds = jobs.c.study_round, jobs.c.status, jobs.c.queue
    by_kind = select(*kinds, *sums, func.min(jobs.c.started_at)).group_by(*kinds)
    with store.database.read() as connection:
        rows: Sequence[Any] = connection.execute(by_kind.where(_in_study(study))).all()
    total = Tally()
    for is_check, status, total.model, count, evaluated, planned, started_at in rows:
        (total.checks if is_check else total.members)[status] += count
        total.evaluated += evaluated
        total.planned += planned
        total.started_at = min(filter(None, [total.started_at, started_at]), default=None)
    return total


def _in_study(study: Study) -> ColumnElement[bool]:
    return (jobs.c.tenant == study.tenant) & (jobs.c.study_id == study.id)
