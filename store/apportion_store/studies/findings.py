"""A study's summary and comparisons, made from the results of the members that are not erased."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, select

from apportion.games.checkpoints import checkpointed
from apportion.schema.result import Result
from apportion.schema.study import Comparison, Summary
from apportion.studies.comparison import compare
from apportion.studies.cut import Inquiry, with_cut
from apportion.studies.recurrence import Member
from apportion.studies.summary import summarize
from apportion_store.archive.access import log_access
from apportion_store.core import Store
from apportion_store.errors import Damaged, Erased, Unavailable
from apportion_store.jobs import Job, read_part
from apportion_store.keys import Caller
from apportion_store.secret import Secret
from apportion_store.studies.records import Study, every_job, get_study, in_round
from apportion_store.tables import findings, jobs
from apportion_store.tenants import get_tenant

_SUMMARIZED = TypeAdapter(tuple[Summary, Inquiry])


@dataclass(frozen=True)
class Results:
    """Of the jobs of a round that had succeeded at one moment, in order, read afresh each time."""

    store: Store
    study: Study
    round: int
    chain_length: int

    @classmethod
    def so_far(cls, store: Store, study: Study, round: int = 0) -> "Results":
        with store.database.read() as connection:
            return cls(store, study, round, get_tenant(connection, study.tenant).chain_length)

    def __iter__(self) -> Iterator[Member]:
        for job in checkpointed(self.jobs()):
            with suppress(Erased, Damaged, ValidationError):
                result = Result.model_validate_json(read_part(self.store, job, "result"))
                yield Member(job.study_index or 0, job.id, result)

    def jobs(self) -> Iterator[Job]:
        succeeded = (jobs.c.status == "succeeded") & (jobs.c.manifest_position <= self.chain_length)
        return every_job(
            self.store, in_round(self.study, self.round) & succeeded & jobs.c.erased_at.is_(None)
        )

    def joint_secret(self) -> tuple[Secret, int]:
        """Made of every job's secret, so that erasing any one job destroys it. With the number of jobs."""
        joined, count = hashlib.sha512(), 0
        for job in self.jobs():
            joined.update(job.secret_bytes or b"")
            count += 1
        return Secret(joined.digest()), count


def summarized(store: Store, study: Study) -> tuple[Summary, Inquiry]:
    """Before any check of the cut. A stored copy serves for as long as the same members have a result."""
    results, own = Results.so_far(store, study), findings.c.study_id == study.id
    secret, count = results.joint_secret()
    with store.database.read() as connection:
        stored = connection.scalar(select(findings.c.summary).where(own))
    with suppress(Damaged, ValidationError):
        return _SUMMARIZED.validate_json(secret.decrypt(stored or b""))
    summary, inquiry = summarize(lambda: results)
    if unread := count - summary.conversations:
        summary.notes.append(f"{unread} of the members' results cannot be read, and are left out.")
    copy = secret.encrypt(_SUMMARIZED.dump_json((summary, inquiry)))
    with store.database.write() as connection:
        connection.execute(findings.update().where(own).values(summary=copy))
    return summary, inquiry


def stored_inquiry(connection: Connection, study: Study) -> Inquiry | None:
    stored = connection.scalar(select(findings.c.inquiry).where(findings.c.study_id == study.id))
    return Inquiry.model_validate_json(study.secret.decrypt(stored)) if stored else None


def disclose_summary(store: Store, caller: Caller, study: Study) -> Summary:
    _require_text([study])
    summary, _ = summarized(store, study)
    with store.database.read() as connection:
        inquiry = stored_inquiry(connection, study)
    _log_read(store, caller, [study])
    return with_cut(summary, inquiry) if inquiry else summary


def disclose_comparison(store: Store, caller: Caller, first: Study, second: Study) -> Comparison:
    _require_text([first, second])
    both = Results.so_far(store, first), Results.so_far(store, second)
    comparison = compare(lambda: _pairs(*both))
    _log_read(store, caller, [first, second])
    return comparison


def _pairs(first: Iterable[Member], second: Iterable[Member]) -> Iterator[tuple[Member, Member]]:
    others = iter(second)
    other = next(others, None)
    for one in first:
        while other and other.index < one.index:
            other = next(others, None)
        if other and other.index == one.index:
            yield one, other


def _require_text(read: list[Study]) -> None:
    if any(study.erased_at for study in read):
        raise Erased("this study's text was erased; its jobs' manifests and envelopes remain")


def _log_read(store: Store, caller: Caller, read: list[Study]) -> None:
    """What was read must not quote a member that has been erased in the meantime."""
    if any(get_study(store, study.tenant, study.id).kept != study.kept for study in read):
        raise Unavailable("members of this study are being erased; ask again shortly", "an erasure")
    log_access(store, caller, "summary", read)
