"""What an explanation returns."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, Field

from apportion.media.files import Cut, MediaKind
from apportion.schema.config import Config, Normalizer

if TYPE_CHECKING:
    from pandas import DataFrame

Interval = tuple[float, float]
Region = Annotated[Cut, Field(min_length=4, max_length=4)]
Stretch = Annotated[Cut, Field(min_length=2, max_length=2)]
Syntax = Literal["string", "member", "element", "value"]
ClaimKind = Literal["sentence", "tool_name", "tool_argument"]
Support = Literal["prompt", "question", "earlier_answer", "none"]
GuideKind = Literal["frozen_keys", "words"]
AnswerSource = Literal["given", "generated"]
FIRST_RULES = 1
RULES = 3
"""Raise it in a release that changes what a payoff means under the same resolved config."""
TEMPLATE_RULES = 3
"""Those of 0.3.0: an answer is scored where the chat template writes it, and a log may hold media."""
_FIXED = (
    "Text that is in every prompt: the question, and what lies outside `documents`. Markup is not listed."
)


class LabelSpan(BaseModel):
    message_index: int | None = Field(description="Null if offsets refer to the JSON text of `tools`.")
    start: int
    end: int
    tool_call: int | None = Field(
        None, description="Offsets refer to this call's arguments, not the content."
    )
    syntax: Syntax | None = None
    region: Region | None = None
    seconds: Stretch | None = None


class Label(BaseModel):
    """One player. Offsets count code points in the message's text."""

    text: str
    role: str | None = None
    message_index: int | None = None
    start: int | None = None
    end: int | None = None
    name: str | None = None
    spans: list[LabelSpan] | None = None
    syntax: Syntax | None = Field(None, description="What the text is in the JSON that it stands in.")
    document: int | None = Field(None, description="The document that holds it, counted from 0.")
    document_name: str | None = None
    medium: MediaKind | None = Field(
        None, description="Set if it is an image or a recording, or part of one."
    )
    region: Region | None = Field(
        None,
        description="Its left, top, right and bottom, as shares of the upright image's width and height.",
    )
    seconds: Stretch | None = Field(None, description="Where it starts and ends in the recording.")


class Interaction(BaseModel):
    players: tuple[int, int]
    value: float = Field(description="Negative when one of the two makes the other redundant.")


class MessageTotal(BaseModel):
    message_index: int | None = Field(
        description="Null for tool definitions, and for players in several messages."
    )
    role: str | None
    value: float


class DocumentTotal(BaseModel):
    document: int
    name: str | None
    message_index: int | None = Field(description="Null for a tool definition.")
    players: list[int]
    value: float


class ThemeTotal(BaseModel):
    name: str
    players: list[int]
    value: float


class Groups(BaseModel):
    method: str
    messages: list[MessageTotal]
    documents: list[DocumentTotal] = []
    themes: list[ThemeTotal]


class Normalized(BaseModel):
    normalizer: Normalizer
    values: list[float]


class Citation(BaseModel):
    """The attribution of one claim of the answer. Offsets refer to `answer`."""

    text: str
    start: int
    end: int
    kind: ClaimKind = "sentence"
    tool: str | None = Field(None, description="The tool whose call holds the claim.")
    argument: str | None = Field(None, description="The argument whose value it is.")
    support: Support | None = Field(
        None, description="What made the model likelier to say it. `none` does not mean that it is false."
    )
    sources: list[int] | None = Field(
        None, description="The players that clearly support it, strongest first."
    )
    values: list[float]
    intervals: list[Interval] | None
    base_value: float
    grand_value: float
    question_value: float | None = Field(
        None, description="What the question and any other text in every prompt add to `base_value`."
    )


class Zoom(BaseModel):
    """The parts of one player, valued in a game where the players that were not divided are one."""

    player: int
    labels: list[Label]
    values: list[float]
    intervals: list[Interval] | None


class Reproduction(BaseModel):
    """What the model answers to the full prompt now, beside the answer explained."""

    answer: str
    reproduces: bool
    payoff: float
    repeats: int
    noise_floor: float | None = Field(description="The standard deviation of the full prompt's payoff.")


class Curve(BaseModel):
    by_value: list[float]
    random: list[float]
    area_gain: float = Field(description="Positive when the values order players better than chance.")


