"""What all pages share: templates, security headers and errors."""

import hashlib
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import PackageLoader

from apportion.display.rendering import STYLE_SHEET, environment
from apportion_app.dashboard.sessions import HOME, session_of
from apportion_app.dashboard.wording import duration, in_page_words, price
from apportion_app.problems import ANSWERS, Unauthenticated
from apportion_store.errors import Erased, Refusal, Unfinished

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "media-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_TITLES = {403: "Not allowed", 404: "Not found", 410: "Erased"}
# Where the API's message speaks to a program.
_PAGE_WORDS = {
    Unfinished: "this job has not finished yet",
    Erased: "the text was erased; its signed record remains",
}


class Asset(NamedTuple):
    content: bytes
    media_type: str
    version: str


def _asset(file: Traversable) -> Asset:
    content = file.read_bytes()
    media_type = _MEDIA_TYPES[file.name.rpartition(".")[2]]
    return Asset(content, media_type, hashlib.sha256(content).hexdigest()[:12])


_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = [STYLE_SHEET, *(files(__package__) / "static").iterdir()]
ASSETS = {file.name: _asset(file) for file in _FILES if file.name.endswith(tuple(_MEDIA_TYPES))}

_TEMPLATES = environment(PackageLoader(__package__))
_TEMPLATES.globals |= {"home": HOME, "asset": lambda name: f"{HOME}/{name}?v={ASSETS[name].version}"}
_TEMPLATES.filters["sentence"] = lambda text: f"{text[:1].upper()}{text[1:].rstrip('.')}."
_TEMPLATES.filters |= {"in_page_words": in_page_words, "duration": duration, "price": price}


def render(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    session = session_of(request)
    scopes = session.caller.scopes if session.caller else frozenset()
    page = _TEMPLATES.get_template(template).render(session=session, scopes=scopes, **context)
    return HTMLResponse(page, status)


def redirect(path: str = "") -> Response:
    return RedirectResponse(HOME + path, HTTPStatus.SEE_OTHER)


def attachment(response: Response, name: str) -> Response:
    """Link to it with no `download` attribute, so that a lapsed sign-in is shown and not saved."""
    response.headers["Content-Disposition"] = f'attachment; filename="{name}"'
    response.headers["Cache-Control"] = "no-store"
    return response


class PageRoute(APIRoute):
    """Answers a refusal with a page, and gives every response the security headers."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        answer = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                response = await answer(request)
            except Unauthenticated:
                wanted = request.url.path.removeprefix(HOME) + (
                    f"?{request.url.query}" if request.url.query else ""
                )
                response = redirect("/sign-in" + (f"?{urlencode({'next': wanted})}" if wanted else ""))
            except Refusal as refusal:
                status, detail = ANSWERS[type(refusal)][0], _PAGE_WORDS.get(type(refusal), str(refusal))
                title = _TITLES.get(status, "That did not work")
                response = render(request, "error.html", status, title=title, detail=detail)
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return handle


def page_router() -> APIRouter:
    return APIRouter(prefix=HOME, route_class=PageRoute)
