"""A prompt as backends receive it."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    """As logged: usually JSON, but never parsed for certain."""


class Message(NamedTuple):
    role: str
    """One of system, developer, user, assistant and tool."""
    content: str
    name: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None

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
        fields = self._asdict() | {"tool_calls": calls or None}
        return {key: value for key, value in fields.items() if value is not None}


class Conversation(NamedTuple):
    messages: tuple[Message, ...]
    tools: str | None = None
    """The tool definitions in OpenAI's format, as the text of a JSON list."""

    def digest(self) -> bytes:
        """Equal for equal prompts."""
        return hashlib.sha256(json.dumps(self).encode()).digest()
