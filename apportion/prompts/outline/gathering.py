"""Gathers neighbouring players into passages, where a prompt has too many to play one by one."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from apportion.prompts.players import Player, Source, fused

Counts = NDArray[np.int64]


def together(texts: Mapping[Source, str], players: Sequence[Player]) -> Player:
    """One player, with the name and the document that they all share."""
    names, documents = {one.name for one in players}, {one.document for one in players}
    spans = fused(texts, (span for one in players for span in one.spans))
    return Player(
        spans, names.pop() if len(names) == 1 else None, documents.pop() if len(documents) == 1 else None
    )


def passages(
    texts: Mapping[Source, str], players: Sequence[Player], most: int, apart: Collection[str] = ()
) -> list[Player]:
    """The shortest passages of which there are no more than `most`.

    Players whose text is in `apart` stay as they are. They take no more than half of the others' room.
    """
    if apart:
        wanted = set(apart)
        held = {one for one in players if _text(texts, one) in wanted}
        rest = [one for one in players if one not in held]
        gathered = passages(texts, rest, max(most - len(held), most // 2, 1))
        return sorted([*held, *gathered], key=lambda one: one.spans[0].position())
    if len(players) <= most:
        return list(players)
    sizes = np.array([sum(span.end - span.start for span in one.spans) for one in players])
    sources = [one.spans[0].source for one in players]
    by_document = _runs([(source, one.document) for source, one in zip(sources, players, strict=True)])
    # A passage stays within a document, or else within a text, as long as that leaves room to divide.
    choices = (by_document, _runs(sources), np.zeros_like(sizes))
    barriers = next(runs for runs in choices if runs[-1] <= 0.75 * (most - 1))
    low, high = 1, int(sizes.sum())
    while low < 0.97 * high:
        middle = (low + high) // 2
        fits = len(_starts(sizes, by_document, barriers, middle)) <= most
        low, high = (low, middle) if fits else (middle + 1, high)
    cuts = [*_starts(sizes, by_document, barriers, high).tolist(), len(players)]
    return [together(texts, players[start:end]) for start, end in pairwise(cuts)]


def _text(texts: Mapping[Source, str], player: Player) -> str:
    return " … ".join(texts[span.source][span.start : span.end] for span in player.spans)


def _runs(keys: Sequence[Hashable]) -> Counts:
    """A number for each run of equal keys."""
    return np.cumsum([False, *(left != right for left, right in pairwise(keys))])


def _starts(sizes: Counts, documents: Counts, barriers: Counts, length: int) -> Counts:
    """The first player of each passage. Documents longer than `length` are divided, and others never."""
    offsets = np.cumsum(sizes) - sizes
    in_document = offsets - offsets[np.searchsorted(documents, documents)]
    totals = np.bincount(documents, sizes)[documents]
    long = totals > length
    part = np.where(long, in_document * np.ceil(totals / length) // totals, (offsets - in_document) // length)
    keys = np.stack([barriers, np.where(long, documents, -1), part])
    return np.flatnonzero(np.r_[True, (keys[:, 1:] != keys[:, :-1]).any(axis=0)])
