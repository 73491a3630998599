"""What is to be explained, in the shapes in which people log it."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StrictFloat,
    field_validator,
    model_validator,
)
from pydantic_core import core_schema

from apportion.games.driver import LARGEST_PAYOFF

Role = Literal["system", "developer", "user", "assistant", "tool"]
MAX_MESSAGES = 10_000
Payoff = Annotated[StrictFloat, Field(ge=-LARGEST_PAYOFF, le=LARGEST_PAYOFF)]


def one_error(remedy: str) -> GetPydanticSchema:
    """For a union: one error, in place of one for each of its members."""
    return GetPydanticSchema(
        lambda source, handler: core_schema.custom_error_schema(
            handler(source), "union", custom_error_message=remedy
        )
    )


Scalar = Annotated[bool | int | float | str, one_error("use a string, a number or a boolean")]

# Keys that other APIs put into the prompt. Ignoring one would explain a different conversation.
_PROMPT_KEYS = {
    "system": "move it into `messages`, with the role system",
    "instructions": "move it into `messages`, with the role system",
    "functions": "write it as `tools`",
    "function_call": "write it as `tool_calls`",
    "audio": "audio cannot be explained, so replace it with its transcript",
    "images": "images cannot be explained, so replace them with a description",
}


class Logged(BaseModel):
    """SDKs add keys of their own. They are accepted, and the plan names those that it ignores."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="after")
    def _no_hidden_prompt(self) -> Self:
        for key in self.ignored_keys():
            if key in _PROMPT_KEYS:
                raise ValueError(f"`{key}` reached the model and would be lost; {_PROMPT_KEYS[key]}")
        return self

    def ignored_keys(self) -> list[str]:
        return [key for key, value in (self.model_extra or {}).items() if value not in (None, "", [], {})]


class TextPart(BaseModel):
    type: Literal["text", "input_text", "output_text", "refusal"] = "text"
    text: str

    @model_validator(mode="before")
    @classmethod
    def _only_text(cls, part: Any) -> Any:
        kind = part.get("type", "text") if isinstance(part, dict) else "text"
        if kind == "refusal":
            return {"text": part.get("refusal")}
        if kind not in ("text", "input_text", "output_text"):
            raise ValueError(
                f"this part is of type {str(kind)[:32]!r}, and only text can be explained, "
                "not images, audio or files; replace it with a text part or remove it"
            )
        return part


def _as_parts(content: Any) -> Any:
    if content is None or isinstance(content, list):
        return content or []
    if isinstance(content, str):
        return [{"text": content}]
    raise ValueError("use a string, null or a list of text parts")


class Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] = "{}"


class LoggedToolCall(BaseModel):
    id: str | None = None
    type: Literal["function"] = "function"
    function: Function


class LoggedMessage(Logged):
    """A message of OpenAI's chat format."""

    role: Role
    content: Annotated[
        list[TextPart],
        Field(fail_fast=True),
        BeforeValidator(_as_parts, json_schema_input_type=str | list[TextPart] | None),
    ] = []
    name: str | None = None
    refusal: str | None = None
    tool_calls: Annotated[list[LoggedToolCall], Field(fail_fast=True)] | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _content_is_in_its_place(self) -> Self:
        if not self.content and (misplaced := {"text", "parts"} & set(self.ignored_keys())):
            raise ValueError(f"this message has `{min(misplaced)}` and no `content`; rename it to `content`")
        if self.tool_calls and self.role != "assistant":
            raise ValueError("only an assistant message has `tool_calls`; change its role or remove them")
        return self

    @property
    def text(self) -> str:
        """What offsets refer to: the parts, and a refusal if there is one, joined by line breaks."""
        return "\n".join([part.text for part in self.content] + ([self.refusal] if self.refusal else []))


class TurnMessage(Logged):
    role: Role
    text: str

    @field_validator("role", mode="before")
    @classmethod
    def _any_case(cls, role: Any) -> Any:
        return role.lower() if isinstance(role, str) else role


class LoggedTurn(Logged):
    messages: list[TurnMessage] = Field(max_length=MAX_MESSAGES, fail_fast=True)


Messages = Annotated[list[LoggedMessage], Field(max_length=MAX_MESSAGES, fail_fast=True)]
Turns = Annotated[list[LoggedTurn], Field(max_length=MAX_MESSAGES, fail_fast=True)]
Row = Annotated[dict[str, Scalar], Field(fail_fast=True)]


class Snapshot(Logged):
    """One of: `messages`; `turns`; `features` with `background`; `players` with `payoffs`."""

    messages: Messages | None = Field(None, description="A final assistant message is the answer to explain.")
    turns: Turns | None = Field(None, description="A conversation in mllm-shap's shape.")
    tools: Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None = None
    model: str | None = Field(None, description="The model that wrote the logged answer.")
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
        shapes = [{"messages"}, {"turns"}, {"features", "background"}, {"players", "payoffs"}]
        if {key for shape in shapes for key in shape if getattr(self, key) is not None} not in shapes:
            raise ValueError(
                "give exactly one of: `messages`; `turns`; `features` with `background`; "
                "`players` with `payoffs`"
            )
        return self
