"""What a CommonMark parser finds in a text, as offsets."""

import re
from typing import Literal, NamedTuple

import pyromark

from apportion.prompts.segmentation import BREAK, Offsets

Kind = Literal["prose", "heading", "code", "row"]
LONGEST_INLINE = 200

_SYNTAX = re.compile(r"[#`*|_]|~~~|\]\(")
# The parser counts bytes. Tags are read elsewhere, and would hide the Markdown inside them.
_FOREIGN = re.compile(r"[^\x01-\x7f]|<")
_INDENT = re.compile(r"(\r?\n|\A)([ \t]+)")
_LINE = re.compile(r"[^\r\n]+")


class Piece(NamedTuple):
    start: int
    end: int
    kind: Kind


class Markdown(NamedTuple):
    lines: list[Piece]
    """Headings, the rows of tables, and the lines of fenced code."""
    markup: list[Offsets]
    """Fences, and the heads of tables."""
    inline: list[Offsets]
    """Short emphasis, links and code, which are read as one word."""


def read_markdown(text: str) -> Markdown:
    found = Markdown([], [], [])
    if not _SYNTAX.search(text):
        return found
    # Prompts are often indented as a whole, which CommonMark reads as code. So indentation moves up a line.
    source = _INDENT.sub(
        lambda m: m[2] + m[1] if m[1] else m[2][1:] + "\n", _FOREIGN.sub("x", text.replace(BREAK, "\n"))
    )
    for event, place in pyromark.events_with_range(source, options=pyromark.Options.ENABLE_TABLES):
        if not isinstance(event, dict) or "Text" in event or "End" in event:
            continue
        start, end = place["start"], place["end"]
        match event:
            case {"Start": {"CodeBlock": {"Fenced": _}}}:
                opening, *lines = (line.span() for line in _LINE.finditer(source, start, end))
                closed = lines and not source[slice(*lines[-1])].strip("`~> \t")
                found.markup.extend([opening, lines.pop()] if closed else [opening])
                found.lines.extend(Piece(*_first_line(source, *line), "code") for line in lines)
            case {"Start": {"Heading": _}} if source[start] == "#":
                found.lines.append(Piece(*_first_line(source, start, end), "heading"))
            case {"Start": "TableHead"}:
                found.markup.extend([_first_line(source, start, end), _first_line(source, end, len(source))])
            case {"Start": "TableRow"} if source.find("|", start, end) >= 0:
                found.lines.append(Piece(*_first_line(source, start, end), "row"))
            case {"Start": "Strong" | "Emphasis" | {"Link": _} | {"Image": _}} | {"Code": _}:
                if end - start <= LONGEST_INLINE:
                    found.inline.append((start, end))
    return found


def _first_line(source: str, start: int, end: int) -> Offsets:
    line = _LINE.search(source, start, end)
    return (line.start(), line.start() + len(line[0].rstrip())) if line else (start, start)
