"""Finds the stretch of text that a caller points at."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import accumulate

from apportion.errors import RequestError
from apportion.schema.config import Passage


class Texts:
    """Texts by key, searched as one string. No request holds a NUL, so no quote reaches over two of them."""

    def __init__(self, texts: Mapping[int, str]) -> None:
        self._texts, self._keys = texts, list(texts)
        self._joined = "\0".join(texts.values())
        self._starts = list(accumulate((len(text) + 1 for text in texts.values()), initial=0))
        self._positions = {key: position for position, key in enumerate(texts)}
        self._matches: dict[str, list[int]] = {}

    def locate(self, passage: Passage, field: str, key: int | None = None) -> tuple[int, int, int]:
        """The key of the text that holds the passage, and its offsets there. `key` narrows the search."""
        if passage.quote is not None:
            key, start = self._find(passage.quote, passage.occurrence, key, f"{field}.quote")
            end = start + len(passage.quote)
        elif key is not None or len(self._keys) == 1:
            key, start, end = self._keys[0] if key is None else key, passage.start or 0, passage.end or 0
        else:
            raise RequestError(f"{field}.message_index", "say which message the offsets refer to")
        text = self._texts[key]
        if not start < end <= len(text):
            raise RequestError(field, f"use offsets with start < end <= {len(text)}; they count code points")
        if text[start:end].isspace():
            raise RequestError(field, "this selects only whitespace; select some text")
        return key, start, end

    def _find(self, quote: str, occurrence: int | None, key: int | None, field: str) -> tuple[int, int]:
        if quote not in self._matches:
            ends = accumulate(len(before) + len(quote) for before in self._joined.split(quote)[:-1])
            self._matches[quote] = [end - len(quote) for end in ends]
        matches = self._matches[quote]
        first, last = 0, len(matches)
        if key is not None:
            position = self._positions[key]
            first, last = (bisect_left(matches, start) for start in self._starts[position : position + 2])
        if last - first <= (occurrence or 0):
            cause = "is not in the text" if first == last else f"occurs only {last - first} times"
            raise RequestError(field, f"the quote {cause}; copy it exactly, line breaks included")
        if occurrence is None and last - first > 1:
            raise RequestError(field, "the quote occurs more than once; extend it, or set `occurrence`")
        found = matches[first + (occurrence or 0)]
        position = bisect_right(self._starts, found) - 1
        return self._keys[position], found - self._starts[position]


def locate(passage: Passage, text: str, field: str) -> tuple[int, int]:
    return Texts({0: text}).locate(passage, field)[1:]
