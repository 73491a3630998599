"""Tells the images and audio in JSON from its text without parsing it, so that each can have a limit."""

from typing import Any, NamedTuple

import regex

# How base64 begins for each format that is read. That of JPEG, MP3 and AAC begins with a slash.
_OPENINGS = r"\\*+/|_|iVBOR|UklGR|R0lGO|Qk|SUkq|TU0A|SUQz|ZkxhQ|T2dnU|AAAA..Z0eX|GkXfo|Rk9ST"
# Encoders escape a slash, a plus, an equals sign or a line break, and again in JSON within a string.
_DIGITS = r"(?:[A-Za-z0-9+/_=-]++|\\++(?:[/nr]|u00(?:2[BbFf]|3[Dd])))++"
_SHORTEST = 1024
_FILE = rf'[",](?={_OPENINGS})(?=[^", ]{{{_SHORTEST}}}){_DIGITS}'
_IN_TEXT, _IN_BYTES = regex.compile(_FILE), regex.compile(_FILE.encode())


class SizeLimit(NamedTuple):
    text: int
    media: int = 0
    """How much longer inline files may make the whole."""

    @property
    def whole(self) -> int:
        return self.text + self.media


def media_length(json: str | bytes, start: int = 0, end: int | None = None) -> int:
    """Of the base64 that may be an image or a recording. It costs little to parse, however long it is."""
    pattern: regex.Pattern[Any] = _IN_TEXT if isinstance(json, str) else _IN_BYTES
    return sum(one.end() - one.start() for one in pattern.finditer(json, start, end))
