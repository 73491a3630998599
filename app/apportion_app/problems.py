"""Errors as RFC 9457 problems."""

import json
import logging
import math
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.routing import Match
from starlette.types import Scope

from apportion.errors import RequestError
from apportion_store.errors import (
    Backlog,
    Damaged,
    Erased,
    NoResult,
    NotFound,
    OnHold,
    OverCap,
    Refusal,
    Unavailable,
    Unfinished,
)

log = logging.getLogger("apportion")

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "2"}}


class Problem(BaseModel):
    type: str
    title: str
    status: int
    detail: str = Field(description="The cause and the remedy.")
    code: str = Field(examples=["invalid_request"])
    field: str | None = Field(None, examples=["config.explanation.budget"])
    request_id: str


class Unauthenticated(Refusal):
    """No live key came with the request."""


class Forbidden(Refusal):
    """The key or the form is not good for this."""


class TooLarge(Refusal):
    """The body is past the limit."""


ANSWERS: dict[type[Refusal], tuple[int, str]] = {
    Unauthenticated: (401, "unauthenticated"),
    Forbidden: (403, "forbidden"),
    NotFound: (404, "not_found"),
    Unfinished: (409, "unfinished"),
    NoResult: (409, "no_result"),
    OnHold: (409, "legal_hold"),
    Erased: (410, "erased"),
    TooLarge: (413, "body_too_large"),
    Backlog: (429, "too_many_jobs"),
    OverCap: (429, "daily_cap"),
    Damaged: (500, "damaged"),
    Unavailable: (503, "unavailable"),
}
"""Each refusal's status and code."""


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}


def problem(
    scope: Scope,
    status: int,
    code: str,
    detail: str,
    field: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    body = Problem(
        type=f"urn:apportion:problem:{code}",
        title=HTTPStatus(status).phrase,
        status=status,
        detail=detail,
        code=code,
        field=field,
        request_id=scope["request_id"],
    )
    text = json.dumps(body.model_dump(exclude_none=True), separators=(",", ":"))
    return Response(text, status, headers or _HEADERS.get(status), MEDIA_TYPE)


def answer_with_problems(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(request: Request, error: Refusal) -> Response:
        if isinstance(error, Unavailable):
            about = {"request_id": request.scope["request_id"], "cause": error.cause}
            log.warning("the service is unavailable", extra=about)
        elif isinstance(error, Damaged):
            log.error("stored data is damaged", extra={"request_id": request.scope["request_id"]})
        headers = {"Retry-After": str(math.ceil(error.seconds))} if isinstance(error, OverCap) else None
        return problem(request.scope, *ANSWERS[type(error)], str(error), headers=headers)

    @app.exception_handler(RequestError)
    async def invalid(request: Request, error: RequestError) -> Response:
        return problem(request.scope, 422, "invalid_request", str(error), error.field)

    @app.exception_handler(RequestValidationError)
    async def invalid_parameter(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        if first["loc"] == ("body",):
            return await invalid(request, RequestError("body", "it is empty; send a JSON object"))
        unknown = first["type"] == "extra_forbidden"
        remedy = (
            "unknown parameter; /docs lists those of this route"
            if unknown
            else first["msg"].removeprefix("Value error, ")
        )
        return await invalid(request, RequestError(str(first["loc"][:2][-1])[:64], remedy))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).name.lower()
        detail = f"{error.detail}; /docs lists the routes"
        headers = {"Allow": _allowed(app, request.scope)} if error.status_code == 405 else error.headers
        return problem(request.scope, error.status_code, code, detail, headers=headers)


def _allowed(app: FastAPI, scope: Scope) -> str:
    """Starlette names only the methods of the first route with this path."""
    asked = {key: scope[key] for key in ("type", "path", "root_path", "headers")}
    return ", ".join(
        method
        for method in ("GET", "POST", "PUT", "DELETE")
        if any(route.matches({**asked, "method": method})[0] == Match.FULL for route in app.routes)
    )
