"""Erasure removes a job's text and secret, and those of the jobs derived from it. Signed records stay."""

import time
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import NamedTuple

from sqlalchemy import Connection, exists

from apportion.schema.snapshot import Scalar
from apportion_store.archive.access import record_access
from apportion_store.archive.chain import append_record, record_at
from apportion_store.archive.envelopes import ERASURE, link, statement
from apportion_store.archive.families import family, keepers
from apportion_store.archive.search import Filter, pages
from apportion_store.core import Store
from apportion_store.errors import Damaged, Erased, OnHold
from apportion_store.jobs import JOBS, Job, job_by_number, update_job
from apportion_store.keys import Caller
from apportion_store.queue.ending import cancel
from apportion_store.secret import ERASED_SECRET
from apportion_store.studies.ending import stop_study
from apportion_store.studies.records import ACCEPTED, Study, every_job, find_study, in_round
from apportion_store.tables import (
    contents,
    findings,
    job_secrets,
    jobs,
    ledger_chunks,
    studies,
    tags,
    tenants,
)
from apportion_store.tags import matching_tags, tag
from apportion_store.tenants import lock_tenant
from apportion_store.times import timestamp

# The members of a study that is not accepted yet belong to no tenant.
_UNERASED = (
    JOBS.join(contents, contents.c.number == jobs.c.number)
    .where(exists().where(tenants.c.name == jobs.c.tenant))
    .order_by(contents.c.number)
)
_ROOTS_A_READ = 200


@dataclass
class Report:
    """Every job that matched, and every job derived from one, is in one of the two."""

    erased: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)


class Forecast(NamedTuple):
    """What erasing some jobs would do to them and to those derived from them."""

    going: list[Job]
    held: list[Job]


Confirmed = Container[str] | None
"""The ids of the jobs and studies that someone has agreed to lose. Any other stays, as if it were held."""


def forecast(store: Store, roots: Iterable[Job]) -> Forecast:
    """Newest first. Jobs that are erased already are left out."""
    rest = iter(roots)
    found: dict[str, Job] = {}
    held: set[str] = set()
    while some := list(islice(rest, _ROOTS_A_READ)):
        with store.database.read() as connection:
            members = [member for member in family(connection, some) if not member.erased_at]
        found |= {member.id: member for member in members}
        held |= set(keepers(members))
    newest = [found[job_id] for job_id in sorted(found, reverse=True)]
    return Forecast([job for job in newest if job.id not in held], [job for job in newest if job.id in held])


def erase_job(store: Store, caller: Caller, job: Job, confirmed: Confirmed = None) -> None:
    if _erase(store, job, caller.key_id, confirmed, all_or_none=True).held:
        raise OnHold("this job, or one derived from it, is under a legal hold; an admin must lift it first")
    store.database.scrub()


def unerased_members(store: Store, study: Study) -> Iterator[Job]:
    return every_job(store, in_round(study, 0) & jobs.c.erased_at.is_(None))


def erase_study(store: Store, caller: Caller, study: Study, confirmed: Confirmed = None) -> None:
    """Each member in turn, and with the last the study's own text."""
    refusal = OnHold(
        "a job of this study, or one derived from it, is under a legal hold; an admin must lift it"
    )
    if forecast(store, unerased_members(store, study)).held:
        raise refusal
    stop_study(store, study)
    held = [bool(_erase(store, job, caller.key_id, confirmed).held) for job in unerased_members(store, study)]
    store.database.scrub()
    # A hold was placed meanwhile.
    if any(held):
        raise refusal


def erase_matching(
    store: Store, caller: Caller, metadata: Mapping[str, Scalar], confirmed: Confirmed = None
) -> Report:
    found = matching_jobs(store, caller.tenant, metadata)
    reports = [_erase(store, job, caller.key_id, confirmed) for job in found]
    # A study that matches lives on if some members are held, or have other values of their own.
    for study in matching_studies(store, caller.tenant, metadata):
        if confirmed is None or study.id in confirmed:
            with store.database.write() as connection:
                connection.execute(studies.update().where(studies.c.id == study.id).values(metadata=None))
    store.database.scrub()
    erased = dict.fromkeys(job_id for one in reports for job_id in one.erased)
    held = dict.fromkeys(job_id for one in reports for job_id in one.held if job_id not in erased)
    return Report(list(erased), list(held))


def matching_jobs(store: Store, tenant: str, metadata: Mapping[str, Scalar]) -> Iterator[Job]:
    found = (job for page in pages(store, tenant, Filter(metadata=metadata)) for job in page)
    return (job for job in found if not _has_other_text(job, metadata))


