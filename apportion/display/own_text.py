"""A caller's text in a page, where it stays text."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise

from markupsafe import Markup, escape

# Control characters, and those that reorder text. One stray U+2069 would escape even a <bdi>.
_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2029\u202a-\u202e\u2066-\u2069]")
_OF_ANOTHER_LENGTH = re.compile(f"{_UNSEEN.pattern}|\r\n")


def own(text: object, length: int | None = None) -> Markup:
    """A caller's text within a line of ours, in its own direction."""
    return Markup(f"<bdi>{escape(reveal(shortened(str(text), length)))}</bdi>")


def direction(texts: Iterable[str]) -> str:
    """That of the first letter. A browser would pass over the texts, since each is isolated."""
    kinds = (unicodedata.bidirectional(character) for text in texts for character in text)
    return "ltr" if next((kind for kind in kinds if kind in ("L", "R", "AL")), "L") == "L" else "rtl"


def shortened(text: str, length: int | None) -> str:
    return text if length is None or len(text) <= length else text[: length - 1].rstrip() + "…"


def reveal(value: object) -> object:
    """Applied to all that a template prints. A form's fields opt out with `|e`, to keep what was typed."""
    if type(value) is str:
        return _UNSEEN.sub(lambda found: f"⟨U+{ord(found[0]):04X}⟩", value)
    return value


def runs(text: str, offset: int) -> Iterator[tuple[int, int, str]]:
    """Start, end and text. A browser counts each run's code points as we do, or the run is one character."""
    bounds = {0, len(text), *(at for found in _OF_ANOTHER_LENGTH.finditer(text) for at in found.span())}
    return ((offset + start, offset + end, text[start:end]) for start, end in pairwise(sorted(bounds)))
