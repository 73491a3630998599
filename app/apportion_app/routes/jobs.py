"""Submitting, following and canceling jobs."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Body, Response
from fastapi.sse import EventSourceResponse, format_sse_event
from pydantic_core import to_json

from apportion.schema.result import PlanSummary
from apportion.schema.snapshot import shown_as
from apportion_app.auth import Call, needs
from apportion_app.bodies import JobForms, JobRequest
from apportion_app.posted import LogRoute, Posted
from apportion_app.problems import Unauthenticated, problems
from apportion_app.responses import Prefer, as_preferred, job_response
from apportion_app.submitting import IdempotencyKey, accept, accepted_response, planned
from apportion_app.views import JobView, view
from apportion_store.errors import Unavailable
from apportion_store.jobs import FINAL, Job
from apportion_store.measurements import refresh_rates
from apportion_store.queue.ending import cancel
from apportion_store.queue.retries import Idempotency

router = APIRouter(tags=["jobs"], route_class=LogRoute, responses=problems(401, 403, 422, 503))

_KEEP_ALIVE_SECONDS = 15
_EVENT = {
    "type": "object",
    "properties": {"event": {"enum": ["progress", *FINAL]}, "data": {"type": "string"}},
}
_EVENTS: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {"schema": _EVENT}}}}
JobBody = Annotated[Posted[JobRequest], shown_as(JobForms), Body()]


@router.get("/v1/jobs/{job_id}", response_model=JobView, responses=problems(404))
async def get_job(job_id: str, call: Annotated[Call, needs("status")], prefer: Prefer = None) -> Response:
    """Its status and progress. `Retry-After` is set while it is unfinished."""
    return job_response(call, await as_preferred(call, await call.job(job_id), prefer))


@router.post("/v1/jobs", status_code=202, response_model=JobView, responses=problems(413, 429))
async def submit_job(
    body: JobBody, call: Annotated[Call, needs("submit")], key: IdempotencyKey = None, prefer: Prefer = None
) -> Response:
    """A job that gets a 202 is on disk, and reaches exactly one final state."""
    idempotency = Idempotency(call.caller.tenant, key, body.content) if key else None
    return await accepted_response(call, await accept(call, planned(call, body), idempotency), prefer)


@router.post("/v1/plans", responses=problems(413))
async def plan_job_only(body: JobBody, call: Annotated[Call, needs("submit")]) -> PlanSummary:
    """What this job would do and cost. Nothing is stored, and no model is called."""
    await call.service.look_up(refresh_rates)
    return (await planned(call, body)).plan


@router.post("/v1/jobs/{job_id}/cancel", response_model=JobView, responses=problems(404))
async def cancel_job(job_id: str, call: Annotated[Call, needs("submit")]) -> Response:
    """The job in its final state: `canceled`, unless it had already ended."""
    return job_response(call, await to_thread.run_sync(cancel, call.store, await call.job(job_id)))


@router.get(
    "/v1/jobs/{job_id}/events",
    response_class=Response,
    responses=_EVENTS | problems(404),
)
async def follow_job(job_id: str, call: Annotated[Call, needs("status")]) -> Response:
    """Server-sent events with the job: `progress` at each change, then one named for its final status."""
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventSourceResponse(job_events(call, await call.job(job_id)), headers=headers)


async def job_events(call: Call, job: Job) -> AsyncIterator[bytes]:
    """Ends with the job, or when the key is revoked."""
    shown, sent_at = None, time.monotonic()
    with suppress(Unavailable, Unauthenticated):
        while True:
            if job != shown:
                data = to_json(view(job, call.caller)).decode()
                yield format_sse_event(data_str=data, event=job.status if job.finished else "progress")
                shown, sent_at = job, time.monotonic()
            elif time.monotonic() - sent_at > _KEEP_ALIVE_SECONDS:
                yield format_sse_event(comment="waiting")
                sent_at = time.monotonic()
            if job.finished:
                return
            await asyncio.sleep(0.2)
            job = await call.job(job.id)
            await call.confirm()
