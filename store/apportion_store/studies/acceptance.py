"""Accepting a study whole, with no long transaction.

Its members are staged a few at a time: filed under a name that no tenant can have, and withheld from
workers. One short commit then hands them all to the tenant.
"""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from apportion.bill.tariff import Spend
from apportion.errors import RequestError
from apportion.plan import Plan
from apportion.studies.totals import PlannedMember
from apportion.subjects.conversation import ConversationSubject
from apportion_store.caps import check_cap, hold
from apportion_store.core import Store
from apportion_store.errors import Unavailable
from apportion_store.jobs import new_id
from apportion_store.keys import Caller
from apportion_store.queue.admission import admit
from apportion_store.queue.line import PARKED, WITHHELD, unpark_next
from apportion_store.queue.submission import Rows, Submission, insert_rows, new_job, new_secret
from apportion_store.secret import ERASED_SECRET, Secret
from apportion_store.studies.records import ACCEPTED, Study, find_study, update_study
from apportion_store.tables import contents, findings, job_secrets, jobs, line, studies, tags
from apportion_store.tags import tag
from apportion_store.tenants import lock_tenant, update_tenant

_JOBS_A_COMMIT = 100
_BYTES_A_COMMIT = 2**20
_SECONDS_A_COMMIT = 5
_TURNS_OF_A_KIN = 2**28


class Enrolment(NamedTuple):
    """A job for a study."""

    submission: Submission
    study_index: int
    kin: bytes
    """Of its system prompt and tools. Jobs that share them run in a row, while a worker has their keys."""
    estimate: Spend
    """With its part of the checks of the cut."""


def enrolment(caller: Caller, index: int, member: PlannedMember, parent_id: str | None = None) -> Enrolment:
    body, plan, expected, checks = member
    request = json.dumps(body, ensure_ascii=False).encode()
    submission = Submission(
        caller,
        request,
        expected.shown_in(plan.summary()),
        expected,
        plan.declaration.name,
        plan.request.metadata,
        parent_id=parent_id,
    )
    return Enrolment(submission, index, _kin(plan), expected.spend + checks.spend)


def _kin(plan: Plan) -> bytes:
    if not isinstance(plan.subject, ConversationSubject):
        return b""
    prompt = plan.subject.game.prompt
    opening = takewhile(lambda message: message.role in ("system", "developer"), prompt.messages)
    return prompt._replace(messages=tuple(opening)).digest()


@dataclass(frozen=True)
class Proposal:
    caller: Caller
    body_digest: bytes
    idempotency_key: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    deadline_seconds: float | None = None
    webhook: str | None = None

    @property
    def idempotency(self) -> bytes | None:
        return tag(self.caller.tenant, "idempotency", self.idempotency_key) if self.idempotency_key else None


