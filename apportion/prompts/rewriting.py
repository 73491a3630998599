"""Copies of a text that are easier to read, and whose offsets lead back to the original."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable

import regex


def masked(text: str, fills: Iterable[tuple[int, int, str]]) -> str:
    """Each (start, end, character) overwritten, so offsets stay. Of two that overlap, the outer counts."""
    parts, reached = [], 0
    for start, end, character in sorted(fills, key=lambda fill: (fill[0], -fill[1])):
        if start >= reached:
            parts += [text[reached:start], character * (end - start)]
            reached = end
    return "".join(parts) + text[reached:]


class Rewritten:
    """A text with each match of a pattern replaced by a text that is not empty."""

    def __init__(self, original: str, pattern: regex.Pattern[str], change: Callable[[str], str]) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._matches: list[tuple[int, int]] = []
        parts, reached, length = [], 0, 0
        for match in pattern.finditer(original):
            new = change(match[0])
            parts += [original[reached : match.start()], new]
            self._starts.append(length + match.start() - reached)
            reached, length = match.end(), self._starts[-1] + len(new)
            self._ends.append(length)
            self._matches.append(match.span())
        self.text = "".join(parts) + original[reached:]

    def original(self, start: int, end: int) -> tuple[int, int]:
        """The offsets in the original, widened to whole matches."""
        if not self._matches:
            return start, end
        first, last = bisect_right(self._starts, start) - 1, bisect_left(self._starts, end) - 1
        return self._offset(start, first, 0), self._offset(end, last, 1)

    def widened(self, start: int, end: int) -> tuple[int, int]:
        """Offsets in the original, moved outwards where they fall inside a match."""
        for at in (bisect_left(self._matches, (start,)) - 1, bisect_left(self._matches, (end,)) - 1):
            if at >= 0 and start < self._matches[at][1]:
                start, end = min(start, self._matches[at][0]), max(end, self._matches[at][1])
        return start, end

    def _offset(self, offset: int, match: int, side: int) -> int:
        if match < 0:
            return offset
        beyond = offset - self._ends[match]
        return self._matches[match][side] if beyond < 0 else self._matches[match][1] + beyond
