"""JSON of any length, read piece by piece, with the line that each piece stands in."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from apportion.errors import RequestError
from apportion.media.inline import SizeLimit, media_length
from apportion.schema.parsing import decode

_BLANK = re.compile(r"[\s\ufeff]*")
_READ_AT_ONCE = 2**16
_FINDER = json.JSONDecoder()


@contextmanager
def at(place: str) -> Iterator[None]:
    """Says where in the file a `RequestError` arose."""
    try:
        yield
    except RequestError as error:
        raise RequestError(
            place if error.field == "body" else f"{place}: {error.field}", error.message
        ) from None


class Position(NamedTuple):
    characters: int = 0
    of_media: int = 0


class Scanner:
    """Steps through the outer levels of JSON texts, and decodes what stands in them."""

    def __init__(self, text: IO[str], limit: SizeLimit | None) -> None:
        self._text, self._limit = text, limit
        self._buffer, self._at, self._line = "", 0, 1
        self._characters = self._of_media = 0

    @property
    def position(self) -> Position:
        return Position(self._characters, self._of_media)

    @property
    def place(self) -> str:
        self.peek()
        return f"line {self._line}"

    def peek(self) -> str:
        """The next character that is not blank, or none at the end."""
        while True:
            self._move(_BLANK.match(self._buffer, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read():
                return self._buffer[self._at : self._at + 1]

    def items(self, closing: str) -> Iterator[None]:
        """Stops before each item of the array or object that opens here."""
        self._move(self._at + 1)
        if self.peek() != closing:
            yield
            while self._expect("," + closing, stay=closing) == ",":
                yield
        self._move(self._at + 1)

    def key(self) -> str:
        self._expect('"', stay='"')
        key: str = self.value()
        self._expect(":")
        return key

    def value(self, since: Position | None = None) -> Any:
        """`since` is the position at which the conversation began, if that was earlier."""
        with at(self.place):
            end = self._end_of_value(since or self.position)
            text = self._buffer[self._at : end]
            if since and self._limit:
                self._of_media += media_length(text)
            self._move(end)
            return decode(text)

    def _end_of_value(self, since: Position) -> int:
        while True:
            fault, end = None, len(self._buffer)
            try:
                end = _FINDER.raw_decode(self._buffer, self._at)[1]
            except (RecursionError, ValueError) as error:
                if not isinstance(error, json.JSONDecodeError):
                    return end
                fault = error
                # No token spans lines, so more text cannot mend what stands before a line break.
                if (line_end := self._buffer.find("\n", error.pos)) >= 0:
                    end = line_end
            if self._limit:
                self._check_length(self._limit, since, end)
            # A number may go on in the text that is still to come.
            whole = end < len(self._buffer) - (0 if fault else 2)
            if whole or not self._read():
                if fault:
                    line = self._line + self._buffer.count("\n", self._at, fault.pos)
                    later = f" in line {line}" if line > self._line else ""
                    raise RequestError("body", f"not valid JSON: {fault.msg}{later}")
                return end

    def _check_length(self, limit: SizeLimit, since: Position, end: int) -> None:
        length, media = self._characters - since.characters + end - self._at, self._of_media - since.of_media
        if length > limit.text and length - media - media_length(self._buffer, self._at, end) > limit.text:
            raise RequestError("body", f"this is over the limit of {limit.text} characters; shorten it")
        if length > limit.whole:
            cause = f"with its images and audio, this is over the limit of {limit.whole} characters"
            raise RequestError("body", f"{cause}; scale them down")

    def _expect(self, allowed: str, stay: str = "") -> str:
        if not (found := self.peek()) or found not in allowed:
            raise RequestError(self.place, f"not valid JSON: expecting {' or '.join(map(repr, allowed))}")
        if found != stay:
            self._move(self._at + 1)
        return found

    def _move(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._characters, self._at = self._characters + to - self._at, to

    def _read(self) -> bool:
        if more := self._text.read(max(_READ_AT_ONCE, len(self._buffer) - self._at)):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)
