"""From a body to an accepted job."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from fastapi import Response

from apportion.errors import RequestError
from apportion.plan import Plan, make_plan
from apportion.schema.parsing import parse
from apportion_app.auth import Call
from apportion_app.bodies import JobRequest, read_body
from apportion_app.responses import as_preferred, job_response
from apportion_store.core import Store
from apportion_store.errors import Unavailable
from apportion_store.keys import Caller
from apportion_store.queue.submission import Submission

# Planning a body this small takes less time than handing it to a thread.
_SMALL_BODY_BYTES = 2048
IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Posting the same key and body again returns the first job.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
}


def plan_job(store: Store, caller: Caller, body: bytes) -> Submission:
    request = parse(JobRequest, body)
    return submission_for(store, caller, body, request, make_plan(request, store.settings))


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


async def planned(call: Call) -> Submission:
    body = await read_body(call.request, call.store.settings.max_body_bytes)
    if len(body) <= _SMALL_BODY_BYTES:
        # Concurrent requests then plan one after another, while that code is in the processor's cache.
        await asyncio.sleep(0)
        return plan_job(call.store, call.caller, body)
    return await call.service.compute(plan_job, call.store, call.caller, body)


async def accept(call: Call, submission: Submission) -> Response:
    if (key := call.request.headers.get("idempotency-key")) is not None:
        if not 1 <= len(key) <= 255:
            raise RequestError("Idempotency-Key", "use 1 to 255 characters")
        submission = replace(submission, idempotency_key=key)
    job = await call.service.intake.accept(submission)
    # The job is accepted by now, so an outage during the wait must not look like a refusal.
    with suppress(Unavailable):
        job = await as_preferred(call, job)
    return job_response(call, job, 202)
