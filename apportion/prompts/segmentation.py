"""Words and paragraphs. A splitter returns disjoint offsets in code points, trimmed of whitespace."""

from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise

import regex
from icu4py.breakers import WordBreaker

Offsets = tuple[int, int]
Splitter = Callable[[str, str], list[Offsets]]
"""Takes a text and its language code."""

# What `str.strip` takes for whitespace: Unicode's, and four control characters.
_RUN = regex.compile(r"[^\s\x1c-\x1f]+")
UNSPACED_LETTERS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}"
_UNSPACED = regex.compile(rf"[{UNSPACED_LETTERS}\p{{Tibetan}}]")
ROUGH_WORD = regex.compile(
    rf"[{UNSPACED_LETTERS}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_LETTERS}]]+", regex.V1
)
"""To match one text's words in another, with no dictionary. Stored results are verified with it."""
_LETTER_OR_DIGIT = regex.compile(r"[\p{L}\p{N}]")
_OPENING = regex.compile(r"[\p{Ps}\p{Pi}]+")
LINE_BREAK = r"(?>\r\n|[\n\r\x85\u2028\u2029])"
_LINE_BREAKS = regex.compile(LINE_BREAK)
BLANK_LINE = regex.compile(rf"(?:\u2029|{LINE_BREAK}[\t\p{{Zs}}]*+{LINE_BREAK})\s*+")
BREAK = "\u2029"
"""The paragraph separator. It is painted over markup, so that nothing reaches across."""


def words(text: str, language: str = "en") -> list[Offsets]:
    """Runs between whitespace, split further only in scripts that are written without spaces."""
    if not _UNSPACED.search(text):
        return [run.span() for run in _RUN.finditer(text)]
    return [word for run in _RUN.finditer(text) for word in _split_run(run.group(), run.start())]


def paragraphs(text: str, language: str = "en") -> list[Offsets]:
    return between(text, (cut.end() for cut in BLANK_LINE.finditer(text)))


def trim(text: str, start: int, end: int) -> Offsets:
    """Offsets without the whitespace at their edges; empty if there is nothing else."""
    piece = text[start:end]
    start += len(piece) - len(piece.lstrip())
    return start, start + len(piece.strip())


def line_breaks(text: str) -> int:
    return len(_LINE_BREAKS.findall(text))


def between(text: str, cuts: Iterable[int]) -> list[Offsets]:
    pieces = (trim(text, *piece) for piece in pairwise(sorted({0, *cuts, len(text)})))
    return [(start, end) for start, end in pieces if start < end]


def _split_run(run: str, offset: int) -> list[Offsets]:
    """ICU's dictionary words. Punctuation stays with its word, and Latin text keeps its own run."""
    if not _UNSPACED.search(run):
        return [(offset, offset + len(run))]
    segments = list(WordBreaker(run, "und"))
    cuts = [0]
    previous_word = ""
    opened_at: int | None = None
    for start, segment in zip(accumulate(map(len, segments), initial=0), segments, strict=False):
        if _OPENING.fullmatch(segment):
            opened_at = start if opened_at is None else opened_at
            continue
        if _LETTER_OR_DIGIT.search(segment):
            if previous_word and _UNSPACED.search(previous_word + segment):
                cuts.append(start if opened_at is None else opened_at)
            previous_word = segment
        opened_at = None
    return [(offset + start, offset + end) for start, end in pairwise([*cuts, len(run)])]
