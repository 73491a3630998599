"""The query parameters of lists and exports."""

from datetime import UTC, date, datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from apportion.errors import RequestError
from apportion_app.problems import Forbidden
from apportion_store.archive.search import Custody, Filter
from apportion_store.jobs import Status
from apportion_store.keys import Caller

JobId = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


def _iso_8601(text: object) -> datetime:
    """pydantic alone would read the year 2027 as seconds since 1970."""
    try:
        return datetime.fromisoformat(str(text))
    except ValueError:
        raise ValueError("use a date or time such as 2027-01-31 or 2027-01-31T08:00:00Z") from None


Moment = Annotated[datetime, BeforeValidator(_iso_8601, json_schema_input_type=datetime | date)]


class FilterQuery(BaseModel):
    # A misspelt filter must not pass for "everything".
    model_config = ConfigDict(extra="forbid")

    status: Status | None = None
    model: str | None = Field(None, description="A `model_id`, or `kind:model_id`.")
    estimand: str | None = None
    estimator: str | None = Field(None, description="The one that ran.")
    created_from: Moment | None = Field(None, description="Inclusive. UTC unless it has an offset.")
    created_before: Moment | None = None
    metadata: list[Annotated[str, Field(pattern="=")]] = Field(
        [],
        max_length=32,
        description="`key=value`; needs the scope `read`. Repeat it to ask for several, the rarest first.",
    )
    study: JobId | None = Field(None, description="A study's id. It finds the members.")
    only: Custody | None = Field(None, description="`held` includes the jobs that a held job derives from.")

    def entries(self) -> dict[str, str]:
        metadata = dict(entry.split("=", 1) for entry in self.metadata)
        if len(metadata) < len(set(self.metadata)):
            raise RequestError("metadata", "a job has one value for each key; ask for one")
        return metadata

    def filter(self, caller: Caller, *, finished_only: bool = False) -> Filter:
        # What a search finds would tell what this key may not read.
        if self.metadata and "read" not in caller.scopes:
            raise Forbidden(
                "this key lacks the scope read, which the filter `metadata` needs; use one that has it"
            )
        times = _seconds(self.created_from), _seconds(self.created_before)
        category = self.status, self.model, self.estimand, self.estimator
        return Filter(*category, *times, self.entries(), finished_only, self.study, self.only)


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid")

    cursor: JobId | None = Field(None, description="The `next_cursor` of the page before.")
    limit: int = Field(50, ge=1, le=500)


class PageQuery(Paging, FilterQuery):
    pass


def _seconds(moment: datetime | None) -> float | None:
    return None if moment is None else moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
