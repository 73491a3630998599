"""Finds the stretch of text that a caller points at."""

import json
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Generic, TypeVar

import regex

from apportion.errors import RequestError
from apportion.prompts.rewriting import Rewritten
from apportion.schema.config import Passage

Key = TypeVar("Key")

# What looks alike and is saved differently: line ends, no-break spaces, and letters with their accents.
_VARIANT = regex.compile(
    r"\r\n?|[\xa0\u2007\u202f]|[^\0\s]?[\p{NFC_QC=M}\p{NFC_QC=N}\P{ccc=0}]{1,30}",
)
_MOST_SEARCHED = 1_000_000_000
"""Characters, over all quotes of a request. Passing a match costs as much as reading 16."""


class _Joined(Generic[Key]):
    """Texts by key, searched as one string. No request holds a NUL, so no quote reaches over two of them."""

    def __init__(self, texts: Mapping[Key, str]) -> None:
        self.text, self._keys = "\0".join(texts.values()), list(texts)
        self._starts = list(accumulate((len(text) + 1 for text in texts.values()), initial=0))

    @cached_property
    def folded(self) -> Rewritten:
        return _folded(self.text)

    def place(self, start: int, end: int) -> tuple[Key, int, int]:
        position = bisect_right(self._starts, start) - 1
        return self._keys[position], start - self._starts[position], end - self._starts[position]


class Quotes(Generic[Key]):
    """Finds the quotes of one request, in memory that does not grow with their matches."""

    def __init__(self, texts: Mapping[Key, str]) -> None:
        self._texts, self._searched = texts, 0
        self._joined: dict[tuple[Key, ...], _Joined[Key]] = {}

    def scope(self, *groups: Sequence[Key]) -> list[_Joined[Key]]:
        """Where to look: in each group of texts only if those before it lack the quote."""
        keys = [tuple(group) for group in groups if group]
        for key in set(keys) - self._joined.keys():
            self._joined[key] = _Joined({one: self._texts[one] for one in key})
        return [self._joined[key] for key in keys]

    def find(self, passage: Passage, scope: Sequence[_Joined[Key]], field: str) -> tuple[Key, int, int]:
        """The key of the text that holds the quote, and its offsets there."""
        for joined in scope:
            for quote, folded in _spellings(passage.quote or ""):
                text = joined.folded.text if folded else joined.text
                if (start := self._nth(text, quote, passage.occurrence, f"{field}.quote")) >= 0:
                    offsets = (start, start + len(quote))
                    return joined.place(*(joined.folded.original(*offsets) if folded else offsets))
        raise RequestError(
            f"{field}.quote", "the quote is not in the text; copy it exactly, line breaks included"
        )

    def _nth(self, text: str, quote: str, occurrence: int | None, field: str) -> int:
        """-1 if there is no match at all."""
        start = text.find(quote)
        if start >= 0 and occurrence:
            # Painting over the earlier matches passes them without a list of them.
            start = text.replace(quote, "\0" * len(quote), min(occurrence, len(text))).find(quote, start)
            if start < 0:
                raise RequestError(field, f"the quote occurs only {text.count(quote)} times; count from 0")
        elif start >= 0 and occurrence is None and text.find(quote, start + len(quote)) >= 0:
            raise RequestError(field, "the quote occurs more than once; extend it, or set `occurrence`")
        self._searched += len(text) + 16 * (occurrence or 0) * (start >= 0)
        if self._searched > _MOST_SEARCHED:
            remedy = "give them a `message_index`, or use `start` and `end`"
            raise RequestError(field, f"there are too many quotes to search this much text for; {remedy}")
        return start


def checked(text: str, start: int, end: int, field: str) -> tuple[int, int]:
    if not start < end <= len(text):
        raise RequestError(field, f"use offsets with start < end <= {len(text)}; they count code points")
    if text[start:end].isspace():
        raise RequestError(field, "this selects only whitespace; select some text")
    return start, end


def locate(passage: Passage, text: str, field: str) -> tuple[int, int]:
    if passage.quote is None:
        return checked(text, passage.start or 0, passage.end or 0, field)
    quotes = Quotes({0: text})
    return checked(text, *quotes.find(passage, quotes.scope([0]), field)[1:], field)


def _spellings(quote: str) -> Iterator[tuple[str, bool]]:
    """As typed, then folded, then as JSON would write it. Each says whether to search the folded text."""
    yield quote, False
    folded = _folded(quote).text
    lines = (folded, folded.replace("\n", "\r\n"))
    escaped = (json.dumps(one, ensure_ascii=only)[1:-1] for one in (quote, *lines) for only in (False, True))
    yield from ((one, True) for one in dict.fromkeys([folded, *escaped]))


def _folded(text: str) -> Rewritten:
    def usual(variant: str) -> str:
        return (
            "\n"
            if variant[0] == "\r"
            else " "
            if variant.isspace()
            else unicodedata.normalize("NFC", variant)
        )

    return Rewritten(text, _VARIANT, usual)
