"""Filtered lists of jobs and manifests, newest first."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from apportion_app.auth import Call, needs
from apportion_app.filters import PageQuery
from apportion_app.problems import problems
from apportion_app.responses import NOT_MODIFIED, tagged
from apportion_app.views import DamagedRecord, JobView, listed
from apportion_store.archive.manifests import Manifest, read_manifests
from apportion_store.archive.search import search
from apportion_store.errors import Damaged

router = APIRouter(tags=["search"], responses=problems(401, 403, 422, 503) | NOT_MODIFIED)


class JobPage(BaseModel):
    items: list[JobView]
    next_cursor: str | None


class ManifestPage(BaseModel):
    items: list[Manifest]
    damaged: list[DamagedRecord] = Field([], description="Jobs of this page whose manifests cannot be read.")
    next_cursor: str | None


@router.get("/v1/jobs", response_model=JobPage)
def list_jobs(query: Annotated[PageQuery, Query()], call: Annotated[Call, needs("manifests")]) -> Response:
    page = search(call.store, call.caller.tenant, query.filter(call.caller), query.cursor, query.limit)
    items = [listed(job, call.caller) for job in page.jobs]
    return tagged(call.request, to_json({"items": items, "next_cursor": page.next_cursor}))


@router.get("/v1/manifests", response_model=ManifestPage)
def list_manifests(
    query: Annotated[PageQuery, Query()], call: Annotated[Call, needs("manifests")]
) -> Response:
    page = search(
        call.store,
        call.caller.tenant,
        query.filter(call.caller, finished_only=True),
        query.cursor,
        query.limit,
    )
    found = list(zip(page.jobs, read_manifests(call.store, page.jobs), strict=True))
    items = [one for _, one in found if not isinstance(one, Damaged)]
    damaged = [
        DamagedRecord(job_id=job.id, damage=str(one)) for job, one in found if isinstance(one, Damaged)
    ]
    return tagged(
        call.request, to_json({"items": items, "damaged": damaged, "next_cursor": page.next_cursor})
    )
