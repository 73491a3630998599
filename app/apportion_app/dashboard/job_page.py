"""A job's page and printable report, and what they link to."""

import json
import secrets
import time
from typing import Annotated, Any

from fastapi import Response

from apportion.display.transcript import transcript
from apportion.schema.request import posted_snapshot
from apportion.schema.result import PlanSummary, Result
from apportion.stored import read_stored
from apportion_app.apart import apart
from apportion_app.auth import Call
from apportion_app.dashboard.pages import attachment, page_router, redirect, render
from apportion_app.dashboard.reading import Reading
from apportion_app.dashboard.sessions import session_of, signed_in
from apportion_app.routes.jobs import cancel_job
from apportion_app.routes.records import get_bundle, get_envelope, get_result, get_verification
from apportion_app.views import listed
from apportion_store.archive.access import disclose
from apportion_store.archive.families import inherited_holds
from apportion_store.archive.manifests import read_manifest
from apportion_store.archive.verification import Verification, verify_job, verify_quickly
from apportion_store.errors import Damaged
from apportion_store.jobs import Job, read_part
from apportion_store.times import timestamp

router = page_router()
# Players times evaluations. Recomputing more can take many seconds, so the reader must ask for it.
_VERIFIED_UNASKED = 20_000


@router.get("/jobs/{job_id}")
def show_job(job_id: str, call: Annotated[Call, signed_in("status")]) -> Response:
    """The page fetches its verification afterwards."""
    return _page(call, call.job_now(job_id), None)


@router.get("/jobs/{job_id}/report")
async def show_report(job_id: str, call: Annotated[Call, signed_in("manifests")]) -> Response:
    job = await call.job(job_id)
    return await call.compute(
        call.service.readers, lambda: _page(call, job, apart(verify_job, call.store, job))
    )


@router.get("/jobs/{job_id}/verification")
async def show_verification(job_id: str, call: Annotated[Call, signed_in("manifests")]) -> Response:
    verification = await get_verification(job_id, call)
    return render(call.request, "job/verification.html", verification=verification, report=False)


@router.get("/jobs/{job_id}/alarm")
async def show_alarm(job_id: str, call: Annotated[Call, signed_in("manifests")]) -> Response:
    """Empty unless one of the quick checks fails. A large job's values wait until the reader asks."""
    job = await call.job(job_id)
    verification = await call.compute(call.service.readers, verify_quickly, call.store, job)
    return render(call.request, "job/alarm.html", verification=verification)


@router.post("/jobs/{job_id}/cancel")
async def cancel(job_id: str, call: Annotated[Call, signed_in("submit")]) -> Response:
    await session_of(call.request).read_form()
    await cancel_job(job_id, call)
    return redirect(f"/jobs/{job_id}")


@router.get("/jobs/{job_id}/progress")
def show_progress(job_id: str, call: Annotated[Call, signed_in("status")]) -> Response:
    """Nothing once it has ended."""
    if (job := call.job_now(job_id)).finished:
        return Response(status_code=204)
    shown = {"job": listed(job, call.caller), "holders": inherited_holds(call.store, [job]).get(job.id)}
    return render(call.request, "job/progress.html", 200, alone=True, **shown)


@router.get("/jobs/{job_id}/bundle")
async def download_bundle(job_id: str, call: Annotated[Call, signed_in("read")]) -> Response:
    return await get_bundle(job_id, call)


@router.get("/jobs/{job_id}/result")
async def download_result(job_id: str, call: Annotated[Call, signed_in("read")]) -> Response:
    return attachment(await get_result(job_id, call), f"{job_id}.result.json")


@router.get("/jobs/{job_id}/envelope")
def download_envelope(job_id: str, call: Annotated[Call, signed_in("manifests")]) -> Response:
    return attachment(get_envelope(job_id, call), f"{job_id}.envelope.json")


def _page(call: Call, job: Job, verification: Verification | None) -> Response:
    """Only what the key may see reaches the template. A damaged record still shows what is left of it."""
    shown: dict[str, Any] = dict.fromkeys(["manifest", "transcript", "reading", "damage", "large"])
    try:
        if job.finished and "manifests" in call.caller.scopes:
            manifest = read_manifest(call.store, job)
            shown |= {"manifest": manifest, "manifest_text": json.dumps(manifest, indent=2)}
            recomputed = job.status == "succeeded" and not job.erased_at
            shown["large"] = recomputed and manifest["players"] * job.evaluated > _VERIFIED_UNASKED
        if not job.erased_at and "read" in call.caller.scopes:
            shown |= _contents(call, job)
    except Damaged as error:
        shown["damage"] = str(error)
    shown |= {
        "job": listed(job, call.caller),
        "holders": inherited_holds(call.store, [job]).get(job.id, []),
        "verification": verification,
        "report": verification is not None,
        "now": timestamp(time.time()),
        "live": True,
    }
    return render(call.request, "job.html", **shown)


def _contents(call: Call, job: Job) -> dict[str, Any]:
    posted = posted_snapshot(disclose(call.store, call.caller, job, "request"))
    plan = PlanSummary.model_validate_json(read_part(call.store, job, "plan"))
    reading = None
    if job.status == "succeeded":
        reading = Reading(Result.model_validate_json(disclose(call.store, call.caller, job, "result")))
    return {
        "reading": reading,
        "transcript": transcript(*read_stored(posted, plan.rules), reading),
        "asked": plan.config.explanation,
        "nonce": secrets.token_hex(16),
    }
