"""What is to be explained, in the shapes in which people log it."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StrictFloat,
    StrictInt,
    model_validator,
)
from pydantic_core import core_schema

from apportion.games.driver import LARGEST_PAYOFF

Role = Literal["system", "developer", "user", "assistant", "tool"]
GAME_KEYS = ("features", "background", "players", "payoffs")
Payoff = Annotated[StrictFloat, Field(ge=-LARGEST_PAYOFF, le=LARGEST_PAYOFF)]


def one_error(remedy: str) -> GetPydanticSchema:
    """For a union: one error, in place of one for each of its members."""
    return GetPydanticSchema(
        lambda source, handler: core_schema.custom_error_schema(
            handler(source), "union", custom_error_message=remedy
        )
    )


Scalar = Annotated[bool | int | float | str, one_error("use a string, a number or a boolean")]
Row = Annotated[dict[str, Scalar], Field(fail_fast=True)]


def _without_point(number: Any) -> Any:
    return int(number) if isinstance(number, float) and number.is_integer() else number


WHOLE = BeforeValidator(_without_point)
"""JSON has one kind of number, and many programs write 64 as 64.0. It stands after any bounds."""
# Larger integers lose digits in JSON consumers.
Index = Annotated[StrictInt, Field(ge=0, lt=2**53), WHOLE]


class LoggedMessage(BaseModel):
    """A message of OpenAI's chat format. Other formats' messages are read too."""

    model_config = ConfigDict(extra="allow")

    role: str | None = Field(None, examples=list(get_args(Role)))
    content: Any = Field(None, description="A string, null, or a list of blocks.")
    name: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None


def shown_as(forms: Any) -> BeforeValidator:
    """For the spec alone."""
    return BeforeValidator(lambda value: value, json_schema_input_type=forms)


# `apportion.readers` checks these values, since it knows every form.
Messages = Annotated[Any, shown_as(list[LoggedMessage | list[Any]] | str | None)]
Objects = Annotated[Any, shown_as(list[dict[str, Any] | str] | dict[str, Any] | str | None)]


class Snapshot(BaseModel):
    """A log in any format that is read; `features` with `background`; or `players` with `payoffs`.

    These are the usual keys. A format's other keys are read too, and JSON may be held in strings.
    """

    model_config = ConfigDict(extra="allow")

    messages: Messages = Field(None, description="OpenAI chat, Anthropic, LangChain or OpenTelemetry.")
    input: Objects = Field(None, description="OpenAI Responses, or a Langfuse generation.")
    contents: Objects = Field(None, description="Gemini.")
    conversations: Objects = Field(None, description="ShareGPT.")
    turns: Objects = Field(None, description="mllm-shap.")
    inputs: Objects = Field(None, description="A LangSmith run.")
    observations: Objects = Field(None, description="A Langfuse trace.")
    attributes: Objects = Field(
        None, description="An OpenTelemetry span. Its `gen_ai.*` keys may stand here."
    )
    resourceSpans: Objects = Field(None, description="An OTLP export.")
    request: Objects = Field(None, description="A provider's request, with `response` beside it.")
    prompt: Objects = Field(None, description="A text to continue, with no chat template or transcript.")

    system: Objects = Field(None, description="Instructions that precede the messages.")
    tools: Objects = Field(None, description="Tool definitions, in any provider's form.")
    documents: Objects = Field(None, description="Retrieved texts, which close the system message.")
    model: str | None = Field(None, description="The model that wrote the logged answer.")

    response: Objects = Field(None, description="The logged answer: a response, a message or a text.")
    output: Objects = Field(None, description="The same, as Responses and Langfuse name it.")
    completion: Objects = Field(None, description="The logged continuation of `prompt`.")
    answer_index: Index | None = Field(
        None,
        description="The assistant message to explain, counted from 0. Later messages are left out. "
        "Default: the logged answer, or a final assistant message.",
    )

    features: Row | None = Field(None, description="The row to explain.")
    background: Annotated[list[Row], Field(min_length=1, fail_fast=True)] | None = Field(
        None, description="The rows that supply the values of absent features."
    )
    players: Annotated[list[str], Field(fail_fast=True)] | None = Field(
        None, description="The names of an explicit game's players."
    )
    payoffs: Annotated[list[Payoff], Field(fail_fast=True)] | None = Field(
        None, description="All 2^n payoffs. Bit i of the index is player i."
    )

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        given = {key for key in (*GAME_KEYS, "messages", "turns") if getattr(self, key) is not None}
        if given not in ({"features", "background"}, {"players", "payoffs"}, {"messages"}, {"turns"}, set()):
            raise ValueError(
                "give exactly one of: a log, such as `messages`; `features` with `background`; "
                "`players` with `payoffs`"
            )
        return self

    def keys_beside_a_game(self) -> list[str]:
        return sorted(key for key, value in self if value and key not in (*GAME_KEYS, "model"))
