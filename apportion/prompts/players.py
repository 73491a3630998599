"""A player is some stretches of a conversation's texts. A label is its public and stored form."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from apportion.media.files import Cut
from apportion.prompts.conversation import Conversation, Medium
from apportion.schema.result import Label, LabelSpan, Syntax

Source = tuple[int | None, int | None]
"""One text: a message's index, and that of its tool call unless the text is its content."""
TOOLS: Source = (None, None)
ITEMS: tuple[Syntax, ...] = ("member", "element")
JOINT = " … "
"""Between the texts of a label's spans."""

JSON_SPACE = r"(?:\s|\\+[nrt])*"
"""Whitespace, also as it is written inside a string."""
COMMA = rf"{JSON_SPACE},{JSON_SPACE}"
_SEPARATORS: dict[Syntax | None, re.Pattern[str]] = {
    None: re.compile(r"\s*"),
    "string": re.compile(JSON_SPACE),
    **dict.fromkeys(ITEMS, re.compile(COMMA)),
}
_QUARTERS: dict[Cut, str] = {
    (0, 0, 0.5, 0.5): "top left",
    (0.5, 0, 1, 0.5): "top right",
    (0, 0.5, 0.5, 1): "bottom left",
    (0.5, 0.5, 1, 1): "bottom right",
}


class Span(NamedTuple):
    message_index: int | None
    """None for the tool definitions."""
    start: int
    end: int
    tool_call: int | None = None
    """Set when the span is in the arguments of that call."""
    syntax: Syntax | None = None
    region: Cut | None = None
    seconds: Cut | None = None
    """Either is set when the span is a medium's offset, and the player has only this much of it."""

    @property
    def cut(self) -> Cut | None:
        return self.region or self.seconds

    def holds(self, other: "Span") -> bool:
        return self.source == other.source and self.start <= other.start and other.end <= self.end

    def uncut(self) -> "Span":
        return self._replace(region=None, seconds=None)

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


def media_of(conversation: Conversation) -> dict[Span, Medium]:
    """In reading order, by where each stands in its message's text."""
    media = {}
    for index, message in enumerate(conversation.messages):
        offset = 0
        for part in message.parts:
            if isinstance(part, Medium):
                media[Span(index, offset, offset + 1)] = part
            offset += len(part.text) + 1
    return media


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


def in_reading_order(players: list[Player], media: list[Player]) -> list[Player]:
    """The players of the text, with those of the media among them."""
    return sorted([*players, *media], key=lambda one: one.spans[0].position()) if media else players


def labels_of(conversation: Conversation, players: Iterable[Player]) -> list[Label]:
    texts, media, labels = texts_of(conversation), media_of(conversation), []
    names = _names(media)
    for player in players:
        first, *others = player.spans
        index = (
            first.message_index if all(one.message_index == first.message_index for one in others) else None
        )
        simple = not others and index is not None and first.tool_call is None
        number, name = player.document or (None, None)
        medium = media.get(first.uncut()) if media and simple else None
        labels.append(
            Label(
                text=JOINT.join(_worded(texts[span.source], span, names) for span in player.spans),
                role=None if index is None else conversation.messages[index].role,
                message_index=index,
                start=first.start if simple else None,
                end=first.end if simple else None,
                syntax=first.syntax if simple else None,
                name=player.name,
                spans=None if simple else [LabelSpan(**span._asdict()) for span in player.spans],
                document=number,
                document_name=name,
                medium=medium.file.kind if medium else None,
                region=first.region if simple else None,
                seconds=first.seconds if simple else None,
            )
        )
    return labels


def _names(media: Mapping[Span, Medium]) -> dict[Span, str]:
    counts: Counter[str] = Counter()
    names = {}
    for span, medium in media.items():
        counts[medium.file.kind] += 1
        names[span] = f"{medium.file.kind} {counts[medium.file.kind]}"
    return names


def _worded(text: str, span: Span, media: Mapping[Span, str]) -> str:
    """A span's text, with words for the media in it."""
    pieces, reached = [], span.start
    for place, name in media.items():
        if span.holds(place):
            pieces += [text[reached : place.start], f"[{name}{_cut_in_words(span)}]"]
            reached = place.end
    return "".join(pieces) + text[reached : span.end]


def _cut_in_words(span: Span) -> str:
    if span.seconds:
        return ", {:.2f}-{:.2f} s".format(*span.seconds)
    if span.region:
        shares = "{0:.0%}-{2:.0%} across, {1:.0%}-{3:.0%} down".format(*span.region)
        return f", {_QUARTERS.get(span.region, shares)}"
    return ""


def player_of(label: Label) -> Player:
    """The inverse of `labels_of`. A stored job's players come from here, and never from a splitter."""
    places = [vars(one) for one in label.spans or ()] or [label.model_dump(include=set(Span._fields))]
    document = None if label.document is None else Document(label.document, label.document_name)
    return Player(tuple(Span(**place) for place in places), label.name, document)
