"""What all pages share: templates, security headers and errors."""

import hashlib
import re
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from apportion_app.dashboard.sessions import HOME, session_of
from apportion_app.problems import ANSWERS, Unauthenticated
from apportion_store.errors import Refusal

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
# Control characters, and those that reorder text. One stray U+2069 would escape even a <bdi>.
_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2029\u202a-\u202e\u2066-\u2069]")


class Asset(NamedTuple):
    content: bytes
    media_type: str
    version: str


def _asset(name: str, media_type: str) -> Asset:
    content = (files(__package__) / "static" / name).read_bytes()
    return Asset(content, media_type, hashlib.sha256(content).hexdigest()[:12])


_MEDIA_TYPES = {"style.css": "text/css", "script.js": "text/javascript", "icon.svg": "image/svg+xml"}
ASSETS = {name: _asset(name, media_type) for name, media_type in _MEDIA_TYPES.items()}


def _reveal(value: object) -> object:
    """Applied to all that a template prints. A form's fields opt out with `|e`, to keep what was typed."""
    if type(value) is str:
        return _UNSEEN.sub(lambda found: f"⟨U+{ord(found[0]):04X}⟩", value)
    return value


def _own(text: object, length: int | None = None) -> Markup:
    """A caller's text within a line of ours, in its own direction."""
    whole = str(text)
    shown = whole if length is None or len(whole) <= length else whole[: length - 1].rstrip() + "…"
    return Markup(f"<bdi>{escape(_reveal(shown))}</bdi>")


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_reveal,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"home": HOME, "asset": lambda name: f"{HOME}/{name}?v={ASSETS[name].version}"}
_TEMPLATES.filters |= {
    "own": _own,
    "thousands": "{:,}".format,
    "sentence": lambda text: f"{text[:1].upper()}{text[1:].rstrip('.')}.",
}


def render(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    session = session_of(request)
    scopes = session.caller.scopes if session.caller else frozenset()
    page = _TEMPLATES.get_template(template).render(session=session, scopes=scopes, **context)
    return HTMLResponse(page, status)


def redirect(path: str = "") -> Response:
    return RedirectResponse(HOME + path, HTTPStatus.SEE_OTHER)


class PageRoute(APIRoute):
    """Answers a refusal with a page, and gives every response the security headers."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        answer = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                response = await answer(request)
            except Unauthenticated:
                wanted = request.url.path.removeprefix(HOME)
                response = redirect("/sign-in" + (f"?{urlencode({'next': wanted})}" if wanted else ""))
            except Refusal as refusal:
                status = HTTPStatus(ANSWERS[type(refusal)][0])
                response = render(request, "error.html", status, title=status.phrase, detail=str(refusal))
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return handle


def page_router() -> APIRouter:
    return APIRouter(prefix=HOME, route_class=PageRoute)
