"""Signing in with a key, and out."""

import re
from urllib.parse import parse_qsl, urlencode

from fastapi import Request, Response

from apportion_app.dashboard.pages import page_router, redirect, render
from apportion_app.dashboard.sessions import session_of
from apportion_store.keys import Credential, authenticate, key_digest

router = page_router()
# Where signing in may lead. A download or an action leads to the page that offers it.
_PAGES = re.compile("(/new|/find|/erase|/access-log|/studies(/[0-9a-f]+)?|/jobs/[0-9a-f]+(/report)?)?")
# It repeats a link's filters.
_LONGEST_FORM = 2**18


@router.get("/sign-in")
async def show_sign_in(request: Request, next: str = "") -> Response:
    session = session_of(request)
    await session.recognize()
    # Replacing a cookie would void the forms in other tabs.
    if not (had_cookie := session.cookie):
        await session.start()
    # A browser would save a 200 as the file that it asked for.
    status = 200 if _PAGES.fullmatch(next.partition("?")[0]) else 401
    page = render(request, "sign_in.html", status, next=next, refused=False, interrupted=status == 401)
    return page if had_cookie else session.save(page)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    session = session_of(request)
    await session.recognize()
    form = await session.read_form(_LONGEST_FORM)
    digest, wanted = key_digest(form.get("key", "").strip()), form.get("next", "")
    if await session.service.look_up(authenticate, Credential(digest)) is None:
        return render(request, "sign_in.html", 403, next=wanted, refused=True, interrupted=False)
    await session.start(digest)
    return session.save(redirect(_landing(wanted)))


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    session = session_of(request)
    if not session.cookie:
        return redirect("/sign-in")
    # An older tab has the token of an earlier sign-in.
    if not session.sent_from_here:
        await session.recognize()
        await session.read_form()
    await session.start()
    return session.save(redirect("/sign-in"))


def _landing(wanted: str) -> str:
    path, _, query = wanted.partition("?")
    page = _PAGES.match(path)
    return (page[0] if page else "") + (f"?{urlencode(parse_qsl(query))}" if query else "")
