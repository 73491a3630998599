"""The next level of the outline inside a player: its sentences, or else its words, and cuts of its media."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from apportion.prompts.media_players import media_parts
from apportion.prompts.outline import Outline
from apportion.prompts.outline.gathering import passages
from apportion.prompts.players import ITEMS, Player, Source, Span, in_reading_order
from apportion.prompts.segmentation import trim


def parts_of(outline: Outline, players: Sequence[Player], most: int) -> list[list[Player]]:
    """For each player its parts, gathered into no more than `most`. Empty where it cannot be divided."""
    levels = [cache(_listed(outline.sentences)), cache(_listed(outline.words))]
    found = []
    for player in players:
        candidates = (list(_inside(outline, player, level)) for level in levels)
        media = media_parts(outline, player)
        parts = next((some for some in candidates if len(some) + len(media) > 1), None)
        found.append([] if parts is None else in_reading_order(passages(outline.texts, parts, most), media))
    return found


def _listed(level: Callable[[Source], Iterator[Player]]) -> Callable[[Source], list[Player]]:
    return lambda source: list(level(source))


def _inside(outline: Outline, player: Player, level: Callable[[Source], list[Player]]) -> Iterator[Player]:
    shares: dict[tuple[Source, int], list[Span]] = {}
    for outer in player.spans:
        nodes = level(outer.source)
        first = bisect_right(nodes, outer.start, key=lambda one: one.spans[-1].end)
        for at in range(first, bisect_left(nodes, outer.end, key=lambda one: one.spans[0].start)):
            spans = nodes[at].spans
            touched = spans[bisect_right(spans, outer.start, key=lambda one: one.end) :]
            for span in touched[: bisect_left(touched, outer.end, key=lambda one: one.start)]:
                if share := _share(outline.texts[outer.source], span, outer):
                    shares.setdefault((outer.source, at), []).append(share)
    for (source, at), found in shares.items():
        yield level(source)[at]._replace(spans=tuple(found), document=player.document)


def _share(text: str, span: Span, outer: Span) -> Span | None:
    """A caller's span may hold only some of a sentence. A field or a record goes whole or not at all."""
    if outer.start <= span.start and span.end <= outer.end:
        return span
    start, end = trim(text, max(span.start, outer.start), min(span.end, outer.end))
    divisible = span.syntax == outer.syntax and span.syntax not in (*ITEMS, "value")
    return span._replace(start=start, end=end) if divisible and start < end else None
