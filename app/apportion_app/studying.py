"""From a body to a study's plan, or to an accepted study."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import IO, Any, cast

from apportion.bill.forecast import forecast
from apportion.bill.tariff import Spend
from apportion.errors import RequestError
from apportion.games.checkpoints import checkpointed
from apportion.media.inline import SizeLimit
from apportion.schema.parsing import parse
from apportion.studies.check_costs import check_cost
from apportion.studies.members import design_study, plan_member
from apportion.studies.reading import Entry, StudyFile
from apportion.studies.totals import PlannedMember, StudyPlan, add_up
from apportion_app.auth import Call
from apportion_app.bodies import StudySettings
from apportion_app.posted import too_much_text
from apportion_app.spool import Spool
from apportion_app.submitting import check_webhook
from apportion_store.core import Store
from apportion_store.keys import Caller
from apportion_store.measurements import refresh_rates
from apportion_store.queue.admission import admit
from apportion_store.studies.acceptance import Proposal, accept_study, enrolment, first_study
from apportion_store.studies.records import Study
from apportion_store.tenants import get_tenant

Chosen = Mapping[str, Mapping[str, Any]]
"""Keys that replace the file's own, for each section of `config`."""


class PostedStudy(StudyFile):
    """Within the service's limits. Reading it stops when its caller hangs up."""

    def __init__(self, store: Store, caller: Caller, body: Spool, chosen: Chosen | None = None) -> None:
        self._store, self._catalog = store, store.settings.catalog_of(caller.tenant)
        limit = SizeLimit(store.settings.max_body_bytes, store.settings.max_media_bytes)
        super().__init__(cast(IO[bytes], body), limit)
        if len(json.dumps(self.settings, ensure_ascii=False)) > limit.text:
            raise too_much_text(limit.text)
        parse(StudySettings, self.settings)
        own = self.settings.get("config", {})
        self.config = own | {name: own.get(name, {}) | keys for name, keys in (chosen or {}).items()}
        self.asked = parse(StudySettings, self.settings | {"config": self.config})
        check_webhook(store, caller, self.asked.webhook)

    def __iter__(self) -> Iterator[Entry]:
        most = self._store.settings.max_unfinished_jobs
        for entry in checkpointed(super().__iter__()):
            if entry.index == most:
                remedy = "divide it, or have the operator raise `max_unfinished_jobs`"
                raise RequestError(entry.place, f"a study has at most {most} conversations; {remedy}")
            yield entry

    def members(self) -> Iterator[PlannedMember]:
        refresh_rates(self._store)
        rates = self._store.rates
        design = design_study(self, self.asked.config, self._catalog)
        for entry in self:
            body, plan = plan_member(entry, self.asked, design, self._catalog)
            yield PlannedMember(
                body, plan, forecast(plan, rates), check_cost(plan, entry.index, design, rates)
            )


def plan_study(store: Store, caller: Caller, body: Spool) -> StudyPlan:
    return add_up(PostedStudy(store, caller, body).members())


async def accepted_study(call: Call, body: Spool, key: str | None, chosen: Chosen | None = None) -> Study:
    threads = call.service.study_planners
    study = await call.compute(threads, submit_study, call.store, call.caller, body, key, chosen)
    call.service.intake.dispatch_all()
    call.request.scope["study_id"] = study.id
    return study


def submit_study(
    store: Store, caller: Caller, body: Spool, idempotency_key: str | None, chosen: Chosen | None = None
) -> Study:
    proposal = Proposal(caller, body.sha256.digest(), idempotency_key)
    with store.database.read() as connection:
        if first := first_study(connection, proposal):
            return first
    posted = PostedStudy(store, caller, body, chosen)
    # Planning takes long, so what would be refused after it is refused before it too.
    with store.database.read() as connection:
        admit(store, connection, get_tenant(connection, caller.tenant), posted.count, Spend())
    asked = posted.asked.model_dump(include={"metadata", "deadline_seconds", "webhook"})
    members = (enrolment(caller, index, member) for index, member in enumerate(posted.members()))
    return accept_study(store, replace(proposal, **asked), members)
