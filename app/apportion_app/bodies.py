"""Request bodies."""

from typing import Annotated, Any

from fastapi import Request
from pydantic import BaseModel, Field, StrictFloat

from apportion.schema import request as engine
from apportion.schema.config import Section
from apportion.schema.snapshot import Scalar
from apportion_app.problems import TooLarge


class Handling(Section):
    deadline_seconds: Annotated[StrictFloat, Field(gt=0, le=1e8)] | None = Field(
        None, description="From submission. A job that has not ended by then fails."
    )
    webhook: str | None = Field(None, description="The name of an endpoint that the operator declared.")


class JobRequest(Handling, engine.Request):
    pass


class ReanalysisRequest(Handling):
    explanation: dict[str, Any] = Field(
        description="The keys of `config.explanation` to change.", examples=[{"estimand": "banzhaf"}]
    )
    metadata: dict[str, Scalar] | None = Field(None, description="Default: the parent's.")


class ErasureRequest(Section):
    metadata: dict[str, Scalar] = Field(
        min_length=1,
        max_length=32,
        description="Erase every job that has all of these.",
        examples=[{"user": 7}],
    )


BODIES: tuple[type[BaseModel], ...] = (JobRequest, ReanalysisRequest, ErasureRequest)


def body_spec(model: type[BaseModel]) -> dict[str, Any]:
    """For `openapi_extra`. Routes read their own bodies, to store them as posted and parse them strictly."""
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def read_body(request: Request, limit: int) -> bytes:
    declared, body = int(request.headers.get("content-length", 0)), bytearray()
    if declared <= limit:
        async for piece in request.stream():
            body += piece
            if len(body) > limit:
                break
        else:
            return bytes(body)
    raise TooLarge(f"the body is over {limit} bytes; shorten it, or have the operator raise `max_body_bytes`")