class Seating:
    """Makes a study's jobs, parked in line by kin, and within that by index."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._kins: dict[bytes, int] = {}

    def add(self, connection: Connection, batch: Iterable[Enrolment], *, staged: bool) -> None:
        study = self._study
        rows: Rows = defaultdict(list)
        for submission, index, kin, _ in batch:
            turn = PARKED + self._kins.setdefault(kin, len(self._kins)) * _TURNS_OF_A_KIN + index
            withheld = {"lease_until": WITHHELD, "deadline_at": None} if staged else {}
            new_job(
                connection,
                submission,
                rows,
                {"turn": turn, **withheld},
                tenant=_staging_name(study) if staged else study.tenant,
                deadline_at=study.deadline_at,
                study_id=study.id,
                study_index=index,
                study_round=study.round,
            )
        insert_rows(connection, rows)


def accept_study(store: Store, proposal: Proposal, members: Iterable[Enrolment]) -> Study:
    """The new study, or the one that its idempotency key names. If this raises, nothing stays."""
    planned = batches(members)
    # Surveying the conversations may take so long that a study begun before it would look abandoned.
    first_batch = next(planned)
    study = _begin(store, proposal)
    try:
        seating, size, estimate = Seating(study), 0, Spend()
        for batch in chain([first_batch], planned):
            with store.database.write() as connection:
                # Both are asked again at the end, which a study need not be planned to.
                if first := first_study(connection, proposal):
                    return first
                check_cap(store, connection, study.tenant, estimate, whole=False)
                _update_staged(connection, study, staged_at=store.database.now)
                seating.add(connection, batch, staged=True)
            size += len(batch)
            estimate = sum((one.estimate for one in batch), estimate)
        return _publish(store, proposal, study, size, estimate)
    finally:
        # What an outage leaves here is found later, as after a crash.
        with suppress(Unavailable), store.database.write() as connection:
            update_study(connection, study, status="discarded")


def first_study(connection: Connection, proposal: Proposal) -> Study | None:
    """None if the idempotency key is new."""
    keyed = ACCEPTED.where(studies.c.idempotency == proposal.idempotency)
    if not (row := proposal.idempotency and connection.execute(keyed).first()):
        return None
    study = Study._make(row)
    if study.secret.decrypt(study.body_digest or b"") != proposal.body_digest:
        raise RequestError("Idempotency-Key", "this key was used with another body; use a new key")
    return study


def batches(enrolments: Iterable[Enrolment]) -> Iterator[list[Enrolment]]:
    """Each is small enough for one short commit, and was quick to plan."""
    batch: list[Enrolment] = []
    size, begun = 0, time.monotonic()
    for one in enrolments:
        batch.append(one)
        size += len(one.submission.request)
        if (
            len(batch) == _JOBS_A_COMMIT
            or size > _BYTES_A_COMMIT
            or time.monotonic() - begun > _SECONDS_A_COMMIT
        ):
            yield batch
            batch, size, begun = [], 0, time.monotonic()
    if batch:
        yield batch


def discard_some(store: Store, study: Study) -> None:
    """Remove a few members of a study that was refused or abandoned, and with the last of them the study."""
    some = select(jobs.c.number, jobs.c.id).where(jobs.c.tenant == _staging_name(study)).limit(_JOBS_A_COMMIT)
    with store.database.write() as connection:
        if not update_study(connection, study, status="discarded"):
            return
        staged = dict(connection.execute(some).all())
        for table in (jobs, contents, line):
            connection.execute(table.delete().where(table.c.number.in_(staged)))
        connection.execute(tags.delete().where(tags.c.job_id.in_(staged.values())))
        secrets = job_secrets.update().where(job_secrets.c.number.in_([study.number, *staged]))
        connection.execute(secrets.values(secret=ERASED_SECRET))
        if not staged:
            connection.execute(studies.delete().where(studies.c.number == study.number))


def _staging_name(study: Study) -> str:
    return f"staged {study.id}"


def _begin(store: Store, proposal: Proposal) -> Study:
    now = round(time.time(), 6)
    with store.database.write() as connection:
        number, secret_bytes = new_secret(connection)
        secret = Secret(secret_bytes)
        row: dict[str, Any] = {
            "number": number,
            "id": new_id(now),
            "tenant": proposal.caller.tenant,
            "key_id": proposal.caller.key_id,
            "status": "staging",
            "created_at": now,
            "deadline_at": proposal.deadline_seconds and now + proposal.deadline_seconds,
            "webhook": proposal.webhook,
            "body_digest": secret.encrypt(proposal.body_digest),
            "metadata": secret.encrypt(json.dumps(proposal.metadata).encode()) if proposal.metadata else None,
        }
        connection.execute(studies.insert().values(staged_at=store.database.now, **row))
    return Study(**row, secret_bytes=secret_bytes)


def _update_staged(connection: Connection, study: Study, **columns: object) -> None:
    if not update_study(connection, study, **columns):
        raise Unavailable(
            "the service stalled while it read this study; post it again", "staging was given up"
        )


def _publish(store: Store, proposal: Proposal, study: Study, size: int, estimate: Spend) -> Study:
    with store.database.write() as connection:
        tenant = lock_tenant(connection, study.tenant)
        if first := first_study(connection, proposal):
            return first
        tenant = admit(store, connection, tenant, size, estimate)
        update_tenant(connection, tenant.name, unfinished=tenant.unfinished)
        hold(store, connection, tenant.name, study.id, estimate)
        _update_staged(
            connection, study, status="accepted", staged_at=None, kept=size, idempotency=proposal.idempotency
        )
        connection.execute(findings.insert().values(study_id=study.id))
        connection.execute(
            jobs.update().where(jobs.c.tenant == _staging_name(study)).values(tenant=tenant.name)
        )
        in_line = line.update().where(line.c.study_id == study.id)
        connection.execute(in_line.values(lease_until=None, deadline_at=study.deadline_at))
        unpark_next(connection, study.id)
        return find_study(connection, study.tenant, study.id)
