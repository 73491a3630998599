"""A prompt as backends receive it."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from apportion.media.files import Cut, MediaFile

# About what a template writes around a tool call, in characters.
_CALL_MARKUP = 30
_OBJECT = "\N{OBJECT REPLACEMENT CHARACTER}"


class Text(NamedTuple):
    text: str


class Medium(NamedTuple):
    """An image or a recording."""

    file: MediaFile
    detail: str | None = None
    """How closely the log asked OpenAI to look."""
    hidden: tuple[Cut, ...] = ()
    """The regions or stretches of absent players."""
    text: str = _OBJECT
    """It has one offset in its message's text. In a marked prompt, its player's marks surround that."""

    def spelt(self, spelling: str) -> str:
        return self.text.replace(_OBJECT, spelling)


Part = Text | Medium


class ToolCall(NamedTuple):
    id: str
    """Never empty in a prompt. The tool message that answers the call has it as its `tool_call_id`."""
    name: str
    arguments: str
    """As logged: usually JSON, but never parsed for certain."""
    signature: str | None = None
    """Gemini's opaque thought signature, which its server wants back. It is no text of the prompt."""


class _MessageFields(NamedTuple):
    role: str
    """One of system, developer, user, assistant and tool."""
    parts: tuple[Part, ...]
    name: str | None
    tool_calls: tuple[ToolCall, ...]
    tool_call_id: str | None


class Message(_MessageFields):
    """Read its text as `content`, and replace it through `with_content`."""

    __slots__ = ()

    def __new__(
        cls,
        role: str,
        parts: str | tuple[Part, ...],
        name: str | None = None,
        tool_calls: tuple[ToolCall, ...] = (),
        tool_call_id: str | None = None,
    ) -> Self:
        parts = (Text(parts),) if isinstance(parts, str) else parts
        return super().__new__(cls, role, parts, name, tool_calls, tool_call_id)

    @property
    def content(self) -> str:
        """What offsets refer to: the parts, joined by line breaks."""
        return "\n".join([part.text for part in self.parts])

    @property
    def media(self) -> list[Medium]:
        return [part for part in self.parts if isinstance(part, Medium)]

    def with_content(self, content: str) -> Self:
        """In place of all its parts, media too."""
        return self._replace(parts=(Text(content),))

    def followed_by(self, text: str) -> Self:
        *others, last = self.parts
        ending = (Text(last.text + text),) if isinstance(last, Text) else (last, Text(text))
        return self._replace(parts=(*others, *ending))

    def as_openai(self, read_arguments: Callable[[str], Any] = str) -> dict[str, Any]:
        """The message in OpenAI's chat format, without the keys that it does not use."""
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": read_arguments(call.arguments)},
            }
            for call in self.tool_calls
        ]
        fields = {
            "role": self.role,
            "content": self.content,
            "name": self.name,
            "tool_calls": calls or None,
            "tool_call_id": self.tool_call_id,
        }
        return {key: value for key, value in fields.items() if value is not None}


class Templating(NamedTuple):
    """What a chat template is told beside the messages. It is the same for all coalitions."""

    kwargs: str = "{}"
    """`chat_template_kwargs`, as the text of a JSON object."""
    text_beside_calls: bool = False
    """Some coalition has a message with both."""
    before_0_3: bool = False
    """The job keeps the prompts of an earlier release."""
    verbatim: bool = False
    """An answer's reasoning is explained with it."""


class Conversation(NamedTuple):
    messages: tuple[Message, ...]
    tools: str | None = None
    """The tool definitions in OpenAI's format, as the text of a JSON list."""
    continuation: bool = False
    """The one message is a text that the model continues as it is, with no template or transcript."""
    templating: Templating = Templating()

    @property
    def media(self) -> list[Medium]:
        return [medium for message in self.messages for medium in message.media]

    @property
    def wants_reply(self) -> bool:
        """Whether reasoning alone is no answer to it."""
        return not (self.continuation or self.templating.before_0_3 or self.templating.verbatim)

    def digest(self) -> bytes:
        """Equal for equal prompts. Stored ledgers of `mock` follow from it, so its form is fixed."""
        messages = [
            (m.role, m.content, m.name, [(c.id, c.name, c.arguments) for c in m.tool_calls], m.tool_call_id)
            for m in self.messages
        ]
        fields: list[object] = [messages, self.tools, *(["continuation"] if self.continuation else [])]
        fields += [(one.file.digest, one.detail, one.hidden) for one in self.media]
        if self.templating.kwargs != "{}":
            fields.append(self.templating.kwargs)
        return hashlib.sha256(json.dumps(fields).encode()).digest()


def characters(conversation: Conversation) -> int:
    """Of all that each of its prompts holds."""
    calls = [call for message in conversation.messages for call in message.tool_calls]
    texts = [
        conversation.tools,
        conversation.templating.kwargs[1:-1],
        *(text for one in conversation.messages for text in (one.content, one.name, one.tool_call_id)),
        *(text for call in calls for text in call),
    ]
    return sum(map(len, filter(None, texts))) + _CALL_MARKUP * len(calls)
