"""A player is some stretches of a conversation's texts. A label is its public and stored form."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from apportion.prompts.conversation import Conversation
from apportion.schema.result import Label, LabelSpan, Syntax

Source = tuple[int | None, int | None]
"""One text: a message's index, and that of its tool call unless the text is its content."""
TOOLS: Source = (None, None)
ITEMS: tuple[Syntax, ...] = ("member", "element")

JSON_SPACE = r"(?:\s|\\+[nrt])*"
"""Whitespace, also as it is written inside a string."""
COMMA = rf"{JSON_SPACE},{JSON_SPACE}"
_SEPARATORS: dict[Syntax | None, re.Pattern[str]] = {
    None: re.compile(r"\s*"),
    "string": re.compile(JSON_SPACE),
    **dict.fromkeys(ITEMS, re.compile(COMMA)),
}


class Span(NamedTuple):
    message_index: int | None
    """None for the tool definitions."""
    start: int
    end: int
    tool_call: int | None = None
    """Set when the span is in the arguments of that call."""
    syntax: Syntax | None = None

    @property
    def source(self) -> Source:
        return self.message_index, self.tool_call

    def position(self) -> tuple[int, int, int]:
        """Sorts in reading order."""
        message, call = self.source
        return -1 if message is None else message, -1 if call is None else call, self.start


class Document(NamedTuple):
    number: int
    name: str | None


class Player(NamedTuple):
    spans: tuple[Span, ...]
    name: str | None = None
    document: Document | None = None


def texts_of(conversation: Conversation) -> dict[Source, str]:
    """In reading order."""
    texts = {TOOLS: conversation.tools} if conversation.tools else {}
    for index, message in enumerate(conversation.messages):
        texts[index, None] = message.content
        texts.update(((index, position), call.arguments) for position, call in enumerate(message.tool_calls))
    return texts


def are_neighbours(text: str, left: Span, right: Span) -> bool:
    """Whether two spans of one text are of a kind, with only a separator between them."""
    separator = _SEPARATORS.get(left.syntax)
    return bool(
        left.syntax == right.syntax and separator and separator.fullmatch(text, left.end, right.start)
    )


def fused(texts: Mapping[Source, str], spans: Iterable[Span]) -> tuple[Span, ...]:
    """Spans in reading order, with neighbours as one."""
    runs: list[list[Span]] = []
    for span in spans:
        last = runs[-1][1] if runs else None
        if last and last.source == span.source and are_neighbours(texts[span.source], last, span):
            runs[-1][1] = span
        else:
            runs.append([span, span])
    return tuple(first if first is last else first._replace(end=last.end) for first, last in runs)


def labels_of(conversation: Conversation, players: Iterable[Player]) -> list[Label]:
    texts, labels = texts_of(conversation), []
    for player in players:
        first, *others = player.spans
        index = (
            first.message_index if all(one.message_index == first.message_index for one in others) else None
        )
        simple = not others and index is not None and first.tool_call is None
        number, name = player.document or (None, None)
        labels.append(
            Label(
                text=" … ".join(texts[span.source][span.start : span.end] for span in player.spans),
                role=None if index is None else conversation.messages[index].role,
                message_index=index,
                start=first.start if simple else None,
                end=first.end if simple else None,
                syntax=first.syntax if simple else None,
                name=player.name,
                spans=None if simple else [LabelSpan(**span._asdict()) for span in player.spans],
                document=number,
                document_name=name,
            )
        )
    return labels


def player_of(label: Label) -> Player:
    """The inverse of `labels_of`. A stored job's players come from here, and never from a splitter."""
    places = [vars(one) for one in label.spans or ()] or [label.model_dump(include=set(Span._fields))]
    document = None if label.document is None else Document(label.document, label.document_name)
    return Player(tuple(Span(**place) for place in places), label.name, document)
