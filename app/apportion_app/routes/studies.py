"""Submitting, following, reading, canceling and erasing studies."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from apportion.schema.study import Comparison, Summary
from apportion.studies.rows import table_of
from apportion.studies.totals import StudyPlan
from apportion_app import studying
from apportion_app.auth import Call, needs
from apportion_app.bodies import StudyRequest
from apportion_app.filters import Paging
from apportion_app.posted import body_pieces
from apportion_app.problems import Unauthenticated, problems
from apportion_app.responses import JSON, JSON_LINES, NOT_MODIFIED, Prefer, as_preferred, download, tagged
from apportion_app.routes.lists import JobPage
from apportion_app.spool import Spool, spool_in
from apportion_app.spreadsheets import csv_pieces
from apportion_app.study_views import StudyView, page_of_studies, study_view
from apportion_app.submitting import IdempotencyKey
from apportion_app.views import listed
from apportion_store.archive import erasure
from apportion_store.errors import Unavailable
from apportion_store.jobs import Status
from apportion_store.studies.ending import stop_study
from apportion_store.studies.findings import disclose_comparison, disclose_summary
from apportion_store.studies.records import Study, get_study, page_of_jobs, selection

router = APIRouter(tags=["studies"], responses=problems(401, 403, 422, 503))

_JSON_FORM = {"schema": {"$ref": f"#/components/schemas/{StudyRequest.__name__}"}}
_LINES_FORM = {"schema": {"type": "string", "format": "binary"}}
_POSTED = {"requestBody": {"required": True, "content": {JSON: _JSON_FORM, JSON_LINES: _LINES_FORM}}}
_FINDINGS = download("text/csv") | problems(404, 410) | NOT_MODIFIED
_WHILE_CANCELING = ["wait=5"]
Submitter = Annotated[Call, needs("submit")]


class StudyPage(BaseModel):
    items: list[StudyView]
    next_cursor: str | None


class JobsQuery(Paging):
    status: Status | None = None
    checks: bool = Field(False, description="List the jobs that check the cut, and not the members.")


class FormatQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal["json", "csv"] = "json"


async def _spooled(call: Submitter) -> AsyncIterator[Spool]:
    with spool_in(call.store.settings.data_dir) as spool:
        async for piece in body_pieces(call.request, call.store.settings.max_study_bytes, "max_study_bytes"):
            spool.append(piece)
        yield spool


StudyBody = Annotated[Spool, Depends(_spooled)]


@router.post(
    "/v1/studies",
    status_code=202,
    response_model=StudyView,
    responses=problems(413, 429),
    openapi_extra=_POSTED,
)
async def submit_study(
    call: Submitter, body: StudyBody, key: IdempotencyKey = None, prefer: Prefer = None
) -> Response:
    """Many conversations under one config, as JSON or JSON Lines. All become jobs, or none does."""
    study = await studying.accepted_study(call, body, key)
    # The study is accepted by now, so what cuts the wait short must not look like a refusal.
    with suppress(Unavailable, Unauthenticated):
        study = await as_preferred(call, study, prefer)
    return await _study_response(call, study, 202)


@router.post("/v1/study-plans", responses=problems(413), openapi_extra=_POSTED)
async def plan_study_only(call: Submitter, body: StudyBody) -> StudyPlan:
    """What this study would do and cost. Nothing is stored, and no model is called."""
    return await call.compute(call.service.study_planners, studying.plan_study, call.store, call.caller, body)


@router.get("/v1/studies", response_model=StudyPage, responses=NOT_MODIFIED)
def list_studies(query: Annotated[Paging, Query()], call: Annotated[Call, needs("manifests")]) -> Response:
    """Newest first."""
    items, next_cursor = page_of_studies(call.store, call.caller, query)
    return tagged(call.request, to_json({"items": items, "next_cursor": next_cursor}))


@router.get("/v1/studies/{study_id}", name="get_study", response_model=StudyView, responses=problems(404))
async def follow_study(
    study_id: str, call: Annotated[Call, needs("status")], prefer: Prefer = None
) -> Response:
    """Its status, and counts of its jobs. `Retry-After` is set while it is unfinished."""
    return await _study_response(call, await as_preferred(call, await call.study(study_id), prefer))


@router.get("/v1/studies/{study_id}/jobs", response_model=JobPage, responses=problems(404) | NOT_MODIFIED)
def list_study_jobs(
    study_id: str, query: Annotated[JobsQuery, Query()], call: Annotated[Call, needs("manifests")]
) -> Response:
    """In the order in which they were posted."""
    wanted = selection(get_study(call.store, call.caller.tenant, study_id), query.checks, query.status)
    page = page_of_jobs(call.store, wanted, query.cursor, query.limit)
    items = [listed(job, call.caller) for job in page.jobs]
    return tagged(call.request, to_json({"items": items, "next_cursor": page.next_cursor}))


@router.get("/v1/studies/{study_id}/summary", response_model=Summary, responses=_FINDINGS)
async def get_summary(
    study_id: str,
    query: Annotated[FormatQuery, Query()],
    call: Annotated[Call, needs("read")],
    prefer: Prefer = None,
) -> Response:
    """Each player that recurs, over the members that have a result so far, and what is safe to cut."""
    study = await as_preferred(call, await call.study(study_id), prefer)
    summary = await call.compute(call.service.readers, disclose_summary, call.store, call.caller, study)
    return _findings_response(call, "summary", summary, query)


@router.get("/v1/studies/{study_id}/comparisons/{other_id}", response_model=Comparison, responses=_FINDINGS)
async def compare_studies(
    study_id: str, other_id: str, query: Annotated[FormatQuery, Query()], call: Annotated[Call, needs("read")]
) -> Response:
    """Two studies of the same conversations in the same order, player by player."""
    both = await call.study(study_id), await call.study(other_id)
    comparison = await call.compute(call.service.readers, disclose_comparison, call.store, call.caller, *both)
    return _findings_response(call, "comparison", comparison, query)


@router.post("/v1/studies/{study_id}/cancel", response_model=StudyView, responses=problems(404))
async def cancel_study(study_id: str, call: Submitter) -> Response:
    """Its jobs stop at once. This waits up to 5 seconds for their manifests, and so for `finished_at`."""
    await to_thread.run_sync(stop_study, call.store, await call.study(study_id))
    return await _study_response(call, await as_preferred(call, await call.study(study_id), _WHILE_CANCELING))


@router.delete("/v1/studies/{study_id}", status_code=204, responses=problems(404, 409))
def erase_study(study_id: str, call: Annotated[Call, needs("erase")]) -> None:
    """Cancel it if it is unfinished, and erase its text and that of all its jobs. It is safe to repeat."""
    erasure.erase_study(call.store, call.caller, get_study(call.store, call.caller.tenant, study_id))


async def _study_response(call: Call, study: Study, status: int = 200) -> Response:
    headers = {} if study.finished else {"Retry-After": "1"}
    if status == 202:
        headers["Location"] = f"/v1/studies/{study.id}"
    shown = await to_thread.run_sync(study_view, call.store, study, call.caller)
    return Response(to_json(shown), status, headers, JSON)


def _findings_response(call: Call, name: str, found: Summary | Comparison, query: FormatQuery) -> Response:
    if query.format == "json":
        return tagged(call.request, to_json(found))
    columns, rows = table_of(found)
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"', "Cache-Control": "no-store"}
    return Response(b"".join(csv_pieces(columns, [rows])), headers=headers, media_type="text/csv")
