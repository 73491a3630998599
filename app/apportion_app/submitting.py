"""From a body to an accepted job."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import Header, Response
from pydantic.json_schema import SkipJsonSchema

from apportion.errors import RequestError
from apportion.plan import Plan, make_plan
from apportion_app.auth import Call
from apportion_app.bodies import JobRequest
from apportion_app.posted import Posted
from apportion_app.responses import Prefer, as_preferred, job_response
from apportion_store.core import Store
from apportion_store.errors import Unavailable
from apportion_store.keys import Caller
from apportion_store.queue.submission import Submission

IdempotencyKey = Annotated[
    str | SkipJsonSchema[None],
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="Posting the same key and body again returns the first job.",
    ),
]


def plan_job(store: Store, caller: Caller, body: Posted[JobRequest]) -> Submission:
    request = body.parse()
    return submission_for(store, caller, body.content, request, make_plan(request, store.settings))


def submission_for(store: Store, caller: Caller, body: bytes, request: JobRequest, plan: Plan) -> Submission:
    if request.webhook is not None:
        own = [
            name for name, endpoint in store.settings.webhooks.items() if caller.tenant in endpoint.tenants
        ]
        if request.webhook not in own:
            remedy = f"choose one of {', '.join(own)}" if own else "ask the operator to declare one"
            raise RequestError("webhook", f"no endpoint of this name is declared for you; {remedy}")
    return Submission(
        caller,
        body,
        plan.summary(),
        plan.declaration.name,
        request.metadata,
        deadline_seconds=request.deadline_seconds,
        webhook=request.webhook,
    )


async def accept(call: Call, submission: Submission, key: IdempotencyKey, prefer: Prefer) -> Response:
    job = await call.service.intake.accept(replace(submission, idempotency_key=key))
    # The job is accepted by now, so an outage during the wait must not look like a refusal.
    with suppress(Unavailable):
        job = await as_preferred(call, job, prefer)
    return job_response(call, job, 202)
