"""Legal holds, the access log, and the files that show an erasure to an outsider."""

from typing import Annotated

from anyio import to_thread
from fastapi import Request, Response

from apportion_app.auth import Call
from apportion_app.dashboard.asking import NOT_AN_ID, id_in
from apportion_app.dashboard.pages import attachment, page_router, redirect, render
from apportion_app.dashboard.sessions import session_of, signed_in
from apportion_app.routes.erasure import AccessPage, AccessQuery, lift_hold, list_access, place_hold
from apportion_app.routes.records import get_erasure
from apportion_store.keys import list_keys

router = page_router()
Admin = Annotated[Call, signed_in("admin")]


@router.post("/jobs/{job_id}/hold")
async def change_hold(job_id: str, call: Admin) -> Response:
    form = await session_of(call.request).read_form()
    await to_thread.run_sync(lift_hold if "lift" in form else place_hold, job_id, call)
    return redirect(f"/jobs/{job_id}#custody")


@router.get("/access-log")
def show_access_log(call: Admin, job: str = "", cursor: str = "") -> Response:
    job_id = id_in(job)
    refusal = NOT_AN_ID if job.strip() and not job_id else None
    query = AccessQuery(
        job_id=job_id, cursor=int(cursor) if cursor.isdecimal() and len(cursor) < 16 else None
    )
    return render(
        call.request,
        "access_log.html",
        422 if refusal else 200,
        page=AccessPage(items=[], next_cursor=None) if refusal else list_access(query, call),
        query=query,
        typed=job,
        refusal=refusal,
        names={key.id: key.name for key in list_keys(call.store) if key.tenant == call.caller.tenant},
    )


@router.get("/jobs/{job_id}/erasure")
def download_erasure(job_id: str, call: Annotated[Call, signed_in("manifests")]) -> Response:
    return attachment(get_erasure(job_id, call), f"{job_id}.erasure.json")


@router.get("/signing.pub")
def download_public_keys(request: Request) -> Response:
    """Public, as in the API. It has every key that has signed, since `--key` reads them all, newest first."""
    keys = reversed(session_of(request).service.store.signer.public_keys())
    return attachment(Response("".join(key.pem for key in keys), media_type="text/plain"), "signing.pub")
