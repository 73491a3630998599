"""Checking a study's cut in rounds of ordinary jobs. Each is a child of the member that it scores.

Every step is one transaction that holds only if the study has not moved on, so any process may take it.
"""

import json
import time
from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import select

from apportion.bill.forecast import forecast
from apportion.errors import RequestError
from apportion.schema.result import PlanSummary
from apportion.studies.check_costs import CheckCost
from apportion.studies.check_plans import plan_check
from apportion.studies.cut import Check, Inquiry, advance
from apportion.studies.totals import PlannedMember
from apportion_store.core import Store
from apportion_store.errors import Damaged, Erased
from apportion_store.jobs import Job, job_by_number, read_part
from apportion_store.keys import Caller
from apportion_store.queue.line import unpark_next
from apportion_store.studies.acceptance import Enrolment, Seating, batches, enrolment
from apportion_store.studies.findings import Results, stored_inquiry, summarized
from apportion_store.studies.records import Study, every_job, in_round, update_study
from apportion_store.tables import findings, jobs
from apportion_store.tenants import lock_tenant, update_tenant


def check_further(store: Store, study: Study) -> bool:
    """Take the next step for a study that has no unfinished job. False if there is none."""
    with store.database.read() as connection:
        inquiry = stored_inquiry(connection, study)
    if inquiry is None:
        _open_round(store, study, summarized(store, study)[1])
        return True
    if not (checks := {check.member: check for check in inquiry.checks}):
        return False
    begun = {job.study_index: job.finished for job in every_job(store, in_round(study, study.round))}
    missing = {index: check for index, check in checks.items() if index not in begun}
    too_late = study.deadline_at and study.deadline_at < time.time()
    if (too_late or not _submit(store, study, missing)) and all(begun.values()):
        results = {one.index: one.result for one in Results.so_far(store, study, study.round)}
        _open_round(store, study, advance(inquiry, results))
    return True


def _open_round(store: Store, study: Study, inquiry: Inquiry) -> None:
    stored = study.secret.encrypt(inquiry.model_dump_json().encode())
    with store.database.write() as connection:
        if update_study(connection, study, round=study.round + 1):
            connection.execute(
                findings.update().where(findings.c.study_id == study.id).values(inquiry=stored)
            )


def _submit(store: Store, study: Study, checks: dict[int, Check]) -> bool:
    """Whether any could be planned. They are part of what was admitted with the study."""
    planned, seating = False, Seating(study)
    wanted = in_round(study, 0) & jobs.c.study_index.in_(checks)
    members = {job.study_index: job for job in every_job(store, wanted)}
    for batch in batches(_planned(store, members, checks)):
        planned = True
        with store.database.write() as connection:
            tenant = lock_tenant(connection, study.tenant)
            if not update_study(connection, study, round=study.round):
                break
            begun = set(connection.scalars(select(jobs.c.study_index).where(in_round(study, study.round))))
            new = [
                one
                for one in batch
                if one.study_index not in begun
                and not job_by_number(connection, members[one.study_index].number).erased_at
            ]
            seating.add(connection, new, staged=False)
            update_tenant(connection, tenant.name, unfinished=tenant.unfinished + len(new))
            unpark_next(connection, study.id)
    return planned


def _planned(store: Store, members: dict[int | None, Job], checks: dict[int, Check]) -> Iterator[Enrolment]:
    """One that cannot be made is left out, and so counts as failed."""
    for index, check in checks.items():
        member = members[index]
        with suppress(Erased, Damaged, RequestError):
            request = json.loads(read_part(store, member, "request"))
            summary = PlanSummary.model_validate_json(read_part(store, member, "plan"))
            body, plan = plan_check(request, summary, check, store.settings.catalog_of(member.tenant))
            caller = Caller(member.key_id, member.tenant, frozenset())
            planned = PlannedMember(body, plan, forecast(plan, store.rates), CheckCost())
            yield enrolment(caller, index, planned, member.id)
