"""Request bodies."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, StrictFloat

from apportion.schema import request as engine
from apportion.schema import study
from apportion.schema.config import Config, Section
from apportion.schema.snapshot import LoggedMessage, Scalar, Snapshot


class Handling(Section):
    deadline_seconds: Annotated[StrictFloat, Field(gt=0, le=1e8)] | None = Field(
        None, description="From submission. A job that has not ended by then fails."
    )
    webhook: str | None = Field(None, description="The name of an endpoint that the operator declared.")


class JobRequest(Handling, engine.Request):
    pass


class LogRequest(Handling, Snapshot):
    """A log as the body. It is read as a `JobRequest` with the log under `snapshot`."""

    model_config = ConfigDict(extra="allow")

    config: Config = Field(default_factory=Config)
    metadata: Any = Field(None, description="Its short strings, numbers and booleans are the job's metadata.")


JobForms = JobRequest | LogRequest | list[LoggedMessage]


class StudySettings(Handling, study.StudySettings):
    pass


class StudyRequest(Handling, study.StudyRequest):
    pass


class ReanalysisRequest(Handling):
    explanation: dict[str, Any] = Field(
        description="The keys of `config.explanation` to change.", examples=[{"estimand": "banzhaf"}]
    )
    metadata: engine.Metadata | None = Field(None, description="Default: the parent's.")


class ErasureRequest(Section):
    metadata: dict[str, Scalar] = Field(
        min_length=1,
        max_length=32,
        description="Erase every job that has all of these.",
        examples=[{"user": 7}],
    )
