"""Divides a conversation into players."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from apportion.errors import RequestError
from apportion.plugins import plugins
from apportion.prompts import segmentation
from apportion.prompts.conversation import Conversation, Message
from apportion.prompts.passages import Texts
from apportion.prompts.segmentation import Splitter
from apportion.schema.config import Explanation, NamedSpan
from apportion.schema.result import Label, LabelSpan

FIELD = "config.explanation"
MOST_DEFAULT_WORDS = 64
_SPLITTERS: dict[str, Splitter] = {
    "tokens": segmentation.words,
    "sentences": segmentation.sentences,
    "paragraphs": segmentation.paragraphs,
    "messages": segmentation.whole,
}


class Span(NamedTuple):
    message_index: int
    start: int
    end: int
    tool_call: int | None = None
    """Set when the span is the arguments of that call."""


class Player(NamedTuple):
    spans: tuple[Span, ...]
    name: str | None = None


def default_partition(conversation: Conversation, settings: Explanation) -> str:
    if settings.spans:
        return "spans"
    words = _split(conversation, "tokens", settings)
    return "sentences" if next(islice(words, MOST_DEFAULT_WORDS, None), None) else "tokens"


def partition(conversation: Conversation, name: str, settings: Explanation, limit: int) -> list[Player]:
    if (name == "spans") != bool(settings.spans):
        raise RequestError(f"{FIELD}.spans", 'give `spans` with `players: "spans"`, and only then')
    if settings.spans:
        players = _named_spans(conversation, settings.spans, settings.roles)
    else:
        players = list(islice(_split(conversation, name, settings), limit + 1))
    if len(players) > limit:
        remedy = "choose larger players (sentences, paragraphs, messages, spans) or fewer `roles`"
        raise RequestError(f"{FIELD}.players", f"this gives more than the limit of {limit} players; {remedy}")
    if players:
        return players
    if any(message.content.strip() or message.tool_calls for message in conversation.messages):
        raise RequestError(f"{FIELD}.roles", "nothing to attribute: no players in these roles; add a role")
    raise RequestError("snapshot", "nothing to attribute: the prompt has no players; add a message with text")


def label(conversation: Conversation, player: Player) -> Label:
    first, *others = player.spans
    in_one_message = all(span.message_index == first.message_index for span in others)
    simple = not others and first.tool_call is None
    return Label(
        text=" … ".join(_text(conversation.messages[span.message_index], span) for span in player.spans),
        role=conversation.messages[first.message_index].role if in_one_message else None,
        message_index=first.message_index if in_one_message else None,
        start=first.start if simple else None,
        end=first.end if simple else None,
        name=player.name,
        spans=None if simple else [LabelSpan(**span._asdict()) for span in player.spans],
    )


def player_of(label: Label) -> Player:
    """The inverse of `label`. A stored job's players come from here, and never from a splitter."""
    places = [vars(one) for one in label.spans or ()] or [label.model_dump(include=set(Span._fields))]
    return Player(tuple(Span(**place) for place in places), label.name)


def _text(message: Message, span: Span) -> str:
    source = message.content if span.tool_call is None else message.tool_calls[span.tool_call].arguments
    return source[span.start : span.end]


def _split(conversation: Conversation, name: str, settings: Explanation) -> Iterator[Player]:
    splitters = {**plugins("partitions"), **_SPLITTERS}
    if name not in splitters:
        known = ", ".join([*splitters, "spans"])
        raise RequestError(f"{FIELD}.players", f"unknown partition {name!r}; choose one of {known}")
    for index, message in enumerate(conversation.messages):
        if settings.roles and message.role not in settings.roles:
            continue
        pieces = [Span(index, *offsets) for offsets in splitters[name](message.content, settings.language)]
        # Arguments are kept or emptied whole: half of a JSON object is not a call that a server accepts.
        calls = [
            Player((Span(index, 0, len(call.arguments), position),), f"{call.name} arguments")
            for position, call in enumerate(message.tool_calls)
            if call.arguments.strip() not in ("", "{}")
        ]
        if name == "messages" and len(pieces) + len(calls) > 1:
            yield Player((*pieces, *(call.spans[0] for call in calls)), f"message {index}")
        else:
            yield from (Player((piece,)) for piece in pieces)
            yield from calls


def _named_spans(
    conversation: Conversation, named: Sequence[NamedSpan], roles: Collection[str] | None
) -> list[Player]:
    texts = {i: one.content for i, one in enumerate(conversation.messages) if not roles or one.role in roles}
    searched, located = Texts(texts), []
    for position, span in enumerate(named):
        field = f"{FIELD}.spans.{position}"
        if span.message_index is not None and span.message_index not in texts:
            remedy = "name a message of the prompt (not the final answer) whose role is in `roles`"
            raise RequestError(f"{field}.message_index", remedy)
        located.append(Span(*searched.locate(span, field, span.message_index)))
    for (left, first), (right, second) in pairwise(sorted((span, i) for i, span in enumerate(located))):
        if left.message_index == right.message_index and right.start < left.end:
            raise RequestError(f"{FIELD}.spans.{second}", f"this overlaps span {first}; make them disjoint")
    by_name: dict[str | int, list[Span]] = {}
    for position, (span, found) in enumerate(zip(named, located, strict=True)):
        by_name.setdefault(span.name or position, []).append(found)
    return [
        Player(tuple(sorted(spans)), key if isinstance(key, str) else None) for key, spans in by_name.items()
    ]
