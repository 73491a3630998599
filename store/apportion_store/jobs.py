"""Reading a job and what is stored with it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Literal, NamedTuple, get_args

from pydantic_core import from_json
from sqlalchemy import Connection, bindparam, func, select

from apportion.stages import Stage
from apportion_store.core import Store
from apportion_store.errors import Damaged, Erased, NoResult, NotFound, Unfinished
from apportion_store.secret import Secret
from apportion_store.tables import contents, job_secrets, jobs, ledger_chunks

FinalStatus = Literal["succeeded", "failed", "canceled"]
Status = Literal["queued", "running", FinalStatus]
FINAL: tuple[FinalStatus, ...] = get_args(FinalStatus)
Part = Literal["request", "plan", "result"]


class Job(NamedTuple):
    number: int
    id: str
    tenant: str
    key_id: str
    status: Status
    queue: str
    """The declaration's name."""
    model: str
    """`kind:model_id`, as in the manifest. It differs from `queue` where a kind takes any id."""
    estimand: str
    estimator: str
    planned: int
    evaluated: int
    created_at: float
    started_at: float | None = None
    finished_at: float | None = None
    deadline_at: float | None = None
    erased_at: float | None = None
    parent_id: str | None = None
    webhook: str | None = None
    on_hold: bool = False
    error_code: str | None = None
    error_message: bytes | None = None
    metadata: bytes | None = None
    manifest_position: int | None = None
    erasure_position: int | None = None
    study_id: str | None = None
    study_index: int | None = None
    """Of its snapshot in the study, from 0."""
    study_round: int | None = None
    """0 for a member. A job of a later round checks the study's cut on the member that is its parent."""
    stage: Stage | None = None
    expected_seconds: float | None = None
    worked_seconds: float | None = None
    """In all attempts, up to the last commit."""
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

    def read_error(self) -> str | None:
        return self.secret.decrypt(self.error_message).decode() if self.error_message else None


JOBS = select(*jobs.c[Job._fields[:-1]], job_secrets.c.secret).join_from(
    jobs, job_secrets, jobs.c.number == job_secrets.c.number, isouter=True
)
"""Rows for `Job._make`."""
# Built once, because every poll runs it.
_BY_ID = JOBS.where(jobs.c.tenant == bindparam("tenant"), jobs.c.id == bindparam("id"))
_CHUNKS_A_READ = 32


def id_prefix(seconds: float) -> str:
    """Ids start with their time, so one index serves order, cursors and time ranges."""
    return f"{min(max(round(seconds * 1e6), 0), 16**14 - 1):014x}"


def new_id(seconds: float) -> str:
    return id_prefix(seconds) + os.urandom(9).hex()


def may_be_id(text: str) -> bool:
    return text.isascii() and text.isalnum()


def find_job(connection: Connection, tenant: str, job_id: str) -> Job:
    if may_be_id(job_id) and (row := connection.execute(_BY_ID, {"tenant": tenant, "id": job_id}).first()):
        return Job._make(row)
    raise NotFound("there is no job with this id")


def job_by_number(connection: Connection, number: int) -> Job:
    return Job._make(connection.execute(JOBS.where(jobs.c.number == number)).one())


def update_job(connection: Connection, number: int, **columns: object) -> None:
    connection.execute(jobs.update().where(jobs.c.number == number), columns)


def get_job(store: Store, tenant: str, job_id: str) -> Job:
    """Another tenant's job is not found."""
    with store.database.read() as connection:
        return find_job(connection, tenant, job_id)


def require_finished(job: Job) -> None:
    if not job.finished:
        raise Unfinished(f"the job is still {job.status}; poll it, or send `Prefer: wait=30`")


def require_success(job: Job) -> None:
    require_finished(job)
    if job.erased_at:
        raise Erased
    if job.status != "succeeded":
        raise NoResult(f"the job has no result: its status is {job.status}; the job's `error` says why")


def part_of(connection: Connection, job: Job, part: Part) -> bytes:
    stored = connection.scalar(select(contents.c[part]).where(contents.c.number == job.number))
    if stored is None:
        if job_by_number(connection, job.number).erased_at:
            raise Erased
        raise Damaged(f"this job's {part} is missing; restore it from a backup")
    return job.secret.decrypt(stored)


def read_part(store: Store, job: Job, part: Part) -> bytes:
    """JSON. To show it to a caller, use `archive.access.disclose`, which logs the read."""
    with store.database.read() as connection:
        return part_of(connection, job, part)


def split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    return (line for chunk in chunks for line in BytesIO(chunk))


@dataclass(frozen=True)
class StoredLedger:
    """A ledger's chunks, read afresh each time: a large one does not fit in the API's memory."""

    store: Store
    job: Job

    def __iter__(self) -> Iterator[bytes]:
        yield from read_ledger(self.store, self.job)
        # An erasure meanwhile must not pass for the ledger's end.
        if get_job(self.store, self.job.tenant, self.job.id).erased_at:
            raise Erased

    def size(self) -> int:
        total = select(func.sum(func.length(ledger_chunks.c.lines)))
        with self.store.database.read() as connection:
            return connection.scalar(total.where(ledger_chunks.c.number == self.job.number)) or 0


def read_ledger(store: Store, job: Job) -> Iterator[bytes]:
    """The ledger's chunks in order, each of whole lines."""
    secret, first = job.secret, 0
    own = select(ledger_chunks.c.lines).where(ledger_chunks.c.number == job.number)
    while True:
        rest = own.where(ledger_chunks.c.position >= first).order_by(ledger_chunks.c.position)
        with store.database.read() as connection:
            chunks = connection.scalars(rest.limit(_CHUNKS_A_READ)).all()
        yield from map(secret.decrypt, chunks)
        if len(chunks) < _CHUNKS_A_READ:
            return
        first += len(chunks)
