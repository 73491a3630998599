"""A log's list of messages, as the conversation's messages."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from apportion.prompts.conversation import Medium, Message, Part, Text, ToolCall
from apportion.readers import gemini, langchain, openai_chat, openai_responses, sharegpt
from apportion.readers.blocks import parts_of, read_content
from apportion.readers.node import Node
from apportion.readers.pieces import Content, Definitions, Entry, Result, Thought
from apportion.readers.unread import refuse_lost_text

_FORMATS = (openai_responses, sharegpt, gemini, langchain, openai_chat)
# A message with no content may still have these.
_BOOKKEEPING = {"finish_reason", "timestamp", "created_at", "index", "weight", "metadata", "model", "usage"}


def find_entry(message: Node) -> Entry | None:
    # A node of its own, so that a look leaves no key marked as read.
    message = message.holding(message.value)
    return next(filter(None, (module.entry(message) for module in _FORMATS)), None)


def read_entry(message: Node) -> Entry:
    if entry := find_entry(message.decoded()):
        return entry
    if message.has("messages", "conversations", "contents", "input", "prompt"):
        raise message.error("this is a whole log, one of several; send one log at a time")
    if message.kind:
        raise message.error(f"an item of type {message.kind[:32]!r} cannot be read; write it as a message")
    raise message.error("a message is an object with `role` and `content`; write it so")


@dataclass
class Draft:
    """A message whose reasoning is still apart from its text."""

    role: str
    source: Node
    name: str | None = None
    call_id: str | None = None
    parts: list[Part] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)

    def visible(self) -> Message:
        return Message(self.role, tuple(self.parts or [Text("")]), self.name, tuple(self.calls), self.call_id)

    def as_sent(self) -> Message:
        message, reasoning = self.visible(), "\n\n".join(filter(None, self.thoughts))
        if not reasoning:
            return message
        return message._replace(parts=(Text(f"<think>\n{reasoning}\n</think>"), *self.parts))


class Drafter:
    """Reads entries, and keeps what they hold besides messages."""

    def __init__(self) -> None:
        self.tools: list[Node] = []
        self.ignored: set[str] = set()

    def drafts(self, entries: Iterable[Entry]) -> list[Draft]:
        """Each tool result becomes a message of its own, between what stood before and after it."""
        drafts: list[Draft] = []
        previous = None
        for entry in entries:
            current = drafts[-1] if drafts and drafts[-1].role == "assistant" else None
            if not (previous and joins(previous, entry)):
                current = None
            previous, pieces = entry, self._pieces(entry)
            for piece in pieces or [Text("")]:
                if isinstance(piece, Definitions):
                    self.tools.append(piece.tools)
                elif isinstance(piece, Result):
                    drafts.append(Draft("tool", entry.source, piece.name, piece.call_id, _outcome(piece)))
                    current = None
                else:
                    if current is None:
                        drafts.append(current := Draft(entry.role, entry.source, entry.name, entry.call_id))
                    _add(current, piece, entry)
        for draft in drafts:
            draft.parts = draft.parts if any(part.text for part in draft.parts) else []
        return drafts

    def _pieces(self, entry: Entry) -> list[Content]:
        pieces: list[Content] = []
        for part in entry.parts:
            pieces += read_content(part, entry.role == "tool") if isinstance(part, Node) else [part]
        if unread := entry.source.unread():
            if not pieces and (others := [key for key in unread if key not in _BOOKKEEPING]):
                longest = max(others, key=lambda key: len(unread[key].as_text()))
                cause = f"this message has no content, but has `{longest[:40]}`"
                raise entry.source.error(f"{cause}; if that is its text, rename it to `content`")
            refuse_lost_text([entry.source])
            self.ignored.update(unread)
        return list(_run_on(pieces)) if entry.runs_on else pieces


def joins(previous: Entry, entry: Entry) -> bool:
    return previous.role == entry.role == "assistant" and (previous.fragment or entry.fragment)


def _add(draft: Draft, piece: Part | Thought | ToolCall, entry: Entry) -> None:
    if isinstance(piece, Part):
        draft.parts.append(piece)
    elif isinstance(piece, Thought):
        draft.thoughts.append(piece.text)
    elif draft.role == "assistant":
        draft.calls.append(piece)
    else:
        raise entry.source.error("only an assistant message has `tool_calls`; change its role or remove them")


def _outcome(result: Result) -> list[Part]:
    parts = [*parts_of(result.content, (Text, Medium), from_tool=True), *result.attached]
    opening = parts.pop(0).text if parts and isinstance(parts[0], Text) else None
    if result.failed and not (opening or "").lower().startswith("error"):
        opening = f"Error: {opening or ''}"
    return parts if opening is None else [Text(opening), *parts]


def _run_on(pieces: list[Content]) -> Iterator[Content]:
    for is_text, run in groupby(pieces, lambda piece: isinstance(piece, Text)):
        same = list(run)
        yield from [Text("".join(one.text for one in same if isinstance(one, Text)))] if is_text else same


def linked(messages: Sequence[Message]) -> list[Message]:
    """Every call gets an id, and every result the id of its call: by the tool's name, or else by order.

    A result's name, which only some formats have, goes where it repeats the call's.
    """
    result: list[Message] = []
    unanswered: dict[str, str] = {}
    queues: dict[str | None, deque[str]] = {}
    for index, message in enumerate(messages):
        if message.tool_calls:
            calls = tuple(
                call._replace(id=call.id or f"call_{index}_{position}")
                for position, call in enumerate(message.tool_calls)
            )
            message, unanswered = message._replace(tool_calls=calls), {call.id: call.name for call in calls}
            queues = {None: deque(unanswered)}
            for call in calls:
                queues.setdefault(call.name, deque()).append(call.id)
        elif message.role == "tool":
            queue = queues.get(message.name) or queues.get(None) or deque()
            while queue and queue[0] not in unanswered:
                queue.popleft()
            call_id = message.tool_call_id or (queue[0] if queue else None)
            name = None if unanswered.pop(call_id or "", None) == message.name else message.name
            message = message._replace(tool_call_id=call_id, name=name)
        result.append(message)
    return result
