"""The form to try a conversation."""

import hashlib
import json
import secrets
from typing import Annotated, Any

from fastapi import Response

from apportion.errors import RequestError
from apportion.schema.request import EXAMPLE
from apportion_app.auth import Call
from apportion_app.bodies import JobRequest
from apportion_app.dashboard.pages import page_router, redirect, render
from apportion_app.dashboard.sessions import session_of, signed_in
from apportion_app.posted import Posted
from apportion_app.problems import ANSWERS
from apportion_app.submitting import accept, planned
from apportion_store.errors import Refusal
from apportion_store.queue.retries import Idempotency

router = page_router()
Form = dict[str, str]

_ROLES = ("system", "user", "assistant")
_EXTRAS = ("curves",)
# The field of the form to mark for an error in the request. The first prefix that matches wins.
_CULPRITS = {
    "snapshot": "user",
    "config.backend": "model",
    "config.explanation.players": "players",
    **{f"config.explanation.{extra}": extra for extra in _EXTRAS},
}


@router.get("/new")
async def show_form(call: Annotated[Call, signed_in("submit")], example: str = "") -> Response:
    messages = EXAMPLE["snapshot"]["messages"] if example else []
    return _form_page(call, {message["role"]: message["content"] for message in messages})


@router.post("/new")
async def submit_form(call: Annotated[Call, signed_in("submit")]) -> Response:
    form = await session_of(call.request).read_form(call.store.settings.max_body_bytes)
    pasted = form.get("mode") == "json"
    body = (form.get("request", "") if pasted else json.dumps(_request(form), ensure_ascii=False)).encode()
    # A double click is one job. The same form with other text is another.
    once = "dashboard " + hashlib.sha256(form.get("nonce", secrets.token_hex()).encode() + body).hexdigest()
    try:
        job = await accept(
            call, planned(call, Posted(JobRequest, body)), Idempotency(call.caller.tenant, once, body)
        )
    except RequestError as error:
        culprit = next((name for start, name in _CULPRITS.items() if error.field.startswith(start)), None)
        if pasted or not culprit:
            return _form_page(call, form, 422, str(error), "request" if pasted else None)
        return _form_page(call, form, 422, error.message, culprit)
    except Refusal as refusal:
        return _form_page(call, form, ANSWERS[type(refusal)][0], str(refusal), "request" if pasted else None)
    call.request.scope["job_id"] = job.id
    return redirect(f"/jobs/{job.id}")


def _request(form: Form) -> dict[str, Any]:
    kind, _, model_id = form.get("model", "").partition(":")
    filled = [role for role in _ROLES if form.get(role, "").strip()]
    explanation = {extra: extra in form for extra in _EXTRAS}
    return {
        "snapshot": {"messages": [{"role": role, "content": form[role]} for role in filled]},
        "config": {
            "backend": {"kind": kind, "model_id": model_id},
            "explanation": {"players": form.get("players"), **explanation},
        },
    }


def _form_page(
    call: Call, form: Form, status: int = 200, error: str | None = None, culprit: str | None = None
) -> Response:
    settings = call.store.settings.catalog_of(call.caller.tenant)
    models = [one for one in settings.declarations() if one.explains == "conversation"]
    models.sort(key=lambda one: settings.default_model not in (one.name, one.model_id))
    about = {"form": form, "error": error, "culprit": culprit, "nonce": secrets.token_hex(16)}
    return render(call.request, "new.html", status, models=models, **about)