class Curves(BaseModel):
    """Payoffs as players are removed from the full prompt, or added to the empty one."""

    counts: list[int]
    deletion: Curve
    insertion: Curve
    evaluations: int = Field(description="Spent beyond the budget.")


class GuideUse(BaseModel):
    """The cheap stand-in whose values the real evaluations corrected."""

    kind: GuideKind
    evaluations: int


class Audit(BaseModel):
    exact: bool = Field(description="Whether the values come from every coalition, or from a sample.")
    efficiency_residual: float | None = Field(
        description="sum(values) - (grand - base). Shapley and Owen only."
    )
    constant: bool = Field(description="No payoff seen differed from another, so there is nothing to share.")
    indistinguishable_from_zero: list[int] | None = Field(description="Players whose interval holds zero.")
    dummy_players: list[int] | None = Field(description="Known only from a full table.")
    symmetric_players: list[list[int]] | None = Field(description="Known only from a full table.")
    refusals: int = Field(0, description="Coalitions that the server refused or filtered.")
    reproduction: Reproduction | None = None
    curves: Curves | None = None
    guide: GuideUse | None = None


class Result(BaseModel):
    values: list[float]
    labels: list[Label]
    fixed: list[Label] = Field([], description=_FIXED)
    intervals: list[Interval] | None
    standard_errors: list[float] | None
    confidence: float | None = Field(description="The level of `intervals`.")
    top_k: int
    top_k_probability: list[float] | None = Field(description="That a player is among the k largest values.")
    estimand: str
    estimator: str = Field(description="The one that ran.")
    value_fn: str | None
    base_value: float = Field(description="The payoff with no player.")
    grand_value: float = Field(description="The payoff with every player.")
    evaluations: int
    stopped_by: Literal["budget", "tolerance", "top_k", "exhausted"]
    answer: str | None
    answer_source: AnswerSource | None
    stand_in: bool | None = Field(description="Whether another model wrote the answer. Null if unknown.")
    audit: Audit
    groups: Groups
    normalized: Normalized | None
    interactions: list[Interaction] | None
    citations: list[Citation] | None
    zoom: list[Zoom] | None = Field(None, description="Strongest first.")
    notes: list[str] = Field(description="What to know before relying on the values.")

    def to_pandas(self, rows: Literal["players", "citations"] = "players") -> "DataFrame":
        """A row for each player, or for each source of each claim and each claim without one."""
        from apportion.display.frames import citations_frame, players_frame

        if rows not in ("players", "citations"):
            raise ValueError(f'`rows` is "players" or "citations", not {rows!r}')
        return players_frame(self) if rows == "players" else citations_frame(self)

    def _repr_html_(self) -> str:
        from apportion.display.notebook import as_html

        return as_html(self)


class TokenEstimate(BaseModel):
    """From the text's length, before any prefix is shared."""

    prompt: int
    scored: int
    generated: int = Field(description="At most, with all the reasoning that is allowed.")


class PlanSummary(BaseModel):
    """What a job would do and cost."""

    players: list[Label]
    fixed: list[Label] = Field([], description=_FIXED)
    config: Config = Field(description="With every default filled in.")
    estimator: str = Field(description="The one that will run.")
    estimator_version: int | None = Field(
        None, description="The job keeps it through any upgrade. Null in a plan stored by 0.1.0: the first."
    )
    evaluations: int = Field(description="Distinct coalitions at most, those for curves and zoom included.")
    curve_evaluations: int
    zoom_evaluations: int = 0
    guide_evaluations: int = Field(0, description="At most. They cost little, and are not in `evaluations`.")
    noise_repeats: int
    model_calls: int = Field(description="At most: prompts or rows sent to the model, repeats included.")
    estimated_tokens: TokenEstimate | None
    estimated_price: float | None = Field(
        None, description="The likely one, in the operator's currency. Null without declared prices."
    )
    estimated_seconds: float | None = Field(
        None, description="Of work, without waiting. Null until a job of this model has succeeded."
    )
    answer_source: AnswerSource | None
    stand_in: bool | None
    notes: list[str]
    rules: int = Field(
        FIRST_RULES, description="Which release's way of rendering and scoring the job keeps. 0.1.0's is 1."
    )
    fingerprint: str | None = Field(
        None, description="Of a few coalitions' prompts. A stored job runs only where they come out the same."
    )

    @property
    def sample_evaluations(self) -> int:
        """The estimator's budget."""
        return self.evaluations - self.curve_evaluations - self.zoom_evaluations
