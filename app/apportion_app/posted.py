"""How a body reaches a route: within the size limit, and as it was posted."""

from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any, Generic, get_args

from anyio import to_thread
from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from apportion.media.inline import media_length
from apportion.schema.parsing import Model, parse
from apportion_app.auth import authenticated
from apportion_app.problems import TooLarge


class Posted(Generic[Model]):
    """For `body: Annotated[Posted[JobRequest], Body()]`. The spec shows the model.

    A job stores the bytes. Parsed, they take many times the room, so the route does that on a thread.
    """

    def __init__(self, model: type[Model], content: bytes) -> None:
        self.model, self.content = model, content

    def parse(self) -> Model:
        return parse(self.model, self.content)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        [model] = get_args(source)
        return core_schema.no_info_plain_validator_function(
            partial(cls, model), json_schema_input_schema=handler.generate_schema(model)
        )


class _Undecoded(Request):
    """Whatever its Content-Type, since FastAPI's own decoding keeps the last of two equal keys."""

    def __init__(self, request: Request, content: bytes) -> None:
        super().__init__(request.scope, request.receive)
        self._content = content

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> bytes:
        return self._content


class PostedRoute(APIRoute):
    """FastAPI reads a body before it runs any dependency, so the key and the size are checked here."""

    takes_media = False

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        answer = super().get_route_handler()

        async def handle(request: Request) -> Response:
            settings = (await authenticated(request)).store.settings
            for_media = settings.max_media_bytes if self.takes_media else 0
            return await answer(
                _Undecoded(request, await read_body(request, settings.max_body_bytes, for_media))
            )

        return handle if self.body_field else answer


class LogRoute(PostedRoute):
    takes_media = True


async def read_body(request: Request, limit: int, for_media: int = 0) -> bytes:
    """`for_media` is how far inline images and audio may take it past the limit."""
    pieces, size = [], 0
    settings = ["max_body_bytes", "max_media_bytes"] if for_media else ["max_body_bytes"]
    async for piece in body_pieces(request, limit + for_media, *settings):
        pieces.append(piece)
        before, size = size, size + len(piece)
        # Text alone is read no further than its own limit.
        if before <= limit < size and not await _media_in(b"".join(pieces)):
            raise too_much_text(limit)
    body = b"".join(pieces)
    if size > limit and size - await _media_in(body) > limit:
        raise too_much_text(limit)
    return body


def too_much_text(limit: int) -> TooLarge:
    return _too_large(f"{limit} bytes without its log's images and audio", "max_body_bytes")


async def _media_in(body: bytes) -> int:
    return await to_thread.run_sync(media_length, body)


async def body_pieces(request: Request, limit: int, *settings: str) -> AsyncIterator[bytes]:
    declared, size = int(request.headers.get("content-length", 0)), 0
    if declared <= limit:
        async for piece in request.stream():
            if (size := size + len(piece)) > limit:
                break
            yield piece
        else:
            return
    raise _too_large(f"{limit} bytes", *settings)


def _too_large(limit: str, *settings: str) -> TooLarge:
    remedy = f"shorten it, or have the operator raise `{'` or `'.join(settings)}`"
    return TooLarge(f"the body is over {limit}; {remedy}")
