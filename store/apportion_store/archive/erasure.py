"""Erasure removes a job's text and secret, and those of the jobs derived from it. Signed records stay."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from sqlalchemy import Connection, exists

from apportion.schema.snapshot import Scalar
from apportion_store.archive.access import record_access
from apportion_store.archive.chain import append_record, record_at
from apportion_store.archive.envelopes import ERASURE, link, statement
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


@dataclass
class Report:
    """Every job that matched, and every job derived from one, is in one of the two."""

    erased: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)


def erase_job(store: Store, caller: Caller, job: Job) -> None:
    if _erase(store, job, caller.key_id, all_or_none=True).held:
        raise OnHold("this job, or one derived from it, is under a legal hold; an admin must lift it first")
    store.database.scrub()


def erase_study(store: Store, caller: Caller, study: Study) -> None:
    """Each member in turn, and with the last the study's own text."""
    refusal = OnHold(
        "a job of this study, or one derived from it, is under a legal hold; an admin must lift it"
    )
    members = in_round(study, 0) & jobs.c.erased_at.is_(None)
    for member in every_job(store, members):
        with store.database.read() as connection:
            if any(one.on_hold for one in _family(connection, member)):
                raise refusal
    stop_study(store, study)
    held = [bool(_erase(store, member, caller.key_id).held) for member in every_job(store, members)]
    store.database.scrub()
    # A hold was placed meanwhile.
    if any(held):
        raise refusal


def erase_matching(store: Store, caller: Caller, metadata: Mapping[str, Scalar]) -> Report:
    reports = [
        _erase(store, job, caller.key_id)
        for page in pages(store, caller.tenant, Filter(metadata=metadata))
        for job in page
        if not _has_other_text(job, metadata)
    ]
    _erase_metadata_of_studies(store, caller.tenant, metadata)
    store.database.scrub()
    erased = dict.fromkeys(job_id for one in reports for job_id in one.erased)
    held = dict.fromkeys(job_id for one in reports for job_id in one.held if job_id not in erased)
    return Report(list(erased), list(held))


def _erase_metadata_of_studies(store: Store, tenant: str, metadata: Mapping[str, Scalar]) -> None:
    """A study that matches lives on if some members are held, or have other values of their own."""
    labelled = ACCEPTED.where(studies.c.tenant == tenant, studies.c.metadata.is_not(None))
    with store.database.read() as connection:
        found = [Study._make(row) for row in connection.execute(labelled)]
    asked = [matching_tags(tenant, name, value) for name, value in metadata.items()]
    for study in found:
        with suppress(Damaged, Erased):
            own = {tag(tenant, "metadata", name, value) for name, value in study.read_metadata().items()}
            if not any(map(own.isdisjoint, asked)) and not _has_other_text(study, metadata):
                with store.database.write() as connection:
                    connection.execute(studies.update().where(studies.c.id == study.id).values(metadata=None))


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


def _erase(store: Store, job: Job, key_id: str | None, *, all_or_none: bool = False) -> Report:
    """A hold spares its job and that job's ancestors. A caller cancels unfinished jobs; retention waits."""
    while True:
        with store.database.write() as connection:
            lock_tenant(connection, job.tenant)
            family = [member for member in _family(connection, job) if not member.erased_at]
            spared: set[str | None] = set()
            for member in reversed(family):
                if member.on_hold or member.id in spared:
                    spared |= {member.id, member.parent_id}
            free = [] if spared and all_or_none else [member for member in family if member.id not in spared]
            if not (unfinished := [member for member in free if not member.finished]):
                for member in free:
                    _destroy(store, connection, member, key_id)
                return Report([one.id for one in free], [one.id for one in family if one.id in spared])
        if key_id is None:
            return Report()
        for member in unfinished:
            cancel(store, member)


def _family(connection: Connection, job: Job) -> list[Job]:
    """The job and all that derive from it, parents before their children."""
    family = [job_by_number(connection, job.number)]
    for member in family:
        family.extend(map(Job._make, connection.execute(JOBS.where(jobs.c.parent_id == member.id))))
    return family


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
