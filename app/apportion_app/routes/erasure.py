"""Erasure, legal holds and the access log."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Body, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from apportion_app.auth import Call, needs
from apportion_app.bodies import ErasureRequest
from apportion_app.filters import JobId
from apportion_app.posted import Posted, PostedRoute
from apportion_app.problems import problems
from apportion_app.responses import job_response
from apportion_app.views import JobView
from apportion_store.archive import erasure
from apportion_store.archive.access import Action, read_access_log
from apportion_store.times import timestamp

router = APIRouter(tags=["erasure"], route_class=PostedRoute, responses=problems(401, 403, 422, 503))


class AccessQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    job_id: JobId | None = None
    cursor: int | None = Field(None, ge=0, lt=2**53)
    limit: int = Field(100, ge=1, le=1000)


class AccessEntry(BaseModel):
    at: str | None
    key_id: str | None = Field(description="Null when the retention period erased the job.")
    action: Action
    job_id: str = Field(description="A study's id, if the study was erased or its summary read.")


class AccessPage(BaseModel):
    items: list[AccessEntry]
    next_cursor: int | None


@router.delete("/v1/jobs/{job_id}", status_code=204, responses=problems(404, 409))
def erase_job(job_id: str, call: Annotated[Call, needs("erase")]) -> None:
    """Erase its text and that of derived jobs, canceling any that are unfinished. Signed records stay."""
    erasure.erase_job(call.store, call.caller, call.job_now(job_id))


@router.post("/v1/erasures", responses=problems(413))
async def erase_matching_jobs(
    body: Annotated[Posted[ErasureRequest], Body()], call: Annotated[Call, needs("erase")]
) -> erasure.Report:
    """Erase every job with this metadata, except those under a legal hold. It is safe to repeat."""
    asked = await call.compute(call.service.planners, body.parse)
    return await to_thread.run_sync(erasure.erase_matching, call.store, call.caller, asked.metadata)


@router.put("/v1/jobs/{job_id}/hold", response_model=JobView, responses=problems(404, 410))
def place_hold(job_id: str, call: Annotated[Call, needs("admin")]) -> Response:
    """Keep this job, and those that it derives from, from erasure and retention."""
    return job_response(call, erasure.set_hold(call.store, call.caller, call.job_now(job_id), True))


@router.delete("/v1/jobs/{job_id}/hold", response_model=JobView, responses=problems(404, 410))
def lift_hold(job_id: str, call: Annotated[Call, needs("admin")]) -> Response:
    return job_response(call, erasure.set_hold(call.store, call.caller, call.job_now(job_id), False))


@router.get("/v1/access-log")
def list_access(query: Annotated[AccessQuery, Query()], call: Annotated[Call, needs("admin")]) -> AccessPage:
    """Reads of conversation text, erasures and holds, newest first."""
    found = read_access_log(call.store, call.caller.tenant, query.job_id, query.cursor, query.limit + 1)
    page = found[: query.limit]
    items = [
        AccessEntry(at=timestamp(one.at), key_id=one.key_id, action=one.action, job_id=one.job_id)
        for one in page
    ]
    return AccessPage(items=items, next_cursor=page[-1].number if len(found) > query.limit else None)
