"""A long prompt's pieces, gathered into its documents."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from apportion.display.colouring import Part
from apportion.display.names import place_of
from apportion.display.transcript import Piece

_SHORT = 200
"""Characters. So short a document stays open, and so short a text beside one is its markup."""
_CLOSING = re.compile(r"""(?:\s|</[^<>]*>|["'}\],…])*""")


class Fold(NamedTuple):
    document: int | None
    """None for text that is never folded."""
    pieces: list[Piece]

    @property
    def parts(self) -> list[Part]:
        return [piece.part for piece in self.pieces if piece.part]

    @property
    def opening(self) -> Part:
        """A record's first fields, such as its id and score, say less than its text."""
        return next((part for part in self.parts if part.label.syntax != "member"), self.parts[0])

    @property
    def title(self) -> str:
        place = place_of(self.parts[0].label)
        return place[0].upper() + place[1:]


def folds(pieces: Sequence[Piece]) -> Iterator[Fold]:
    for document, run in groupby(_gathered(pieces), lambda fold: fold.document):
        yield Fold(document, [piece for fold in run for piece in fold.pieces])


def _gathered(pieces: Sequence[Piece]) -> Iterator[Fold]:
    for document, run in groupby(_with_documents(pieces), itemgetter(0)):
        own = [piece for _, piece in run]
        yield Fold(document if sum(len(one.text) for one in own) > _SHORT else None, own)


def _with_documents(pieces: Sequence[Piece]) -> Iterator[tuple[int | None, Piece]]:
    """Markup between two documents closes the one and opens the other."""
    documents = [None, *(piece.part.label.document if piece.part else None for piece in pieces), None]
    for before, own, after, piece in zip(documents, documents[1:], documents[2:], pieces, strict=False):
        if piece.part or piece.held or piece.medium:
            yield own, piece
        elif before == after:
            yield before, piece
        else:
            closing = _CLOSING.findall(piece.text)[0]
            opening = piece.text.removeprefix(closing)
            halves = [(before, closing), (after if len(opening) <= _SHORT else None, opening)]
            yield from ((document, Piece(text)) for document, text in halves if text)
