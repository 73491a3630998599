"""From a body to an accepted job."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import Header, Response
from pydantic.json_schema import SkipJsonSchema

from apportion.bill.forecast import forecast
from apportion.errors import RequestError
from apportion.games.ledger import Ledger
from apportion.plan import Plan, make_plan
from apportion.schema.snapshot import Scalar
from apportion_app.auth import Call
from apportion_app.bodies import Handling, JobRequest
from apportion_app.posted import Posted, too_much_text
from apportion_app.problems import Unauthenticated
from apportion_app.responses import Prefer, as_preferred, job_response
from apportion_store.core import Store
from apportion_store.errors import Unavailable
from apportion_store.jobs import Job
from apportion_store.keys import Caller
from apportion_store.queue.retries import Idempotency, get_first_job
from apportion_store.queue.submission import Submission

# Planning a body this small takes less time than handing it to a thread.
_SMALL_BODY_BYTES = 2048
IdempotencyKey = Annotated[
    str | SkipJsonSchema[None],
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="Posting the same key and body again returns the first job or study.",
    ),
]


async def planned(call: Call, body: Posted[JobRequest]) -> Submission:
    if len(body.content) <= _SMALL_BODY_BYTES and call.service.has_tokenizers:
        # Concurrent requests then plan one after another, while that code is in the processor's cache.
        await asyncio.sleep(0)
        return plan_job(call.store, call.caller, body)
    return await call.compute(call.service.planners, plan_job, call.store, call.caller, body)


def plan_job(store: Store, caller: Caller, body: Posted[JobRequest]) -> Submission:
    request, limit = body.parse(), store.settings.max_body_bytes
    # Only a log holds media. Elsewhere, what looks like them is text.
    if len(body.content) > limit and (
        request.snapshot.features is not None
        or request.snapshot.payoffs is not None
        or len(request.config.model_dump_json(exclude_unset=True)) > limit
    ):
        raise too_much_text(limit)
    plan = make_plan(request, store.settings.catalog_of(caller.tenant))
    return submission_for(store, caller, body.content, request, request.metadata, plan)


def submission_for(
    store: Store,
    caller: Caller,
    body: bytes,
    handling: Handling,
    metadata: dict[str, Scalar],
    plan: Plan,
    start: Ledger | None = None,
) -> Submission:
    """`start` is what a reanalysis inherits."""
    check_webhook(store, caller, handling.webhook)
    expected = forecast(plan, store.rates, start)
    return Submission(
        caller,
        body,
        expected.shown_in(plan.summary()),
        expected,
        plan.declaration.name,
        metadata,
        deadline_seconds=handling.deadline_seconds,
        webhook=handling.webhook,
    )


def check_webhook(store: Store, caller: Caller, webhook: str | None) -> None:
    own = [name for name, endpoint in store.settings.webhooks.items() if caller.tenant in endpoint.tenants]
    if webhook is not None and webhook not in own:
        remedy = f"choose one of {', '.join(own)}" if own else "ask the operator to declare one"
        raise RequestError("webhook", f"no endpoint of this name is declared for you; {remedy}")


async def accept(call: Call, planning: Awaitable[Submission], idempotency: Idempotency | None) -> Job:
    try:
        submission = await planning
    except RequestError:
        # The first post may have been accepted under other models or limits, and a retry must learn of it.
        if idempotency and (
            first := await call.compute(call.service.planners, get_first_job, call.store, idempotency)
        ):
            return first
        raise
    return await call.service.intake.accept(replace(submission, idempotency=idempotency))


async def accepted_response(call: Call, job: Job, prefer: Prefer) -> Response:
    # The job is accepted by now, so what cuts the wait short must not look like a refusal.
    with suppress(Unavailable, Unauthenticated):
        job = await as_preferred(call, job, prefer)
    return job_response(call, job, 202)
