"""Tells the line breaks that end something from those that only wrap a sentence."""

import csv
from collections.abc import Iterator, Sequence
from itertools import pairwise

import regex

from apportion.prompts.markdown import Piece
from apportion.prompts.segmentation import paragraphs

_NUMBER = r"(?:\d{1,3}(?:\.\d{1,3})*|[A-Za-z]|[IVX]{1,6}|[ivx]{1,6})"
ITEM = regex.compile(
    rf"(?:(?:[-*+•–>]|#{{1,6}}|[*_]{{0,2}}[(\[]?{_NUMBER}[.)\]]{{1,2}}[*_]{{0,2}})\s+){{1,4}}"
)
"""What opens an item of a list: bullets, numbers and letters."""
ENDS_SENTENCE = regex.compile(r"(?r)[\p{STerm}…][\"'\p{Pe}\p{Pf}*_]{0,4}")

_LINE = regex.compile(r"\S(?:[^\n\r\x85\u2028\u2029]*\S)?")
_FIELD_OR_STAMP = regex.compile(r"[\w.\-/]+(?: \w+)?(?::(?:\s|$)|\s?=)|\[?\d{2,4}[-/:]\d\d[-/:]\d\d|\[\w+\]")
_NOT_PROSE = regex.compile(r"[={}\t|]|\w\(|:$|^\W+$")
_ENDS_OPEN = regex.compile(r"(?r)\p{Ll}-|\b(?:the|an?|of|to|and|or|in|for|with|by|at|from|that|is|are)")
_WIDEST_WRAP = 130
_NARROWEST_WRAP = 50
_DELIMITERS = "\t,;|"


def unwrapped(text: str) -> Iterator[Piece]:
    """Rows of data, and stretches of prose that no sentence reaches out of."""
    for start, end in paragraphs(text):
        spans = [line.span() for line in _LINE.finditer(text, start, end)]
        if len(spans) == 1:
            yield Piece(start, end, "prose")
            continue
        # A quoted mail is wrapped like any other text.
        lines = [text[slice(*span)].lstrip("> ") or ">" for span in spans]
        rows = _row_ends(lines)
        last_lines = rows or [*_hard_breaks(lines), len(lines)]
        for first, last in pairwise([0, *last_lines]):
            yield Piece(spans[first][0], spans[last - 1][1], "row" if rows else "prose")


def _row_ends(lines: Sequence[str]) -> list[int]:
    """How many lines are read after each row of delimited data. Empty for other text."""
    for delimiter in _DELIMITERS:
        head = lines[0]
        spaced = head.count(f"{delimiter} ") == head.count(delimiter)
        if delimiter not in head or (spaced and any(map(ENDS_SENTENCE.match, lines))):
            continue
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(len(row), reader.line_num) for row in reader]
        except csv.Error:
            continue
        widths = {width for width, _ in rows}
        even = len(widths) == 1 or not (spaced or any(f"{delimiter} " in line for line in lines))
        if even and min(widths) > 1 and len(rows) > 1 + spaced:
            return [end for _, end in rows]
    return []


def _hard_breaks(lines: Sequence[str]) -> Iterator[int]:
    finished = [bool(ENDS_SENTENCE.match(line)) for line in lines]
    last_finished = max((i for i, one in enumerate(finished) if one), default=-1)
    width = max(map(len, lines))
    # Wrapped text fills its lines, and few of its sentences happen to end with one.
    wrapped = width <= _WIDEST_WRAP and len(lines) > 2 and finished[-1] and 2 * sum(finished) <= len(lines)
    for i, (line, following) in enumerate(pairwise(lines)):
        may_go_on = (
            not finished[i]
            and " " in line
            and (i < last_finished or len(line) >= _NARROWEST_WRAP)
            and not (ITEM.match(following) or _FIELD_OR_STAMP.match(following) or _NOT_PROSE.search(line))
        )
        if not may_go_on or not (
            following[0].islower() or _ENDS_OPEN.match(line) or (wrapped and 2 * len(line) >= width)
        ):
            yield i + 1
