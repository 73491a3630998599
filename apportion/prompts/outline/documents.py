"""Finds the documents that only a text's layout marks, and chooses among nested candidates."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from apportion.prompts.lines import ITEM
from apportion.prompts.outline.layout import MOST_DOCUMENTS, REQUEST_NAMES, Region, Unit
from apportion.prompts.segmentation import BLANK_LINE, BREAK, Offsets, paragraphs

_SOURCE = (
    r"(?:document|doc|source|passage|chunk|context|(?:search )?result|excerpt|snippet|reference|article|page"
    r"|documento|dokument|quelle|fuente|fonte|kontext|context[eo]|документ|источник|文档|资料|資料|文書|문서)"
)
_NUMBERED = re.compile(
    rf"(?:^|(?<={BREAK}))[ \t]*+[-=#*]{{0,20}}+ ?"
    rf"(?P<name>\[(?:[a-z]{{1,10}}[ _:#]{{0,2}})?\d{{1,4}}\](?!\()"
    rf"|{_SOURCE}[ _#]{{0,2}}[\[(]?(?:\d{{1,4}}|\b(?-i:[A-Z]))[\])]?(?= ?[:：.(=*–-]|[ \t\r]*+$))"
    r"[:：.]?[ *=–-]*+:?",
    re.I | re.M,
)
_LABELLED = re.compile(
    rf"^[ \t]*+[-=*\[]{{0,5}} ?({_SOURCE}|title|url|file|content|from):[ \t*]*+(.*)", re.I | re.M
)
_INTRODUCED = re.compile(
    rf"^[ \t#*]*+(?:(?:\w++ )?{_SOURCE}s?(?: information)?[*]*+:"
    rf"|[\w ,]{{0,80}}\b{_SOURCE}s?\b[\w ]{{0,40}}:(?=[ \r]*+\n))[*]*+\s*+",
    re.I | re.M,
)
_MATERIAL = rf"(?:context|{_SOURCE}s)"
_ANNOUNCED = re.compile(rf"\bfollowing (?:\w++ ){{0,3}}{_MATERIAL}\b|\b{_MATERIAL} (?:\w++ )?below\b", re.I)
_FILE_LINE = re.compile(r"^[ \t]*+([^\s:][^\n:]{0,120}\.[a-z]\w{1,4}(?:#[\w=-]++)?|https?://\S+): ", re.M)
_NAMED_LINE = re.compile(r"[ \t]*+(\w[^\n:]{0,80}+): ")
_IN_A_LINE = re.compile(r"(?:^|(?<=[.!?:] ))(?P<name>\[\d{1,4}\]) (?=\w)", re.M)
_LISTED = re.compile(r"^\d{1,4}[.)] (?=[^\n]{100})|\bDocument\((?=\w++=)", re.M)
_CONCLUDED = re.compile(rf"^[ \t#*]*+(?:{REQUEST_NAMES}|answer|instructions?|rules)[*]*+:", re.I | re.M)
_RULE = re.compile(r"^[ \t]*+(?:-{3,}|={3,}|\*{3,}|_{3,})[ \t\r]*+$", re.M)
_TITLE = re.compile(r"[^\W\d][^\n]{0,80}\w")
_LINE_START = re.compile(r"^[ \t]*+", re.M)
_TRIPLE_QUOTE = re.compile('"""')
_LONGEST_NAME = 80
_LONGEST_INSTRUCTION = 1000
_DEEPEST = 6


def source_markers(text: str) -> list[re.Match[str]]:
    """`[1]`, `Document 2:` and the like before a source. They are markup."""
    markers = _series(_NUMBERED, text)
    if len(markers) > 1:
        return markers
    # Within a line they are references, unless they count up from where the text or a label opens.
    inline = _series(_IN_A_LINE, text)
    counted = len(inline) > 1 and all(one["name"] == f"[{i}]" for i, one in enumerate(inline, 1))
    return inline if counted and not text.endswith((". ", "! ", "? "), 0, inline[0].start()) else markers


