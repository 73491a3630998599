"""Divides a conversation into players and the text that is held fixed."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

from apportion.errors import RequestError
from apportion.plugins import plugins
from apportion.prompts import segmentation
from apportion.prompts.conversation import Conversation
from apportion.prompts.media_players import media_players
from apportion.prompts.named_spans import named_spans
from apportion.prompts.outline import EMPTY_ARGUMENTS, Outline
from apportion.prompts.outline.gathering import passages, together
from apportion.prompts.players import TOOLS, Document, Player, Source, Span, in_reading_order
from apportion.prompts.segmentation import Splitter, trim
from apportion.schema.config import Explanation

FIELD = "config.explanation"
MOST_DEFAULT_WORDS = 64
_LONGEST_WORDS = 20_000
MOST_PASSAGES = 300
PARTITIONS = ("tokens", "sentences", "passages", "paragraphs", "documents", "messages", "spans")
OUTSIDE_DOCUMENTS = "outside documents"
# In these, an image or a recording goes with the text around it.
_MEDIA_AS_TEXT = ("messages", "spans")


class Division(NamedTuple):
    players: list[Player]
    fixed: list[Player]
    """What the caller did not ask to hold by `roles` or `spans`. Markup is not listed."""
    resolved: dict[str, str | bool]
    """The settings that give this division."""


@contextmanager
def _uncollected() -> Iterator[None]:
    """An outline is many small objects with no cycles. Searching them for garbage only takes time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@_uncollected()
def divide(conversation: Conversation, settings: Explanation, limit: int, affordable: int) -> Division:
    """More than `limit` players are refused. By default, passages keep them within `affordable`."""
    if settings.players and (settings.players == "spans") != bool(settings.spans):
        raise RequestError(f"{FIELD}.spans", 'give `spans` with `players: "spans"`, and only then')
    outline = Outline(conversation, settings.language)
    sources = [
        one for one in outline.texts if not settings.roles or outline.role(one) in (None, *settings.roles)
    ]
    name = settings.players or ("spans" if settings.spans else _default(outline, sources, settings))
    by_structure = name in ("documents", "passages") or (name == "sentences" and not settings.players)
    keep_tools = settings.keep_tools
    if keep_tools is None:
        keep_tools = name != "spans" and not (by_structure and not settings.roles)
    sources = [one for one in sources if one != TOOLS or not keep_tools]

    media = [] if name in _MEDIA_AS_TEXT else media_players(outline, set(sources), settings.regions or 1)
    if settings.regions and not any(
        outline.media[one.spans[0].uncut()].file.kind == "image" for one in media
    ):
        cause = "no image is a player of its own here"
        raise RequestError(f"{FIELD}.regions", f"{cause}; remove this, or change `players` or `roles`")

    wanted = by_structure if settings.keep_question is None else settings.keep_question
    question = outline.question if wanted else None
    players, fixed = _partition(outline, name, sources, settings, question, limit)
    if not (players or media) and question and settings.keep_question is None and name != "documents":
        wanted = False
        players, fixed = _partition(outline, name, sources, settings, None, limit)
    if not (players or media) and not settings.players and not fixed:
        # The text is all markup or punctuation.
        name = "messages"
        players, fixed = _partition(outline, name, sources, settings, None, limit)
    most = max(1, min(MOST_PASSAGES, limit - len(media), affordable))
    if len(players) > most and (name == "passages" or (by_structure and name == "sentences")):
        name, players = "passages", passages(outline.texts, players, most, settings.keep_apart)
    players = in_reading_order(list(_beside_media(outline, players)) if media else players, media)
    _check_count(outline, name, len(players), limit, bool(fixed))
    return Division(
        _numbered(players), fixed, {"players": name, "keep_question": wanted, "keep_tools": keep_tools}
    )


def _default(outline: Outline, sources: Sequence[Source], settings: Explanation) -> str:
    plays_tools = not (settings.roles if settings.keep_tools is None else settings.keep_tools)
    sources = [one for one in sources if one != TOOLS or plays_tools]
    words = (word for one in sources for word in outline.words(one))
    short = sum(len(outline.texts[one].strip()) for one in sources) <= _LONGEST_WORDS
    if short and not outline.media and next(islice(words, MOST_DEFAULT_WORDS, None), None) is None:
        return "tokens" if all(map(outline.is_plain, sources)) else "sentences"
    return "sentences"


