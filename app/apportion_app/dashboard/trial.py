"""The one form: a log, a file of many or a typed conversation is previewed, and then run."""

import hashlib
import json
import secrets
from collections.abc import AsyncIterator
from typing import Annotated, Any

from anyio import to_thread
from fastapi import Request, Response

from apportion.backends.declarations import Declaration
from apportion.errors import RequestError
from apportion.schema.request import EXAMPLE
from apportion_app.auth import Call
from apportion_app.dashboard.pages import page_router, redirect, render
from apportion_app.dashboard.preview import job_body, preview_of
from apportion_app.dashboard.sessions import HOME, BrowserSession, fields_of, session_of, signed_in
from apportion_app.dashboard.trial_form import (
    SPLITS,
    Form,
    Mistake,
    chosen_config,
    filled_with,
    overruled,
    written_log,
)
from apportion_app.posted import body_pieces
from apportion_app.problems import ANSWERS, Forbidden, TooLarge, Unauthenticated
from apportion_app.spool import Spool, spool_in
from apportion_app.studying import PostedStudy, accepted_study
from apportion_app.submitting import accept, planned
from apportion_store.archive.access import disclose
from apportion_store.errors import Refusal
from apportion_store.queue.retries import Idempotency

router = page_router()

# The script posts the fields as one line, and then a file's bytes, which so reach no disk unencrypted.
_FROM_SCRIPT = "application/octet-stream"
# What URL-encoding makes of a byte: at worst for text, and with room to spare for base64.
_ESCAPED_TEXT, _ESCAPED_MEDIA = 3, 1.25
_BLANK_OUTCOME = dict.fromkeys(["preview", "mistake", "refusal", "lapsed", "outdated"])


@router.get("/new")
async def show_form(call: Annotated[Call, signed_in("submit")], example: str = "", job: str = "") -> Response:
    body = json.dumps({"snapshot": EXAMPLE["snapshot"]}).encode() if example else b""
    if job:
        await session_of(call.request).call("read")
        body = await to_thread.run_sync(disclose, call.store, call.caller, await call.job(job), "request")
    form = await to_thread.run_sync(filled_with, body, _models(call.request)) if body else {}
    return _answer(call.request, form, again=job)


@router.post("/new")
async def submit_form(request: Request) -> Response:
    """Whatever goes wrong, the answer holds what was typed."""
    session, form = session_of(request), Form()
    settings = session.service.store.settings
    try:
        pieces = body_pieces(request, settings.max_study_bytes, "max_study_bytes")
        line, start_of_file = await _first_line(session, pieces)
        form = await to_thread.run_sync(fields_of, line)
        vouched = session.vouches_for(form.pop("token", ""))
        if not (vouched or session.sent_from_here):
            form = {}
            raise Forbidden("nothing was done, because this form came from another site")
        call = await session.call("submit")
        if not vouched:
            return _answer(request, form, 403, outdated=True)
        with spool_in(settings.data_dir) as log:
            log.append(written_log(form) + start_of_file)
            async for piece in pieces:
                log.append(piece)
            return await _preview_or_run(call, form, log)
    except Mistake as mistake:
        return _answer(request, form, 422, mistake=mistake)
    except RequestError as error:
        return _answer(request, form, 422, mistake=Mistake.behind(error, form))
    except Unauthenticated:
        return _answer(request, form, 403, lapsed=True)
    except Refusal as refusal:
        return _answer(request, form, ANSWERS[type(refusal)][0], refusal=str(refusal))


async def _first_line(session: BrowserSession, pieces: AsyncIterator[bytes]) -> tuple[bytes, bytes]:
    """With what followed it in its last piece. Without a sign-in, no room is made for media."""
    await session.recognize()
    settings = session.service.store.settings
    for_media = _ESCAPED_MEDIA * settings.max_media_bytes if session.caller else 0
    line, rest = bytearray(), b""
    async for piece in pieces:
        more, ended, rest = piece.partition(b"\n")
        line += more
        if len(line) > _ESCAPED_TEXT * settings.max_body_bytes + for_media:
            # A lapse is what to mend first.
            await session.call()
            raise TooLarge("this is too much text for the form; save it in a file, and choose that")
        if ended:
            break
    return bytes(line), rest


async def _preview_or_run(call: Call, form: Form, log: Spool) -> Response:
    """Only the very input that was previewed is run."""
    store, caller, chosen = call.store, call.caller, chosen_config(form)
    digest = hashlib.sha256(json.dumps([caller.tenant, chosen, log.sha256.hexdigest()]).encode()).hexdigest()
    posted = await call.compute(call.service.planners, PostedStudy, store, caller, log, chosen)
    if form.get("run") != digest:
        threads = call.service.study_planners if posted.is_study else call.service.planners
        preview = await call.compute(threads, preview_of, store, caller, posted)
        replaced = overruled(posted.settings.get("config", {}), chosen)
        about: dict[str, Any] = {"digest": digest, "nonce": secrets.token_hex(16), "overruled": replaced}
        return await to_thread.run_sync(lambda: _answer(call.request, form, preview=preview, **about))
    # A double click is one job. Another preview of the same input is another.
    once = "dashboard " + hashlib.sha256((form.get("nonce", "") + digest).encode()).hexdigest()
    if posted.is_study:
        path = f"/studies/{(await accepted_study(call, log, once, chosen)).id}"
    else:
        body = await call.compute(call.service.planners, job_body, store, posted)
        job = await accept(call, planned(call, body), Idempotency(caller.tenant, once, body.content))
        call.request.scope["job_id"], path = job.id, f"/jobs/{job.id}"
    # A script cannot learn where a redirect leads without loading that page.
    return Response(None, 201, {"Location": HOME + path}) if _is_scripted(call.request) else redirect(path)


def _is_scripted(request: Request) -> bool:
    return request.headers.get("content-type") == _FROM_SCRIPT


def _models(request: Request) -> list[Declaration]:
    session = session_of(request)
    if not session.caller:
        return []
    catalog = session.service.store.settings.catalog_of(session.caller.tenant)
    return [one for one in catalog.declarations() if one.explains == "conversation"]


def _answer(request: Request, form: Form, status: int = 200, again: str = "", **outcome: Any) -> Response:
    template = "new/outcome.html" if _is_scripted(request) else "new.html"
    models = {
        one.name: one.model_id + " (for testing only)" * (one.kind == "mock") for one in _models(request)
    }
    about = {"form": form, "models": models, "splits": SPLITS, "again": again}
    return render(request, template, status, **about, **(_BLANK_OUTCOME | outcome))
