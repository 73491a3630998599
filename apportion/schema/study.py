"""What a study takes and returns."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from apportion.schema.config import Config, Section
from apportion.schema.request import Metadata, Request
from apportion.schema.result import Interval
from apportion.schema.snapshot import LoggedMessage, Snapshot, shown_as

Reason = Literal["needed", "replaces", "adds_up", "unchecked"]
CutStatus = Literal["unchecked", "passed", "failed", "nothing"]
_REASON = (
    "Why it is not safe to cut. `needed`: some answer needs it. `replaces`: it stands in for a player that "
    "is cut. `adds_up`: with the others it loses too much. `unchecked`: too rare, or not checked yet."
)
_STATUS = "`unchecked` until the checks end. `nothing`: no player can go. `failed`: no proposed cut passed."


class StudySettings(Section):
    config: Config = Field(default_factory=Config, description="For every conversation.")
    metadata: Metadata = Field({}, description="Of the study and of each member. A member's own keys win.")


class StudyRequest(StudySettings):
    snapshots: Annotated[Any, shown_as(list[Snapshot | Request | list[LoggedMessage]])] = Field(
        description="Logs in any format that is read. Each may have its own `metadata`."
    )


class Example(BaseModel):
    member: int = Field(description="The conversation's place in the study, counted from 0.")
    job_id: str | None
    value: float
    question: str | None = Field(description="Its start.")
    answer: str | None = Field(description="Its start.")


class Identity(BaseModel):
    key: str = Field(description="The same for this player in every study.")
    text: str = Field(description="As it first stood. A named player's text may vary.")
    name: str | None
    role: str | None


class RecurringPlayer(Identity):
    conversations: int
    mean: float = Field(description="Over the conversations in which it stands.")
    interval: Interval = Field(description="95%, for the mean over conversations like these.")
    source_in: int | None = Field(description="Conversations in which it is a source of some claim.")
    tokens: int = Field(description="In one conversation, from the length of its text.")
    examples: list[Example] = Field(description="Where its value is furthest from zero.")
    safe_to_cut: bool = Field(False, description="Together with all others that are, as checked.")
    kept_because: Reason | None = Field("unchecked", description=_REASON)


class Losses(BaseModel):
    """In payoff units."""

    mean: float = Field(description="Of the whole answer, over conversations.")
    worst: float = Field(description="Of any one answer or claim.")


class Cut(BaseModel):
    """The players that can go together, and how the conversations scored without them."""

    status: CutStatus = Field("unchecked", description=_STATUS)
    players: list[int] = Field([], description="Indices into the summary's `players`.")
    tokens: int = Field(0, description="Saved in an average conversation.")
    conversations: int = Field(0, description="Scored without the last cut that was proposed.")
    lost: Losses | None = None
    allowed: Losses | None = None


class Summary(BaseModel):
    conversations: int = Field(description="Those with a result.")
    value_fn: str | None
    estimand: str | None
    players: list[RecurringPlayer] = Field(description="Those in two conversations or more, by falling mean.")
    cut: Cut = Cut()
    notes: list[str]

    def weightiest(self, count: int) -> list[RecurringPlayer]:
        """By their share of the whole study, or the rarest would fill a table. In the order of `players`."""
        kept = sorted(self.players, key=lambda one: -abs(one.mean) * one.conversations)[:count]
        return sorted(kept, key=lambda one: -one.mean)


class Change(Identity):
    conversations: int = Field(description="In which it stands in both studies, or else in its only one.")
    first: float | None = Field(description="Its mean there in the first study. Null if it is not in it.")
    second: float | None
    difference: float | None = Field(description="The second less the first.")
    interval: Interval | None = Field(description="95%, for the difference, paired by conversation.")


class Comparison(BaseModel):
    conversations: int = Field(description="Those with a result in both studies.")
    players: list[Change] = Field(description="The largest difference first, then those in only one study.")
    notes: list[str]
