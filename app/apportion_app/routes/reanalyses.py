"""Jobs derived from archived ones."""

import json
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Body, Response

from apportion.games.ledger import Ledger
from apportion.reanalysis import derive
from apportion.report.audit import distinct_evaluations
from apportion.schema.request import posted_snapshot
from apportion_app.apart import apart
from apportion_app.auth import Call, needs
from apportion_app.bodies import Handling, ReanalysisRequest
from apportion_app.posted import Posted, PostedRoute
from apportion_app.problems import problems
from apportion_app.responses import Prefer
from apportion_app.submitting import IdempotencyKey, accept, accepted_response, submission_for
from apportion_app.views import JobView
from apportion_store.archive.access import log_access
from apportion_store.archive.manifests import read_manifest
from apportion_store.core import Store
from apportion_store.errors import NoResult
from apportion_store.jobs import Job, read_ledger, read_part, require_success, split_lines
from apportion_store.keys import Caller
from apportion_store.measurements import refresh_rates
from apportion_store.plans import stored_plan
from apportion_store.queue.retries import Idempotency
from apportion_store.queue.submission import Submission

router = APIRouter(tags=["jobs"], route_class=PostedRoute, responses=problems(401, 403, 422, 503))


@router.post(
    "/v1/jobs/{job_id}/reanalyses",
    status_code=202,
    response_model=JobView,
    responses=problems(404, 409, 410, 413, 429),
)
async def reanalyze_job(
    job_id: str,
    body: Annotated[Posted[ReanalysisRequest], Body()],
    call: Annotated[Call, needs("submit", "read")],
    key: IdempotencyKey = None,
    prefer: Prefer = None,
) -> Response:
    """A job that starts from this one's ledger: another estimand or value function, or a larger budget."""
    parent = await call.job(job_id)
    idempotency = Idempotency(call.caller.tenant, key, body.content, parent.id) if key else None
    planning = call.compute(
        call.service.planners, lambda: apart(plan_reanalysis, call.store, parent, call.caller, body.parse())
    )
    return await accepted_response(call, await accept(call, planning, idempotency), prefer)


def plan_reanalysis(store: Store, parent: Job, caller: Caller, asked: ReanalysisRequest) -> Submission:
    """The child stores a whole request of its own, so that its bundle needs no other."""
    require_success(parent)
    parent_plan = stored_plan(store, parent)
    if not read_manifest(store, parent)["ledger_kept"]:
        raise NoResult('this job kept no ledger (`archive.path` was ""); submit it again instead')
    plan, lines = derive(
        parent_plan,
        Ledger(split_lines(read_ledger(store, parent))),
        asked.explanation,
        store.settings.catalog_of(caller.tenant),
    )
    metadata = parent.read_metadata() if asked.metadata is None else asked.metadata
    whole = {
        "snapshot": posted_snapshot(read_part(store, parent, "request")),
        "config": plan.config.model_dump(mode="json"),
        "metadata": metadata,
        **asked.model_dump(include=set(Handling.model_fields), exclude_none=True),
    }
    refresh_rates(store)
    body, start = json.dumps(whole).encode(), Ledger(lines, brief=True)
    submission = submission_for(store, caller, body, asked, metadata, plan, start)
    log_access(store, caller, "reanalyze", [parent])
    n = plan.task.n
    undrawn = min(max(len(start.payoffs) - distinct_evaluations(n, start), 0), 2**n - plan.evaluations)
    return replace(submission, parent_id=parent.id, ledger=lines, undrawn=undrawn)
