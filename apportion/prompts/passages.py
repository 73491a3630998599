"""Finds the stretch of text that a caller points at."""

from collections.abc import Iterator, Mapping
from itertools import islice

from apportion.errors import RequestError
from apportion.schema.config import Passage


def locate(passage: Passage, texts: Mapping[int, str], field: str) -> tuple[int, int, int]:
    """The key of the text that holds the passage, and its offsets there."""
    if passage.quote is not None:
        key, start = _find(passage.quote, passage.occurrence, texts, field)
        end = start + len(passage.quote)
    elif len(texts) == 1:
        (key,), start, end = texts, passage.start or 0, passage.end or 0
    else:
        raise RequestError(f"{field}.message_index", "say which message the offsets refer to")
    if not start < end <= len(texts[key]):
        limit = len(texts[key])
        raise RequestError(
            field, f"use offsets with start < end <= {limit}; they count code points, not bytes"
        )
    if texts[key][start:end].isspace():
        raise RequestError(field, "this selects only whitespace; select some text")
    return key, start, end


def _find(quote: str, occurrence: int | None, texts: Mapping[int, str], field: str) -> tuple[int, int]:
    first = occurrence or 0
    found = list(islice(_matches(quote, texts), first, first + 2))
    if not found:
        cause = "occurs fewer times than `occurrence` needs" if first else "is not in the text"
        raise RequestError(f"{field}.quote", f"the quote {cause}; copy it exactly, line breaks included")
    if occurrence is None and len(found) > 1:
        raise RequestError(
            f"{field}.quote", "the quote occurs more than once; extend it, or set `occurrence`"
        )
    return found[0]


def _matches(quote: str, texts: Mapping[int, str]) -> Iterator[tuple[int, int]]:
    for key, text in texts.items():
        start = text.find(quote)
        while start >= 0:
            yield key, start
            start = text.find(quote, start + len(quote))
