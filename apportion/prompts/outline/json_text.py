"""Where the values of JSON text lie. A printed Python dict or list is read like JSON."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import regex

from apportion.prompts.rewriting import Rewritten

_STRING = r"""(?:"(?:[^"\\]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
STRING = re.compile(_STRING)
_TOKENS = re.compile(rf"(?:{_STRING}|[\s\d,:\[\]{{}}.eE+-]++|true|false|null|True|False|None|NaN|Infinity)*+")
_TO_RESPELL = re.compile(rf"{_STRING}|True|False|None")
_LITERALS = {"True": "true", "False": "false", "None": "null"}
# A bare [1] is a reference, unless it is all that there is.
_OPENING = re.compile(
    r"""\{\s*+["']|\[\s*+(?:["'{\[]|[\w.+-]++\s*+,)|\A\s*+(?:\[[\w\s.+-]*+\]|\{\s*+\})\s*+\Z"""
)
_BRACKET = re.compile(r"[\[{]")
_BETWEEN = re.compile(r"[\s,:]*")
_ESCAPE = regex.compile(
    r"\\(?:u[dD][89abAB]\p{AHex}{2}\\u[dD][c-fC-F]\p{AHex}{2}|u\p{AHex}{4}|x\p{AHex}{2}|U000\p{AHex}{5}|.)"
)
_DECODER = json.JSONDecoder(parse_int=float)
_MOST_FAILURES = 32


class Item(NamedTuple):
    """A member of an object, which starts with its key, or an element of an array."""

    start: int
    value: int
    end: int


class Json(NamedTuple):
    """A valid object or array in a text."""

    start: int
    end: int
    skeleton: str
    """Strict JSON of the same shape, with blank strings. Its first character is at `origin`."""
    origin: int

    @property
    def root(self) -> Item:
        return Item(self.start, self.start, self.end)

    def opening(self, item: Item) -> str:
        """The first character of the item's value."""
        return self.skeleton[item.value - self.origin]

    def items(self, container: Item) -> list[Item]:
        """Empty for any other value, and for one that is nested too deeply to read."""
        opening, origin = self.opening(container), self.origin
        if opening not in "{[":
            return []
        found, at, last = [], self._next(container.value - origin + 1), container.end - origin - 1
        try:
            while at < last:
                value = self._next(self.skeleton.index('"', at + 1) + 1) if opening == "{" else at
                end = _DECODER.raw_decode(self.skeleton, value)[1]
                found.append(Item(origin + at, origin + value, origin + end))
                at = self._next(end)
        except RecursionError:
            return []
        return found

    def _next(self, at: int) -> int:
        between = _BETWEEN.match(self.skeleton, at)
        return between.end() if between else at


def find_json(text: str) -> Iterator[Json]:
    """The outermost valid values. Of one that was cut off, these are its whole records."""
    reached = 0
    while (opening := _OPENING.search(text, reached)) and (run := _TOKENS.match(text, opening.start())):
        skeleton, origin = _TO_RESPELL.sub(_respelled, run[0]), run.start()
        at = failures = 0
        while failures < _MOST_FAILURES and (bracket := _BRACKET.search(skeleton, at)):
            try:
                at = _DECODER.raw_decode(skeleton, bracket.start())[1]
            except (ValueError, RecursionError):
                at, failures = bracket.end(), failures + 1
                continue
            if bracket.start() <= len(opening[0]) or _OPENING.match(text, origin + bracket.start()):
                yield Json(origin + bracket.start(), origin + at, skeleton, origin)
        reached = run.end()


def key_of(text: str, item: Item) -> str:
    return text[item.start : item.value].rstrip(": \t\r\n")[1:-1]


def unescaped(inside: str) -> Rewritten:
    """What stands between a string's quotation marks, decoded."""
    return Rewritten(inside, _ESCAPE, _character)


def _respelled(token: re.Match[str]) -> str:
    return _LITERALS.get(token[0]) or f'"{" " * (len(token[0]) - 2)}"'


def _character(escape: str) -> str:
    if len(escape) == 2:
        return {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}.get(escape[1], escape[1])
    character: str = (
        json.loads(f'"{escape}"') if escape[1] == "u" else codecs.decode(escape, "unicode_escape")
    )
    return "\ufffd" if "\ud800" <= character <= "\udfff" or character == "\0" else character
