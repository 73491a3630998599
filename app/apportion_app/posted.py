"""How a body reaches a route: within the size limit, and as it was posted."""

from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any, Generic, get_args

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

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

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        answer = super().get_route_handler()

        async def handle(request: Request) -> Response:
            call = await authenticated(request)
            return await answer(
                _Undecoded(request, await read_body(request, call.store.settings.max_body_bytes))
            )

        return handle if self.body_field else answer


async def read_body(request: Request, limit: int) -> bytes:
    return b"".join([piece async for piece in body_pieces(request, limit, "max_body_bytes")])


async def body_pieces(request: Request, limit: int, setting: str) -> AsyncIterator[bytes]:
    declared, size = int(request.headers.get("content-length", 0)), 0
    if declared <= limit:
        async for piece in request.stream():
            if (size := size + len(piece)) > limit:
                break
            yield piece
        else:
            return
    raise TooLarge(f"the body is over {limit} bytes; shorten it, or have the operator raise `{setting}`")
