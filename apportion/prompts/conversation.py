"""A prompt as backends receive it."""

import hashlib
import json
from typing import NamedTuple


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


class Conversation(NamedTuple):
    messages: tuple[Message, ...]
    tools: str | None = None
    """The tool definitions in OpenAI's format, as the text of a JSON list."""

    def digest(self) -> bytes:
        """Equal for equal prompts."""
        return hashlib.sha256(json.dumps(self).encode()).digest()