def _partition(
    outline: Outline,
    name: str,
    sources: Sequence[Source],
    settings: Explanation,
    question: Player | None,
    limit: int,
) -> tuple[list[Player], list[Player]]:
    fixed = [question] if question else []
    free = partial(_without, outline, question)
    sentences = free(one for source in sources for one in _sentences(outline, source))
    players: Iterable[Player]
    if name in ("sentences", "passages"):
        return list(sentences), fixed
    if name == "documents":
        players, outside = _documents(
            outline, sources, list(sentences), None if question else outline.question
        )
        return players, fixed + outside
    if name == "paragraphs":
        players = _paragraphs(outline, sentences)
    elif name == "messages":
        players = free(_messages(outline, sources))
    elif name == "spans":
        spans = settings.spans or ()
        _check_count(outline, name, len({one.name or i for i, one in enumerate(spans)}), limit, False)
        named = named_spans({one: outline.texts[one] for one in sources}, spans)
        if list(free(named)) != named:
            raise RequestError(f"{FIELD}.keep_question", "a span lies in the question; remove this setting")
        players = map(partial(_in_its_document, outline), named)
    else:
        splitter = None if name == "tokens" else _plugin(name)
        players = free(
            one for source in sources for one in _split(outline, source, splitter, settings.language)
        )
    return list(islice(players, limit + 1)), fixed


def _check_count(outline: Outline, name: str, count: int, limit: int, holds_some: bool) -> None:
    if count > limit:
        remedy = "choose larger players (passages, documents, messages, spans) or fewer `roles`"
        raise RequestError(f"{FIELD}.players", f"this gives more than the limit of {limit} players; {remedy}")
    if count:
        return
    if not any(text.strip() for source, text in outline.texts.items() if source != TOOLS):
        raise RequestError(
            "snapshot", "nothing to attribute: the prompt has no players; add a message with text"
        )
    if name == "documents":
        raise RequestError(
            f"{FIELD}.players", "nothing to attribute: no documents were found; use `sentences`"
        )
    if holds_some:
        raise RequestError(
            f"{FIELD}.keep_question", "nothing to attribute beside the question; set this to false"
        )
    raise RequestError(
        f"{FIELD}.roles", "nothing to attribute: no players in these roles, markup aside; add a role"
    )


def _plugin(name: str) -> Splitter:
    splitters: dict[str, Splitter] = plugins("partitions")
    if name not in splitters:
        known = ", ".join([*splitters, *PARTITIONS])
        raise RequestError(f"{FIELD}.players", f"unknown partition {name!r}; choose one of {known}")
    return splitters[name]


def _split(outline: Outline, source: Source, splitter: Splitter | None, language: str) -> Iterable[Player]:
    """Into words, or by a plugin."""
    if source[1] is not None:
        return _whole(outline, source)
    if splitter is None:
        return outline.words(source)
    if source == TOOLS:
        return outline.sentences(source)
    found = (Player((Span(source[0], *offsets),)) for offsets in splitter(outline.texts[source], language))
    return map(partial(_in_its_document, outline), found)


def _sentences(outline: Outline, source: Source) -> Iterable[Player]:
    """A tool leaves with its name. With the name in every prompt, what asks for a call barely shows."""
    return _whole(outline, source) if source == TOOLS else outline.sentences(source)


def _whole(outline: Outline, source: Source) -> list[Player]:
    """Each tool definition, or a whole text."""
    text = outline.texts[source]
    if source == TOOLS:
        return [
            Player((Span(None, region.start, region.end, None, "element"),), document.name, document)
            for region, document in outline.documents(source)
        ]
    if source[1] is not None:
        arguments = Player((Span(source[0], 0, len(text), source[1]),), outline.name(source))
        return [] if text.strip() in EMPTY_ARGUMENTS else [arguments]
    return [Player((Span(source[0], *trim(text, 0, len(text))),))] if text.strip() else []


