"""The list of studies, and a study's page."""

import time
from datetime import datetime
from http import HTTPStatus
from typing import Annotated, Any

from anyio import to_thread
from fastapi import Query, Response

from apportion.schema.study import Summary
from apportion.studies.cut import LEAST_CONVERSATIONS
from apportion_app.auth import Call
from apportion_app.dashboard.charts import Bar, bar_chart
from apportion_app.dashboard.pages import page_router, redirect, render
from apportion_app.dashboard.sessions import session_of, signed_in
from apportion_app.filters import Paging
from apportion_app.routes.studies import FormatQuery, JobsQuery, cancel_study, get_summary
from apportion_app.study_views import StudyView, page_of_studies, study_view
from apportion_app.views import listed
from apportion_store.errors import Damaged
from apportion_store.studies.findings import disclose_summary
from apportion_store.studies.records import page_of_jobs, selection

router = page_router()
_MOST_SHOWN = 60
# The first conversation's time includes loading the model.
_LEAST_FOR_A_PACE = 2


class StudyQuery(JobsQuery):
    so_far: bool = False


@router.get("/studies")
def show_studies(
    query: Annotated[Paging, Query()], call: Annotated[Call, signed_in("manifests")]
) -> Response:
    studies, older = page_of_studies(call.store, call.caller, query)
    return render(call.request, "studies.html", studies=studies, older=older, cursor=query.cursor)


@router.get("/studies/{study_id}")
async def show_study(
    study_id: str, query: Annotated[StudyQuery, Query()], call: Annotated[Call, signed_in("status")]
) -> Response:
    """Summing up a large study takes long, so an unfinished one waits to be asked."""
    study, store, caller = await call.study(study_id), call.store, call.caller
    shown: dict[str, Any] = dict.fromkeys(["summary", "damage", "jobs"]) | {"query": query}
    if (study.finished or query.so_far) and "read" in caller.scopes and not study.erased_at:
        try:
            shown |= _findings(
                await call.compute(call.service.readers, disclose_summary, store, caller, study)
            )
        except Damaged as error:
            shown["damage"] = str(error)
    if (study.finished or query.so_far) and "manifests" in caller.scopes:
        wanted = selection(study, query.checks, query.status)
        page = await to_thread.run_sync(page_of_jobs, store, wanted, query.cursor, query.limit)
        shown |= {"jobs": [listed(job, caller) for job in page.jobs], "later": page.next_cursor}
    view = await to_thread.run_sync(study_view, store, study, caller)
    return render(call.request, "study.html", study=view, seconds_left=_seconds_left(view), **shown)


@router.get("/studies/{study_id}/progress")
async def show_progress(study_id: str, call: Annotated[Call, signed_in("status")]) -> Response:
    if (study := await call.study(study_id)).finished:
        return Response(status_code=HTTPStatus.NO_CONTENT)
    view = await to_thread.run_sync(study_view, call.store, study, call.caller)
    return render(
        call.request, "study/progress.html", study=view, seconds_left=_seconds_left(view), alone=True
    )


@router.get("/studies/{study_id}/summary.csv")
async def download_summary(study_id: str, call: Annotated[Call, signed_in("read")]) -> Response:
    return await get_summary(study_id, FormatQuery(format="csv"), call)


@router.post("/studies/{study_id}/cancel")
async def cancel(study_id: str, call: Annotated[Call, signed_in("submit")]) -> Response:
    await session_of(call.request).read_form()
    await cancel_study(study_id, call)
    return redirect(f"/studies/{study_id}")


def _findings(summary: Summary) -> dict[str, Any]:
    parts = summary.weightiest(_MOST_SHOWN)
    bars = [Bar(one.text, one.mean, one.interval, one.interval[0] <= 0 <= one.interval[1]) for one in parts]
    chart = bar_chart(bars, len(bars))
    return {"summary": summary, "parts": parts, "chart": chart, "least": LEAST_CONVERSATIONS}


def _seconds_left(study: StudyView) -> float | None:
    """Until the last conversation is explained, at the pace so far."""
    counts = study["jobs"]
    done, left = counts["succeeded"] + counts["failed"], counts["queued"] + counts["running"]
    if study["status"] != "running" or not study["started_at"] or done < _LEAST_FOR_A_PACE:
        return None
    return (time.time() - datetime.fromisoformat(study["started_at"]).timestamp()) * left / done
