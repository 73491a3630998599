"""The whole conversation, cut into the pieces that are players and the text between them."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from apportion.display.colouring import Colouring, Part
from apportion.display.findings import Findings
from apportion.display.names import names_of
from apportion.media.files import MediaKind
from apportion.prompts.conversation import Message
from apportion.prompts.players import JOINT, TOOLS, Source, Span, media_of, player_of
from apportion.readers.log import Log
from apportion.schema.result import Label, PlanSummary
from apportion.schema.snapshot import Snapshot

_LONGEST_UNFOLDED = 1200
_LONGEST_SEPARATOR = 2


class ShownMedium(NamedTuple):
    number: int
    """Among the prompt's media, counted from 0."""
    kind: MediaKind
    pieces: Sequence["Piece"] = ()
    """The parts that it holds, or the one that holds it."""


class Piece(NamedTuple):
    text: str
    part: Part | None = None
    first: bool = False
    """Whether links to its part lead here."""
    held: Label | None = None
    """Set if it is in every prompt, and no markup."""
    medium: ShownMedium | None = None


class ShownMessage(NamedTuple):
    number: int
    role: str
    name: str | None
    content: list[Piece]
    calls: list[tuple[str | None, list[Piece]]]


class Transcript(NamedTuple):
    turns: list[ShownMessage]
    tools: Sequence[Piece] = ()
    answer: Message | None = None
    items: Sequence[Piece] = ()
    """Features, or the players of a table, which stand in no message."""
    zooms: Mapping[int, list[Piece]] = {}
    """What is within a part, by its number."""

    @property
    def is_long(self) -> bool:
        pieces = [*self.tools, *(piece for turn in self.turns for piece in turn.content)]
        return sum(len(piece.text) for piece in pieces) > _LONGEST_UNFOLDED


_Stretch = tuple[Span, Piece]
_Media = Mapping[Span, ShownMedium]


def transcript(
    snapshot: Snapshot, log: Log | None, findings: Findings | None, plan: PlanSummary | None = None
) -> Transcript:
    """`findings` is None until there is a result. A `plan` then gives the parts, which have no values."""
    if log is None and findings:
        return transcript_of(findings)
    if log is None:
        return Transcript([], items=[Piece(name) for name in snapshot.players or snapshot.features or ()])
    conversation, answer = log.prompt, log.answer
    stretches = _stretches(findings.parts, findings.result.fixed) if findings else _planned(plan)
    if answer and any(index == len(conversation.messages) for index, _ in stretches):
        # A classifier read the last message as a part of its text.
        conversation, answer = conversation._replace(messages=(*conversation.messages, answer)), None
    media = {
        span: ShownMedium(number, medium.file.kind)
        for number, (span, medium) in enumerate(media_of(conversation).items())
    }

    def cut(text: str, source: Source) -> list[Piece]:
        within = {span.start: medium for span, medium in media.items() if span.source == source}
        return list(_cut(text, stretches[source], within))

    turns = [
        ShownMessage(
            index + 1,
            message.role,
            message.name,
            cut(message.content, (index, None)),
            [(call.name, cut(call.arguments, (index, at))) for at, call in enumerate(message.tool_calls)],
        )
        for index, message in enumerate(conversation.messages)
    ]
    return Transcript(turns, cut(conversation.tools or "", TOOLS), answer, zooms=_zooms(findings, media))


def transcript_of(findings: Findings) -> Transcript:
    """From a result alone, which holds the players and the fixed text, but no markup or media."""
    first = findings.result.labels[0]
    if first.start is None and first.spans is None:
        return Transcript([], items=[Piece(part.label.text, part, True) for part in findings.parts])
    stretches = _stretches(findings.parts, findings.result.fixed)
    roles = {one.message_index: one.role for one in (*findings.result.labels, *findings.result.fixed)}
    calls = sorted((index, call) for index, call in stretches if index is not None and call is not None)
    turns = [
        ShownMessage(
            index + 1,
            roles.get(index) or "message",
            None,
            list(_joined(stretches[index, None])),
            [(None, list(_joined(stretches[source]))) for source in calls if source[0] == index],
        )
        for index in sorted({index for index, _ in stretches if index is not None})
    ]
    return Transcript(turns, list(_joined(stretches[TOOLS])), zooms=_zooms(findings, {}))


def _planned(plan: PlanSummary | None) -> dict[Source, list[_Stretch]]:
    if not plan:
        return _stretches((), ())
    blank = Colouring(plan.players, names_of(plan.players), [0.0] * len(plan.players), None)
    return _stretches(blank.parts, plan.fixed)


def _stretches(parts: Sequence[Part], fixed: Sequence[Label]) -> dict[Source, list[_Stretch]]:
    """In reading order."""
    stretches: list[_Stretch] = []
    wholes = [(part.label, Piece("", part)) for part in parts]
    for label, whole in wholes + [(label, Piece("", held=label)) for label in fixed]:
        stretches += _by_span(label, whole)
    found = defaultdict(list)
    for span, piece in sorted(stretches, key=lambda stretch: stretch[0].start):
        found[span.source].append((span, piece))
    return found


def _by_span(label: Label, whole: Piece) -> Iterator[_Stretch]:
    spans, reached = player_of(label).spans, 0
    for span in spans:
        end = len(label.text) if span is spans[-1] else reached + span.end - span.start
        yield span, whole._replace(text=label.text[reached:end], first=span is spans[0])
        reached = end + len(JOINT)


def _cut(text: str, stretches: Sequence[_Stretch], media: Mapping[int, ShownMedium]) -> Iterator[Piece]:
    ends = (at for span, _ in stretches for at in (span.start, span.end))
    bounds = sorted({0, len(text), *ends, *media, *(at + 1 for at in media)})
    covering = defaultdict(list)
    for span, piece in stretches:
        for start in bounds[bisect_left(bounds, span.start) : bisect_left(bounds, span.end)]:
            covering[start].append(piece._replace(first=piece.first and start == span.start))
    for start, end in pairwise(bounds):
        if start in media:
            yield Piece("", medium=media[start]._replace(pieces=[one for one in covering[start] if one.part]))
        else:
            yield next(iter(covering[start]), Piece(""))._replace(text=text[start:end])


def _joined(stretches: Sequence[_Stretch]) -> Iterator[Piece]:
    reached = None
    for span, piece in stretches:
        if reached is not None and span.start != reached:
            yield Piece(" " if span.start - reached <= _LONGEST_SEPARATOR else JOINT)
        yield piece
        reached = span.end


def _zooms(findings: Findings | None, media: _Media) -> dict[int, list[Piece]]:
    zooms = findings.zooms if findings else {}
    return {number: list(_on_media(parts, media)) for number, parts in zooms.items()}


def _on_media(parts: Sequence[Part], media: _Media) -> Iterator[Piece]:
    for medium, run in groupby(parts, lambda part: media.get(player_of(part.label).spans[0].uncut())):
        pieces = [Piece(part.label.text, part) for part in run]
        yield from [Piece("", medium=medium._replace(pieces=pieces))] if medium else pieces