def _messages(outline: Outline, sources: Sequence[Source]) -> Iterator[Player]:
    for index, its in groupby(sources, lambda source: source[0]):
        parts = [one for source in its for one in _whole(outline, source)]
        if index is not None and len(parts) > 1:
            yield Player(tuple(one.spans[0] for one in parts), f"message {index}")
        else:
            yield from map(partial(_in_its_document, outline), parts)


def _paragraphs(outline: Outline, sentences: Iterable[Player]) -> Iterator[Player]:
    for (source, _), its in groupby(sentences, lambda one: (one.spans[0].source, one.document)):
        run: list[Player] = []
        for one in its:
            gap = outline.texts[source][run[-1].spans[-1].end : one.spans[0].start] if run else ""
            if segmentation.BLANK_LINE.search(gap):
                yield together(outline.texts, run)
                run = []
            run.append(one)
        yield together(outline.texts, run)


def _documents(
    outline: Outline, sources: Sequence[Source], sentences: Sequence[Player], question: Player | None
) -> tuple[list[Player], list[Player]]:
    """The documents, with `question` as one more player, and the text outside them by message."""
    rest = [one for one in _without(outline, question, sentences) if one.spans[0].source != TOOLS]
    players = _whole(outline, TOOLS) if TOOLS in sources else []
    if not any(one.document for one in rest):
        rest = _paragraphs_as_documents(outline, rest, len(players))
    for document, its in groupby((one for one in rest if one.document), lambda one: one.document):
        players.append(together(outline.texts, list(its))._replace(name=document and document.name))
    if players and question and question.spans[0].source in sources:
        players = sorted([*players, question], key=lambda one: one.spans[0].position())
    outside = groupby((one for one in rest if not one.document), lambda one: one.spans[0].message_index)
    return players, [
        together(outline.texts, list(its))._replace(name=OUTSIDE_DOCUMENTS) for _, its in outside
    ]


def _paragraphs_as_documents(outline: Outline, sentences: Sequence[Player], first: int) -> list[Player]:
    """Retrieved chunks are often only joined by blank lines. They are taken to be in the longest text."""
    found = list(_paragraphs(outline, sentences))
    longest = max(
        {one.spans[0].source for one in found}, key=lambda one: len(outline.texts[one]), default=None
    )
    chunks = [position for position, one in enumerate(found) if one.spans[0].source == longest]
    for position in chunks if len(chunks) > 1 else ():
        found[position] = found[position]._replace(document=Document(first + position, None))
    return found


def _without(outline: Outline, held: Player | None, players: Iterable[Player]) -> Iterator[Player]:
    if held is None:
        yield from players
        return
    (index, start, *_), end = held.spans[0], held.spans[-1].end
    for player in players:
        if not any(
            one.message_index == index and one.start < end and start < one.end for one in player.spans
        ):
            yield player
        elif spans := tuple(rest for span in player.spans for rest in _around(outline, span, held.spans)):
            yield player._replace(spans=spans)


def _beside_media(outline: Outline, players: Iterable[Player]) -> Iterator[Player]:
    """A plugin's splitter takes a medium for a character."""
    media = list(outline.media)
    for player in players:
        if spans := tuple(rest for span in player.spans for rest in _around(outline, span, media)):
            yield player._replace(spans=spans)


def _around(outline: Outline, span: Span, held: Sequence[Span]) -> Iterator[Span]:
    start = span.start
    for one in held:
        if one.source == span.source and one.start < span.end and start < one.end:
            yield from _stretch(outline, span, start, one.start)
            start = one.end
    yield from [span] if start == span.start else _stretch(outline, span, start, span.end)


def _stretch(outline: Outline, span: Span, start: int, end: int) -> Iterator[Span]:
    start, end = trim(outline.texts[span.source], start, end)
    if start < end:
        yield span._replace(start=start, end=end)


def _in_its_document(outline: Outline, player: Player) -> Player:
    documents = {outline.document_of(span) for span in player.spans}
    return player._replace(document=documents.pop() if len(documents) == 1 else None)


def _numbered(players: Sequence[Player]) -> list[Player]:
    """Only the documents that hold a player are counted."""
    held = sorted({one.document for one in players if one.document}, key=lambda one: one.number)
    numbers = {document: document._replace(number=number) for number, document in enumerate(held)}
    return [one._replace(document=numbers[one.document]) if one.document else one for one in players]
