"""How to explain a snapshot. A setting left as null is resolved by the plan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    field_validator,
    model_validator,
)

from apportion.schema.settings import CONVERSATION, Setting
from apportion.schema.snapshot import WHOLE, Index, Role, Row, Scalar, one_error

Normalizer = Literal["identity", "abs_sum", "min_max", "power_shift"]
AbsencePolicy = Literal["delete", "pad", "neutral"]
Count = Annotated[StrictInt, Field(ge=1, lt=2**53), WHOLE]
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Reference = Annotated[Annotated[StrictInt, WHOLE] | str, one_error("use a player's index, name or text")]
_MOST_KEYS = 100
_LANGUAGE_TAG = r"^[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8}){0,8}$"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _few_keys(cls, section: object) -> object:
        """Each unknown key costs an error object, so a flood of them is refused as one."""
        if isinstance(section, dict) and len(section) > _MOST_KEYS:
            raise ValueError(f"too many keys; the keys here are {', '.join(cls.model_fields)}")
        return section


class Backend(Section):
    """Picks one of the models that the operator declared."""

    kind: Annotated[Name | None, Setting(verbatim=True)] = Field(
        None, examples=["transformers", "api", "mock"]
    )
    model_id: Name | None = Field(None, examples=["HuggingFaceTB/SmolLM2-135M-Instruct"])

    @property
    def takes_any_id(self) -> bool:
        """Whether `model_id` is the caller's own name for a built-in model."""
        return self.kind in ("mock", "table")


class Generation(Section):
    max_new_tokens: Count | None = Field(None, description="Default: 64, or enough for the logged answer.")
    on_refusal: Annotated[Literal["fail", "compare"], Setting(verbatim=True)] = Field(
        "fail", description="When a server refuses or filters: fail the job, or compare what text there is."
    )


class Budget(Section):
    """A cap on distinct evaluations, the empty and the full coalition included, or on `passes`. Give one."""

    fraction: Annotated[StrictFloat, Field(gt=0, le=1)] | None = Field(None, description="Of 2^n.")
    evaluations: Count | None = None
    per_player: Annotated[StrictFloat, Field(gt=0, le=1e9)] | None = None
    passes: Annotated[StrictFloat, Field(ge=2, le=1e9)] | None = Field(
        None, description="Model work, in units of scoring the whole prompt and answer once."
    )
    reserve: Annotated[StrictFloat, Field(ge=0, le=1e9)] | None = Field(
        None, description="Further passes, which are spent only if the guide proves poor."
    )

    @model_validator(mode="after")
    def _at_most_one(self) -> Self:
        if len(self.model_dump(exclude_none=True, exclude={"reserve"})) > 1:
            raise ValueError("give only one of `fraction`, `evaluations`, `per_player` and `passes`")
        if self.reserve is not None and self.passes is None:
            raise ValueError("give `reserve` only with `passes`")
        return self


class EarlyStop(Section):
    """End before the budget once every condition given holds."""

    tolerance: Annotated[StrictFloat, Field(gt=0)] | None = Field(
        None, description="The widest 95% interval allowed, in payoff units."
    )
    top_k: Count | None = Field(None, description="The set of the k largest values must be settled.")

    @model_validator(mode="after")
    def _some_condition(self) -> Self:
        if self.tolerance is None and self.top_k is None:
            raise ValueError("give `tolerance`, `top_k` or both")
        return self


class Passage(Section):
    """A stretch of text, by `quote` or by `start` and `end` in code points."""

    quote: Text | None = None
    occurrence: Index | None = Field(None, description="Which match of a repeated quote, counted from 0.")
    start: Index | None = None
    end: Index | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        given = {key for key in Passage.model_fields if getattr(self, key) is not None}
        if given not in ({"quote"}, {"quote", "occurrence"}, {"start", "end"}):
            raise ValueError("give either `quote`, or `start` and `end`")
        return self


class NamedSpan(Passage):
    name: Name | None = Field(None, description="Spans with the same name form one player.")
    message_index: Index | None = None


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("this is only whitespace; give some text")
    return text


