"""Request bodies."""

from typing import Annotated, Any

from pydantic import Field, StrictFloat

from apportion.schema import request as engine
from apportion.schema.config import Section
from apportion.schema.snapshot import Scalar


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