def matching_studies(store: Store, tenant: str, metadata: Mapping[str, Scalar]) -> Iterator[Study]:
    labelled = ACCEPTED.where(studies.c.tenant == tenant, studies.c.metadata.is_not(None))
    with store.database.read() as connection:
        found = [Study._make(row) for row in connection.execute(labelled)]
    asked = [matching_tags(tenant, name, value) for name, value in metadata.items()]
    for study in found:
        with suppress(Damaged, Erased):
            own = {tag(tenant, "metadata", name, value) for name, value in study.read_metadata().items()}
            if not any(map(own.isdisjoint, asked)) and not _has_other_text(study, metadata):
                yield study


def _has_other_text(job: Job | Study, metadata: Mapping[str, Scalar]) -> bool:
    """The search takes "2" and "2.0" for one number. Where both are text, they name two things."""
    with suppress(Damaged, Erased):
        pairs = [(value, metadata.get(name)) for name, value in job.read_metadata().items()]
        return any(isinstance(own, str) and isinstance(asked, str) and own != asked for own, asked in pairs)
    return False


def erase_expired(store: Store) -> None:
    """Erase the finished jobs submitted more than `retention_days` ago. Numbers follow submission."""
    if store.settings.retention_days is None:
        return
    cutoff = time.time() - store.settings.retention_days * 86_400
    after, erased = 0, False
    while True:
        with store.database.read() as connection:
            oldest = map(
                Job._make, connection.execute(_UNERASED.where(contents.c.number > after).limit(200)).all()
            )
        if not (expired := list(takewhile(lambda job: job.created_at < cutoff, oldest))):
            break
        for job in expired:
            erased |= bool(_erase(store, job, key_id=None).erased)
        after = expired[-1].number
    if erased:
        store.database.scrub()


def set_hold(store: Store, caller: Caller, job: Job, on_hold: bool) -> Job:
    with store.database.write() as connection:
        lock_tenant(connection, job.tenant)
        if job_by_number(connection, job.number).erased_at:
            raise Erased
        update_job(connection, job.number, on_hold=on_hold)
        record_access(connection, caller.key_id, "hold" if on_hold else "release", [job])
        return job_by_number(connection, job.number)


def _erase(
    store: Store, job: Job, key_id: str | None, confirmed: Confirmed = None, *, all_or_none: bool = False
) -> Report:
    """A hold spares its job and that job's ancestors. A caller cancels unfinished jobs; retention waits."""

    def stays(member: Job) -> bool:
        return member.on_hold or (confirmed is not None and member.id not in confirmed)

    while True:
        with store.database.write() as connection:
            lock_tenant(connection, job.tenant)
            members = [member for member in family(connection, [job]) if not member.erased_at]
            spared = keepers(members, stays)
            free = [] if spared and all_or_none else [member for member in members if member.id not in spared]
            if not (unfinished := [member for member in free if not member.finished]):
                for member in free:
                    _destroy(store, connection, member, key_id)
                return Report([one.id for one in free], [one.id for one in members if one.id in spared])
        if key_id is None:
            return Report()
        for member in unfinished:
            cancel(store, member)


def _destroy(store: Store, connection: Connection, job: Job, key_id: str | None) -> None:
    now = time.time()
    manifest = b""
    # A damaged record is no reason to keep the text.
    with suppress(Damaged):
        manifest = record_at(connection, job.tenant, job.manifest_position).payload
    subject = {"name": "manifest", "digest": {"sha256": link(manifest)}}
    reason = "request" if key_id else "retention"
    erasure = {"job_id": job.id, "erased_at": timestamp(now), "reason": reason, "key_id": key_id}
    position = append_record(store, connection, job.tenant, statement(ERASURE, [subject], erasure))
    # A built-in model goes by the name that the caller gave it.
    without_text = {"metadata": None, "error_message": None, "model": job.queue}
    update_job(connection, job.number, erased_at=now, erasure_position=position, **without_text)
    _overwrite_secret(connection, job.number)
    connection.execute(contents.delete().where(contents.c.number == job.number))
    connection.execute(ledger_chunks.delete().where(ledger_chunks.c.number == job.number))
    connection.execute(tags.delete().where(tags.c.job_id == job.id))
    record_access(connection, key_id, "erase", [job])
    if job.study_id and job.study_round == 0:
        _leave_study(connection, find_study(connection, job.tenant, job.study_id), key_id)


def _leave_study(connection: Connection, study: Study, key_id: str | None) -> None:
    """A study's own text goes with its last member."""
    row, found = studies.update().where(studies.c.id == study.id), findings.c.study_id == study.id
    connection.execute(row.values(kept=study.kept - 1))
    connection.execute(findings.update().where(found).values(summary=None))
    if study.kept == 1:
        connection.execute(
            row.values(erased_at=time.time(), metadata=None, idempotency=None, body_digest=None)
        )
        connection.execute(findings.delete().where(found))
        _overwrite_secret(connection, study.number)
        record_access(connection, key_id, "erase", [study])


def _overwrite_secret(connection: Connection, number: int) -> None:
    connection.execute(
        job_secrets.update().where(job_secrets.c.number == number).values(secret=ERASED_SECRET)
    )