class ValueOptions(Section):
    answer_span: Passage | None = Field(None, description="Score only this part of the answer.")
    foil: Text | None = Field(
        None, description="For `contrastive`: the answer that was not given, or a tool's name."
    )
    labels: Annotated[list[Text], Field(min_length=2, max_length=64, fail_fast=True)] | None = Field(
        None, description="For `label_margin`: every answer that the prompt allows."
    )
    text: Annotated[Text, AfterValidator(_not_blank)] | None = Field(
        None, description="For `match`: what the reply must hold, in any case."
    )
    tool: Name | None = Field(None, description="For `match`: the tool that the reply must call.")
    question: Annotated[Text, Field(max_length=2000), AfterValidator(_not_blank)] | None = Field(
        None, description="For `judge`: a yes-or-no question about the reply.", examples=["Does it refuse?"]
    )
    judge: Text | None = Field(
        None, description="For `judge`: a declared `model_id`, or `kind:model_id`. Default: the job's model."
    )
    extra: Row | None = Field(None, description="For a plugin's value function.")


class Term(ValueOptions):
    value_fn: Annotated[Name, Setting(verbatim=True)]
    weight: Annotated[StrictFloat, Field(ge=-1e9, le=1e9)] = 1.0


class Archive(Section):
    path: Annotated[Literal[""] | None, Setting(verbatim=True)] = Field(
        None, description='"" keeps no ledger after the job ends.'
    )

    @model_validator(mode="before")
    @classmethod
    def _no_paths(cls, archive: object) -> object:
        if isinstance(archive, dict) and archive.get("path"):
            raise ValueError('a request cannot name a path; set `path` to "" to keep no ledger, or omit it')
        return archive


Spans = Annotated[list[NamedSpan], Field(min_length=1, max_length=10_000, fail_fast=True)]
Roles = Annotated[
    list[Role], Field(min_length=1, fail_fast=True), AfterValidator(lambda roles: list(dict.fromkeys(roles)))
]
Terms = Annotated[list[Term], Field(min_length=1, max_length=8, fail_fast=True)]
Side = Annotated[StrictInt, Field(ge=1, le=8), WHOLE]
Repeats = Annotated[StrictInt, Field(ge=0, le=20), WHOLE]
Zoomed = Annotated[
    Annotated[StrictInt, Field(ge=1, le=20), WHOLE]
    | Annotated[list[Index], Field(min_length=1, max_length=20)],
    one_error("use a number from 1 to 20, or a list of up to 20 players' indices"),
]

_FREE = Setting(reanalysis="free")
_FREE_NAMES = Setting(verbatim=True, reanalysis="free")
_FIRST_GAME = replace(_FREE, zoomed=False)
_FIRST_GAME_NAMES = replace(_FREE_NAMES, zoomed=False)
_DIVIDES = Setting(subjects=CONVERSATION)
_DIVIDES_BY_NAME = Setting(verbatim=True, subjects=CONVERSATION)
_REVALUES = Setting(reanalysis="revalues", subjects=CONVERSATION)


