"""Responses built from bytes, which skip FastAPI's second validation of what the store already holds."""

import asyncio
import hashlib
import re
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypeVar

from fastapi import Header, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import WithJsonSchema
from pydantic_core import to_json

from apportion_app.auth import Call
from apportion_app.views import view
from apportion_store.jobs import Job
from apportion_store.studies.records import Study

Followed = TypeVar("Followed", Job, Study)
JSON = "application/json"
JSON_LINES = "application/jsonl"
MAX_WAIT_SECONDS = 120
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]{1,9})', re.IGNORECASE)

NOT_MODIFIED: dict[int | str, dict[str, Any]] = {
    304: {"description": "`If-None-Match` names the current ETag"}
}
Prefer = Annotated[
    list[str] | None,
    Header(
        alias="Prefer",
        description=f"`wait=N` holds the answer until the work ends, for up to {MAX_WAIT_SECONDS} seconds.",
    ),
    # A header that is repeated equals one with commas.
    WithJsonSchema({"type": "string", "examples": ["wait=1"]}),
]


def download(*media_types: str) -> dict[int | str, dict[str, Any]]:
    """For the `responses` of a route that returns a file."""
    return {
        200: {"content": {kind: {"schema": {"type": "string", "format": "binary"}} for kind in media_types}}
    }


def job_response(call: Call, job: Job, status: int = 200) -> Response:
    headers = {} if job.finished else {"Retry-After": "1"}
    if status == 202:
        headers["Location"] = f"/v1/jobs/{job.id}"
        call.request.scope["job_id"] = job.id
    return Response(to_json(view(job, call.caller)), status, headers, JSON)


def tagged(request: Request, body: bytes) -> Response:
    """JSON with an ETag, or 304."""
    tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    headers = {"ETag": tag, "Cache-Control": "private, no-cache"}
    known = request.headers.get("if-none-match", "")
    if tag in known or known == "*":
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type=JSON)


async def as_preferred(call: Call, followed: Followed, prefer: Prefer) -> Followed:
    """The job or study after any wait that the `Prefer` header asks for. Polling SQL needs no Redis."""
    wait = _WAIT.search(",".join(prefer or ()))
    started, seconds = time.monotonic(), min(int(wait[1]), MAX_WAIT_SECONDS) if wait else 0
    while not followed.finished and (waited := time.monotonic() - started) < seconds:
        await asyncio.sleep(min(max(waited / 20, 0.001), 0.25))
        followed = await (call.job(followed.id) if isinstance(followed, Job) else call.study(followed.id))
        await call.confirm()
    return followed


def streamed(
    call: Call, pieces: Iterable[bytes], media_type: str, headers: dict[str, str] | None = None
) -> Response:
    """Revoking the key breaks it off, which a client can tell from its end."""

    def confirmed() -> Iterator[bytes]:
        for piece in pieces:
            call.confirm_now()
            yield piece

    return StreamingResponse(confirmed(), headers=headers, media_type=media_type)