def context_label(text: str) -> list[Offsets]:
    """`Context:` before a text on the same line is markup, and not part of the first sentence."""
    label = _INTRODUCED.search(text)
    return [label.span()] if label and "\n" not in label[0] and label.end() < len(text) else []


def triple_quotes(text: str) -> list[Offsets]:
    marks = [mark.span() for mark in _series(_TRIPLE_QUOTE, text)]
    return marks[: len(marks) // 2 * 2]


def laid_out(text: str, markers: Sequence[re.Match[str]], units: Sequence[Unit]) -> list[Region]:
    """The sections of a text, by the clearest sign of them that it has."""
    if markers:
        return _sections(text, [(marker.start(), marker["name"]) for marker in markers])
    if sections := _labelled(text):
        return sections
    label = _INTRODUCED.search(text)
    end = next(
        (one.start for one in units if one.kind == "heading" and label and one.start > label.start()),
        len(text),
    )
    introduced = _introduced(text, label, min(end, _conclusion(text, label.start()))) if label else []
    if len(introduced) > 1 and not _RULE.search(text):
        return introduced
    return _under_headings(text, units) or _between_rules(text) or _listed(text) or introduced


def announced(text: str, requests: Sequence[int]) -> list[Region]:
    """The paragraphs between "Use the following context" and the next request. `requests` are starts."""
    words = _ANNOUNCED.search(text, 0, _LONGEST_INSTRUCTION)
    if not words:
        return []
    cuts = (pattern.search(text, words.end()) for pattern in (BLANK_LINE, _RULE))
    start = min((cut.end() for cut in cuts if cut), default=len(text))
    end = min([_conclusion(text, start - 1), *(one for one in requests if one >= start)])
    blocks = _blocks(text, start, end)
    return blocks if len(blocks) > 1 else []


def choose(regions: Sequence[Region]) -> list[Region]:
    """The outermost regions, but for wrappers that consist mostly of documents. They do not overlap."""
    strong = _outermost([one for one in regions if not one.weak and not one.lone])
    if 3 * _length(strong) >= _length(_outermost(regions)):
        regions = [one for one in regions if not one.weak]
    return _outermost(regions)


def _outermost(regions: Sequence[Region], depth: int = 0) -> list[Region]:
    ordered = sorted(regions, key=lambda one: (one.start, -one.end))
    starts = [one.start for one in ordered]
    chosen, at = [], 0
    while at < len(ordered):
        outer = ordered[at]
        following = bisect_left(starts, outer.end, at + 1)
        inside = ordered[at + 1 : following] if outer.lone and depth < _DEEPEST else []
        clipped = [one._replace(end=outer.end) if one.end > outer.end else one for one in inside]
        inner = _outermost(clipped, depth + 1) if clipped else []
        chosen += inner if 2 * _length(inner) >= outer.end - outer.start else [outer]
        at = following
    return chosen


def short_name(name: str | None) -> str | None:
    return " ".join((name or "")[:_LONGEST_NAME].split()) or None


def _series(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    found = list(islice(pattern.finditer(text), MOST_DOCUMENTS + 1))
    return found if len(found) <= MOST_DOCUMENTS else []


def _length(regions: Sequence[Region]) -> int:
    return sum(one.end - one.start for one in regions)


def _sections(text: str, starts: Sequence[tuple[int, str | None]]) -> list[Region]:
    found = [Region(start, end, name) for (start, name), (end, _) in pairwise(starts)]
    start, name = starts[-1]
    end = _conclusion(text, start)
    # Where the others are one paragraph each, so is the last.
    if found and all(len(paragraphs(text[one.start : one.end])) == 1 for one in found):
        end = start + next(iter(paragraphs(text[start:end])), (0, 0))[1]
    return [*found, Region(start, end, name, lone=not found, open_ended=True)]


def _conclusion(text: str, start: int) -> int:
    label = _CONCLUDED.search(text, start + 1)
    return label.start() if label else len(text)


def _labelled(text: str) -> list[Region]:
    """Each opens with the same field, such as `Title:`."""
    fields = [(one.start(), one[1].lower(), one[2].rstrip("]*-= \r")) for one in _series(_LABELLED, text)]
    counts = Counter(key for _, key, _ in fields)
    first = next((key for _, key, _ in fields if counts[key] > 1), None)
    return _sections(text, [(start, value) for start, key, value in fields if key == first]) if first else []


def _introduced(text: str, label: re.Match[str], end: int) -> list[Region]:
    """What follows `Sources:`. Under a singular, such as `Context:`, named lines are one record's fields."""
    start = label.end()
    body = text[start:end]
    names = [(start + one.start(), one[1]) for one in _series(_FILE_LINE, body)]
    if len(names) < 2 or names[0][0] != start:
        plural = label[0].rstrip().rstrip("*:").lower().endswith("s")
        names = [(start + at, name) for at, name in _named_lines(body)] if plural else []
    if not 1 < len(names) <= MOST_DOCUMENTS:
        return _blocks(text, start, end)
    return [one._replace(weak=True) for one in _sections(text[:end], names)]


def _named_lines(text: str) -> list[tuple[int, str]]:
    """An opening paragraph of `name: text` lines. A name that recurs is a field or a speaker."""
    _, end = next(iter(paragraphs(text)), (0, 0))
    lines = [_NAMED_LINE.match(text, line.start()) for line in _LINE_START.finditer(text)]
    counts = Counter(one[1] for one in lines if one)
    opening = lines[: text.count("\n", 0, end) + 1]
    names = [(one.start(), one[1]) for one in opening if one and counts[one[1]] == 1]
    return names if len(names) == len(opening) else []


def _listed(text: str) -> list[Region]:
    """The long items of a numbered list, or LangChain's documents as Python prints them."""
    starts = [(one.start(), None) for one in _series(_LISTED, text)]
    return [one._replace(weak=True) for one in _sections(text, starts)] if len(starts) > 1 else []


def _under_headings(text: str, units: Sequence[Unit]) -> list[Region]:
    headings = [(one.start, text[one.start : one.end]) for one in units if one.kind == "heading"]
    levels = [len(heading) - len(heading.lstrip("#")) for _, heading in headings]
    repeated = [level for level, count in Counter(levels).items() if count > 1]
    if not repeated:
        return []
    # `## Context` may hold a `###` for each document.
    found = []
    for level in sorted(repeated):
        marks = [(*heading, its) for heading, its in zip(headings, levels, strict=True) if its <= level]
        found += [
            Region(start, end, heading.strip("# "), bool(_INTRODUCED.fullmatch(f"{heading}:")), True, True)
            for (start, heading, its), (end, *_) in pairwise([*marks, (len(text), "", 0)])
            if its == level
        ]
    return found


def _between_rules(text: str) -> list[Region]:
    cuts = [rule.end() for rule in _series(_RULE, text)]
    if len(cuts) < 2:
        return []
    if len(cuts) == 2 and 2 * (cuts[1] - cuts[0]) > len(text):
        # The rules frame the context, whose paragraphs are the documents.
        return _blocks(text, cuts[0], text.rfind("\n", 0, cuts[1]))
    return [Region(start, end, weak=True, open_ended=True) for start, end in pairwise([0, *cuts, len(text)])]


def _blocks(text: str, start: int, end: int) -> list[Region]:
    """Paragraphs, or the items of lists. A title or a field goes with the paragraph below it."""
    blocks: list[Offsets] = []
    title = None
    for left, right in paragraphs(text[start:end]):
        left, right = start + left, start + right
        if title is None and _TITLE.fullmatch(text, left, right):
            title = left
        else:
            blocks += _items(text, left, right) if title is None else [(title, right)]
            title = None
    blocks += [] if title is None else [(title, end)]
    if len(blocks) > MOST_DOCUMENTS:
        return []
    return [Region(*block, None, len(blocks) == 1, True, block is blocks[-1]) for block in blocks]


def _items(text: str, start: int, end: int) -> Iterator[Offsets]:
    """The items of a paragraph that is a list, or else the paragraph."""
    lines = _LINE_START.finditer(text, start + 1, end) if ITEM.match(text, start, end) else ()
    return pairwise([start, *(line.end() for line in lines if ITEM.match(text, line.end(), end)), end])
