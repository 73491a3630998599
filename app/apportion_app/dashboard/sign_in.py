"""Signing in with a key, and out."""

import re

from fastapi import Request, Response

from apportion_app.dashboard.pages import page_router, redirect, render
from apportion_app.dashboard.sessions import session_of
from apportion_store.keys import Credential, authenticate, key_digest

router = page_router()
# Where signing in may lead.
_PAGES = re.compile("/new|/jobs/[0-9a-f]+(/report)?")


@router.get("/sign-in")
async def show_sign_in(request: Request, next: str = "") -> Response:
    session = session_of(request)
    # Replacing a cookie would void the forms in other tabs.
    if session.cookie:
        return render(request, "sign_in.html", next=next, refused=False)
    await session.start()
    return session.save(render(request, "sign_in.html", next=next, refused=False))


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    session = session_of(request)
    form = await session.read_form()
    digest, wanted = key_digest(form.get("key", "").strip()), form.get("next", "")
    if await session.service.look_up(authenticate, Credential(digest)) is None:
        return render(request, "sign_in.html", 403, next=wanted, refused=True)
    await session.start(digest)
    page = _PAGES.match(wanted)
    return session.save(redirect(page[0] if page else ""))


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    session = session_of(request)
    if session.cookie:
        await session.read_form()
        await session.start()
        return session.save(redirect("/sign-in"))
    return redirect("/sign-in")
