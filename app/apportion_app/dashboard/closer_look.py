"""What a finished job's page asks for: the sources of some words, a medium, and a zoom into one part."""

import re
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Header, Response

from apportion.display.findings import Findings
from apportion.errors import RequestError
from apportion.games.ledger import Ledger
from apportion.report.citations import cite_words
from apportion.schema.request import posted_snapshot
from apportion.schema.result import Citation, PlanSummary, Result
from apportion.stored import read_stored
from apportion_app.apart import apart, is_small
from apportion_app.auth import Call
from apportion_app.bodies import ReanalysisRequest
from apportion_app.dashboard.pages import page_router, redirect, render
from apportion_app.dashboard.sessions import session_of, signed_in
from apportion_app.problems import Forbidden
from apportion_app.routes.reanalyses import plan_reanalysis
from apportion_app.submitting import accept
from apportion_store.archive.access import disclose
from apportion_store.archive.manifests import read_manifest
from apportion_store.core import Store
from apportion_store.errors import NoResult, NotFound
from apportion_store.jobs import Job, StoredLedger, read_part, split_lines
from apportion_store.queue.retries import Idempotency

router = page_router()
_DEFAULT_JOBS = 1100
"""Evaluations. A selection within them must not wait for a process to start."""
_RANGE = re.compile(r"bytes=(\d{1,15})-(\d{0,15})")
_CHOICE = re.compile(r"(\d{1,9})(?::(\d{1,9})-(\d{1,9}))?")


@router.get("/jobs/{job_id}/sources")
async def show_sources(
    job_id: str, start: int, end: int, call: Annotated[Call, signed_in("read")]
) -> Response:
    """The recorded scores answer this, with no model."""
    job = await call.job(job_id)

    def fragment() -> Response:
        result = Result.model_validate_json(disclose(call.store, call.caller, job, "result"))
        if not result.citations:
            raise NoResult("this job scored its answer only as a whole")
        asked = (call.store, job, start, end)
        citation = _cite(*asked) if is_small(call.store, job, _DEFAULT_JOBS) else apart(_cite, *asked)
        claim = Findings(result).claim(citation)
        return render(call.request, "job/selection.html", claim=claim, live=True, report=False)

    # Not among the readers, where the page's own verification would go first.
    return await call.compute(call.service.planners, fragment)


@router.get("/jobs/{job_id}/media/{number}")
async def get_medium(
    job_id: str, number: int, call: Annotated[Call, signed_in("read")], range: Annotated[str, Header()] = ""
) -> Response:
    """As the model got it, which is always a PNG, a JPEG or a WAV file."""
    job = await call.job(job_id)
    media_type, data = await call.compute(call.service.planners, _medium, call, job, number)
    # A browser cannot seek in a recording unless it can ask for a range.
    if (wanted := _RANGE.fullmatch(range)) and (
        some := data[int(wanted[1]) : int(wanted[2] or len(data)) + 1]
    ):
        headers = {"Content-Range": f"bytes {wanted[1]}-{int(wanted[1]) + len(some) - 1}/{len(data)}"}
        return Response(some, HTTPStatus.PARTIAL_CONTENT, headers, media_type)
    return Response(data, headers={"Accept-Ranges": "bytes"}, media_type=media_type)


@router.post("/jobs/{job_id}/zoom")
async def zoom(job_id: str, call: Annotated[Call, signed_in("submit")]) -> Response:
    """`choice` is a part's number, and then the offsets of the answer's words to explain, if not all."""
    form, parent = await session_of(call.request).read_form(), await call.job(job_id)
    if "read" not in call.caller.scopes:
        raise Forbidden("this key lacks the scope read; sign in with one that has it")
    if not (choice := _CHOICE.fullmatch(form.get("choice", ""))):
        raise NotFound("no part was chosen; go back and click one")
    changes: dict[str, Any] = {"zoom": [int(choice[1]) - 1]}
    if choice[2]:
        changes["value_options"] = {"answer_span": {"start": int(choice[2]), "end": int(choice[3])}}
    asked = ReanalysisRequest(explanation=changes)
    once = Idempotency(call.caller.tenant, f"{form.get('nonce')} {choice[0]}", b"{}", parent.id)
    planning = call.compute(
        call.service.planners, apart, plan_reanalysis, call.store, parent, call.caller, asked
    )
    try:
        return redirect(f"/jobs/{(await accept(call, planning, once)).id}")
    except RequestError as error:
        undivided = error.field.endswith(".zoom")
        raise NoResult("this part cannot be divided further" if undivided else error.message) from None


def _cite(store: Store, job: Job, start: int, end: int) -> Citation:
    if not read_manifest(store, job)["ledger_kept"]:
        raise NoResult("this job kept none of its scores, so only its claims have sources")
    if citation := cite_words(_plan(store, job), Ledger(split_lines(StoredLedger(store, job))), start, end):
        return citation
    raise NoResult("these words were not scored, as reasoning before an answer is not; select others")


def _medium(call: Call, job: Job, number: int) -> tuple[str, bytes]:
    posted = posted_snapshot(disclose(call.store, call.caller, job, "request"))
    _, log = read_stored(posted, _plan(call.store, job).rules)
    if not (log and 0 <= number < len(log.prompt.media)):
        raise NotFound("this job has no such image or recording")
    try:
        return log.prompt.media[number].file.encoded(())
    except RequestError as error:
        raise NoResult(error.message) from None


def _plan(store: Store, job: Job) -> PlanSummary:
    return PlanSummary.model_validate_json(read_part(store, job, "plan"))