class Explanation(Section):
    estimand: Annotated[Name, replace(_FREE_NAMES, resets=("estimand_options",))] = Field(
        "shapley", examples=["shapley", "banzhaf", "beta_shapley", "weighted_banzhaf", "owen"]
    )
    estimand_options: Annotated[dict[str, StrictFloat], _FREE_NAMES] = Field({}, fail_fast=True)
    estimator: Annotated[Name, replace(_FIRST_GAME_NAMES, resets=("estimator_options",))] = Field(
        "auto", description="`GET /v1/estimators` lists them."
    )
    estimator_options: Annotated[dict[str, Scalar | None], _FIRST_GAME_NAMES] = Field({}, fail_fast=True)
    budget: Annotated[Budget, _FIRST_GAME] = Field(default_factory=Budget)
    stop: Annotated[EarlyStop | None, replace(_FIRST_GAME, resets=("top_k",))] = None
    seed: Index = 0
    share_opening: Annotated[bool, Setting(subjects=CONVERSATION)] = Field(
        False, description="Other jobs draw the same system prompts, so a local model keeps their keys."
    )

    players: Annotated[Name | None, _DIVIDES_BY_NAME] = Field(
        None,
        examples=["tokens", "sentences", "passages", "paragraphs", "documents", "messages", "spans"],
        description="Default: words for short plain prose, and otherwise sentences, fields and rows.",
    )
    keep_question: Annotated[bool | None, _DIVIDES] = Field(
        None, description="Hold the user's last request in every prompt."
    )
    keep_tools: Annotated[bool | None, _DIVIDES] = Field(
        None, description="Hold the tool definitions in every prompt."
    )
    keep_apart: Annotated[list[Text], _DIVIDES] = Field(
        [], max_length=1000, fail_fast=True, description="Sentences that are never gathered into passages."
    )
    spans: Annotated[Spans | None, _DIVIDES] = None
    regions: Annotated[Side | None, _DIVIDES] = Field(
        None, description="Divide each image into this many rows and columns. Default: it is one player."
    )
    roles: Annotated[Roles | None, _DIVIDES_BY_NAME] = None
    language: Annotated[str, Setting(verbatim=True)] = Field(
        "en", pattern=_LANGUAGE_TAG, description="To split sentences. `pt-BR` is read as `pt`."
    )
    absence_policy: Annotated[AbsencePolicy, _DIVIDES_BY_NAME] = "delete"
    replacement: Annotated[Text | None, _DIVIDES] = Field(
        None, max_length=1000, description="Your own text for an absent player. It implies `neutral`."
    )

    value_fn: Annotated[
        Name | None, replace(_REVALUES, verbatim=True, resets=("value_options", "terms", "citations"))
    ] = Field(None, examples=["tf_logprob", "entailment", "weighted_sum"])
    value_options: Annotated[ValueOptions, _REVALUES] = Field(default_factory=ValueOptions)
    terms: Annotated[Terms | None, replace(_REVALUES, resets=("value_fn", "value_options", "citations"))] = (
        Field(None, description="For `weighted_sum`.")
    )
    noise_repeats: Annotated[Repeats | None, Setting(subjects=CONVERSATION)] = Field(
        None, description="Extra answers to the full prompt, which measure a server's noise."
    )

    normalizer: Annotated[Normalizer, _FREE_NAMES] = "identity"
    normalizer_power: Annotated[StrictFloat, _FREE] = Field(
        1.0, gt=0, le=16, description="For `power_shift`."
    )
    top_k: Annotated[Count | None, _FIRST_GAME] = Field(
        None, description="The k of `top_k_probability`. Default: 3."
    )
    interactions: Annotated[StrictInt, WHOLE, _FIRST_GAME] = Field(
        0, ge=0, le=1000, description="How many of the strongest pairwise interactions to report."
    )
    groups: Annotated[dict[str, Annotated[list[Reference], Field(fail_fast=True)]], _FIRST_GAME] = Field(
        {},
        max_length=1000,
        fail_fast=True,
        description="Themes to total: each lists players by index, name or text.",
    )
    verbatim: Annotated[bool, Setting(subjects=CONVERSATION)] = Field(
        False,
        description="Score the answer with its reasoning and whitespace, and foils and labels as bare text.",
    )
    citations: Annotated[bool | None, replace(_FREE, subjects=CONVERSATION)] = Field(
        None, description="The sources of each claim. Default: true if the value function scores the answer."
    )
    curves: Annotated[bool, replace(_FIRST_GAME, inherited=False)] = Field(
        False, description="Deletion and insertion curves, at extra evaluations."
    )
    zoom: Annotated[Zoomed | None, replace(_FIRST_GAME, inherited=False, subjects=CONVERSATION)] = Field(
        None,
        description="Divide this many of the strongest players one level further, or the players listed.",
    )
    archive: Annotated[Archive, _FREE] = Field(default_factory=Archive)

    @property
    def zoom_count(self) -> int:
        return len(set(self.zoom)) if isinstance(self.zoom, list) else self.zoom or 0

    def zoomable(self, n: int) -> Sequence[int]:
        """The players of which `zoom` takes the strongest."""
        return sorted(set(self.zoom)) if isinstance(self.zoom, list) else range(n)

    @field_validator("language")
    @classmethod
    def _without_region(cls, tag: str) -> str:
        return tag.replace("_", "-").partition("-")[0].lower()


class Config(Section):
    backend: Backend = Field(default_factory=Backend)
    generation: Generation = Field(default_factory=Generation)
    explanation: Explanation = Field(default_factory=Explanation)
