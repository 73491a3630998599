"""The whole conversation, cut into the pieces that are players and the text between them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from apportion.prompts.conversation import Message
from apportion.prompts.players import TOOLS
from apportion.readers.log import Log
from apportion.schema.snapshot import Snapshot
from apportion_app.dashboard.reading import Part


class Piece(NamedTuple):
    text: str
    part: Part | None = None
    first: bool = False
    """Whether links to its part lead here."""


class ShownMessage(NamedTuple):
    role: str
    name: str | None
    content: list[Piece]
    calls: list[tuple[str, list[Piece]]]


class Transcript(NamedTuple):
    turns: list[ShownMessage]
    tools: Sequence[Piece] = ()
    answer: Message | None = None
    items: Sequence[Piece] = ()
    """Features, or the players of a table, which stand in no message."""


_Stretch = tuple[int, int, Part, bool]


def transcript(snapshot: Snapshot, log: Log | None, parts: Sequence[Part]) -> Transcript:
    """`parts` is empty until there is a result."""
    if log is None:
        names = snapshot.players or list(snapshot.features or ())
        items = [Piece(part.label.text, part, True) for part in parts] or [Piece(name) for name in names]
        return Transcript([], items=items)
    conversation, answer = log.prompt, log.answer
    stretches = _stretches(parts)
    if answer and any(index == len(conversation.messages) for index, _ in stretches):
        # A classifier read the last message as a part of its text.
        conversation, answer = conversation._replace(messages=(*conversation.messages, answer)), None
    turns = [
        ShownMessage(
            message.role,
            message.name,
            list(_cut(message.content, stretches[index, None])),
            [
                (call.name, list(_cut(call.arguments, stretches[index, position])))
                for position, call in enumerate(message.tool_calls)
            ],
        )
        for index, message in enumerate(conversation.messages)
    ]
    return Transcript(turns, list(_cut(conversation.tools or "", stretches[TOOLS])), answer)


def _stretches(parts: Sequence[Part]) -> dict[tuple[int | None, int | None], list[_Stretch]]:
    """By message and tool call."""
    found: dict[tuple[int | None, int | None], list[_Stretch]] = defaultdict(list)
    for part in parts:
        label = part.label
        if label.start is not None and label.end is not None:
            found[label.message_index, None].append((label.start, label.end, part, True))
        for position, span in enumerate(label.spans or ()):
            found[span.message_index, span.tool_call].append((span.start, span.end, part, position == 0))
    return found


def _cut(text: str, stretches: Sequence[_Stretch]) -> Iterator[Piece]:
    reached = 0
    for start, end, part, first in sorted(stretches, key=lambda stretch: stretch[0]):
        if start > reached:
            yield Piece(text[reached:start])
        yield Piece(part.label.text if part.label.medium else text[start:end], part, first)
        reached = end
    if reached < len(text):
        yield Piece(text[reached:])
