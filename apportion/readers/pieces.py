"""What a format's module makes of a log's keys, messages and blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from apportion.errors import RequestError
from apportion.prompts.conversation import Medium, Text, ToolCall
from apportion.readers.node import Node

ROLES = {
    "system": "system",
    "developer": "developer",
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "chatgpt", "chatbot", "bard", "bing"), "assistant"),
    **dict.fromkeys(("tool", "function", "function_response", "observation", "ipython"), "tool"),
}
_BESIDE_A_RESULT = ("type", "name", "status", "is_error", "cache_control", "outcome")


class Slot(Enum):
    """What a key of a log holds."""

    REQUEST = auto()
    """An object with further keys."""
    OTHER_KEYS = auto()
    """An object whose remaining keys are not read."""
    CALLS = auto()
    """A trace's model calls in order of time, each a log of its own."""
    MODEL = auto()
    SYSTEM = auto()
    DOCUMENTS = auto()
    TOOLS = auto()
    SCHEMA = auto()
    """The JSON schema that the answer had to follow."""
    MESSAGES = auto()
    PROMPT = auto()
    """A text, which a completion continues."""
    ANSWER = auto()
    COMPLETION = auto()


Slots = Iterator[tuple[Slot, Node]]


class Thought(NamedTuple):
    text: str
    """Empty if the provider keeps it secret."""


class Result(NamedTuple):
    """What a tool returned."""

    content: Node
    call_id: str | None = None
    name: str | None = None
    failed: bool = False
    attached: tuple[Medium, ...] = ()


class Document(NamedTuple):
    content: Node
    attributes: dict[str, str | None]
    fields: tuple[str, ...] = ()
    """Lines that follow the text."""


class Definitions(NamedTuple):
    """Tools that a message brings in."""

    tools: Node


Content = Text | Medium | ToolCall | Thought | Result | Definitions
Piece = Content | Document
BlockReaders = dict[str, Callable[[Node], Iterable[Piece]]]


class Entry(NamedTuple):
    """One item of a log's list of messages."""

    role: str
    source: Node
    """The object that holds its keys."""
    parts: Sequence[Node | Content]
    """A node is content that is yet to be read: a string, a block or a list of them."""
    name: str | None = None
    call_id: str | None = None
    fragment: bool = False
    """It forms one message with the assistant's entries beside it."""
    runs_on: bool = False
    """Its text parts are cuts of one text, with no line break between them."""


def role_of(node: Node) -> str:
    if (role := ROLES.get(node.text().strip().lower())) is None:
        raise node.error("use one of system, developer, user, assistant and tool")
    return role


def tool_call(call_id: Node, name: Node, arguments: Node, signature: str | None = None) -> ToolCall:
    return ToolCall(call_id.label() or "", name.text(), arguments.as_text() if arguments else "{}", signature)


def returned(block: Node, *keys: str) -> Node:
    """What a tool returned. That may be nothing, unless another key seems to hold it."""
    content = block.take(*keys)
    others = [key for key in block.unread() if key not in _BESIDE_A_RESULT and not key.endswith("id")]
    if others and not content:
        raise block.error(f"this tool result has no `{keys[0]}`; if `{others[0][:40]}` holds it, rename that")
    return content


def unreadable(node: Node, kind: str) -> RequestError:
    return node.error(
        f"this part is of type {kind[:32]!r}, and only text, images and audio can be explained, "
        "not video or other files; replace it with one of those or remove it"
    )


def not_logged(node: Node, what: str) -> RequestError:
    return node.error(f"the model read {what}, which the log does not hold; put that text in its place")
