"""Lays out one text. Each reader sees it with what earlier ones took painted over, so offsets stay."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import regex

from apportion.prompts.markdown import LONGEST_INLINE, read_markdown
from apportion.prompts.outline.documents import context_label, laid_out, source_markers, triple_quotes
from apportion.prompts.outline.json_text import Json, find_json
from apportion.prompts.outline.layout import (
    MOST_DOCUMENTS,
    REQUEST_NAMES,
    SHORT_RECORD,
    Layout,
    Reading,
    Region,
    Unit,
)
from apportion.prompts.outline.records import HOLDS_PROSE, Records
from apportion.prompts.outline.tags import Element, Tags, find_tags
from apportion.prompts.rewriting import masked
from apportion.prompts.segmentation import BREAK, Offsets, paragraphs, words
from apportion.prompts.sentences import pieces

# To the readers of prose, markup is a break between paragraphs, and what must stay whole is one word.
_WORD, _JSON = "x", "\0"
_DEEPEST_STRING = 3

_DOCUMENT_TAG = re.compile(
    r"(?:retrieved_|search_|tool_)?"
    r"(?:doc|document|source|passage|chunk|context|article|result|snippet|excerpt|file|email|page|review|record)"
)
_PHRASE_TAGS = frozenset("a abbr b cite code em i kbd mark q s small span strong sub sup u".split())  # noqa: SIM905
_LAYOUT_TAGS = _PHRASE_TAGS | frozenset("! p div li ul ol tr td th dd dt h script style".split())  # noqa: SIM905
_REQUEST_TAG = re.compile(REQUEST_NAMES)
_NAMING_ATTRIBUTES = [
    re.compile(rf"""\b{key}=(?:"([^"]+)"|'([^']+)'|([^\s"']+))""")
    for key in ("title", "name", "source", "id", "index")
]
_TEXT_BEFORE, _TEXT_AFTER = regex.compile(r"(?r)[^>\s] ?"), regex.compile(r" ?[^<\s]")
_IN_A_SENTENCE = regex.compile(r"(?r)[\p{L},] ?")
_SENTENCE_GOES_ON = regex.compile(r"[,.;]| \p{Ll}")
_LINE_ENDS = re.compile(r"[ \t\r]*+(?:[\n\0\u2029]|\Z)")
_LINE_STARTS = regex.compile(r"(?r)(?:[\n\0\u2029]|\A)[ \t\ufeff]*")


def lay_out(text: str, reading: Reading, depth: int = 0) -> Layout:
    """`depth` counts the JSON strings that the text stands in."""
    grain = reading.grain
    values = list(find_json(text))
    tags = find_tags(shadow := masked(text, [(one.start, one.end, _JSON) for one in values]))
    inline = [one for one in tags.elements if grain == "sentences" and _is_inline(text, one)]
    whole = [*tags.empty, *((one.start, one.end) for one in inline)]
    markup = [*tags.breaks, *(tag for one in tags.elements for tag in one.tags)]
    shadow = masked(shadow, [*_filled(whole, _WORD), *_filled(markup, BREAK)])

    def divide_string(inner: str) -> Layout:
        if depth == _DEEPEST_STRING:
            return Layout([Unit(0, len(inner))] if inner.strip() else [])
        return lay_out(inner, reading, depth + 1)

    layout = Layout(plain=len(tags.elements) == len(inline))
    blocks = []
    for value, in_a_row in zip(values, _in_a_row(text, values), strict=True):
        if shadow[value.start] == _JSON and (in_a_row or _is_block(text, shadow, value)):
            layout.add(Records(text, value, grain, divide_string).divide(in_a_row))
            blocks.append(value)
    shadow = masked(shadow, [(one.start, one.end, BREAK) for one in blocks]).replace(_JSON, _WORD)
    if shadow.strip():
        layout.add(_words(shadow) if grain == "words" else _sentences(text, shadow, reading))
    layout.units.sort()
    if grain == "sentences" and tags.elements:
        _read_elements(text, tags, layout)
    return layout


def _filled(stretches: Sequence[Offsets], character: str) -> list[tuple[int, int, str]]:
    return [(start, end, character) for start, end in stretches]


def _words(shadow: str) -> Layout:
    markdown = read_markdown(shadow)
    rows = [line for line in markdown.lines if line.kind == "row"]
    bars = [(at, at + 1) for start, end, _ in rows for at in range(start, end) if shadow[at] == "|"]
    return Layout(
        [Unit(*word, "prose") for word in words(masked(shadow, _filled(markdown.markup + bars, BREAK)))]
    )


def _sentences(text: str, shadow: str, reading: Reading) -> Layout:
    if len(text) <= 2 * reading.shortest:
        # It will be in one passage, whatever its sections.
        return Layout([Unit(*offsets, "prose") for offsets in paragraphs(shadow)])
    markers, quotes = source_markers(shadow), triple_quotes(shadow)
    prose = masked(
        shadow, _filled([*(marker.span() for marker in markers), *quotes, *context_label(shadow)], BREAK)
    )
    units = [Unit(*piece) for piece in pieces(prose, reading.language, reading.shortest)]
    regions = laid_out(text, markers, units) if len(units) > 1 else []
    if not any(unit.kind == "code" for unit in units):
        pairs = zip(quotes[::2], quotes[1::2], strict=True)
        regions += [Region(start, end, lone=len(quotes) == 2) for (start, _), (_, end) in pairs]
    return Layout(units, regions, plain=not regions and all(unit.kind == "prose" for unit in units))


def _is_inline(text: str, element: Element) -> bool:
    """Whether it is a part of a sentence, as in "put it in <answer></answer> tags"."""
    if element.end - element.start > LONGEST_INLINE:
        return False
    inner = text[element.inner_start : element.inner_end]
    if "\n" in inner or HOLDS_PROSE.search(inner) or (inner and _is_named(element)):
        return False
    return bool(
        (
            element.name in _PHRASE_TAGS
            and (_TEXT_BEFORE.match(text, 0, element.start) or _TEXT_AFTER.match(text, element.end))
        )
        or _IN_A_SENTENCE.match(text, 0, element.start)
        or _SENTENCE_GOES_ON.match(text, element.end)
    )


def _is_named(element: Element) -> bool:
    return bool(_DOCUMENT_TAG.fullmatch(_family(element)) or _REQUEST_TAG.fullmatch(element.name))


def _family(element: Element) -> str:
    return element.name.rstrip("0123456789_-")


def _is_block(text: str, shadow: str, value: Json) -> bool:
    """A short value within a line is a part of that line."""
    return bool(
        value.end - value.start > SHORT_RECORD
        or (_LINE_STARTS.match(shadow, 0, value.start) and _LINE_ENDS.match(shadow, value.end))
        or text.find("\n", value.start, value.end) >= 0
        or HOLDS_PROSE.search(text, value.start, value.end)
    )


def _in_a_row(text: str, values: Sequence[Json]) -> Iterator[bool]:
    """Which stand next to another, as in JSON Lines or in a list that was cut off."""
    touching = [
        text[right.start] == "{" and not text[left.end : right.start].strip(", \t\r\n")
        for left, right in pairwise(values)
    ]
    return map(any, pairwise([False, *touching, False] if values else []))


def _read_elements(text: str, tags: Tags, layout: Layout) -> None:
    """Adds the elements that are documents or a request, and joins the fields of short records."""
    units, starts = layout.units, [unit.start for unit in layout.units]
    for siblings in (tags.outermost, *(one.children for one in tags.elements if one.children)):
        counts = Counter(map(_family, siblings))
        for element in siblings if len(siblings) <= 2 * MOST_DOCUMENTS else ():
            first, last = bisect_left(starts, element.start), bisect_left(starts, element.end)
            if first == last or units[first].start < element.inner_start:
                continue
            family, several = _family(element), counts[_family(element)] > 1
            known = bool(_DOCUMENT_TAG.fullmatch(family))
            if _REQUEST_TAG.fullmatch(element.name):
                layout.requests.append((element.start, element.end))
            elif known or (several and family not in _LAYOUT_TAGS):
                name = _name(text, element)
                layout.regions.append(Region(element.start, element.end, name, not several, not known))
            if several and not known and _is_short_record(element, last - first):
                units[first + 1 : last] = [unit._replace(joined=True) for unit in units[first + 1 : last]]


def _is_short_record(element: Element, units: int) -> bool:
    fields = element.children
    return (
        1 < units <= len(fields)
        and sum(one.inner_end - one.inner_start for one in fields) <= SHORT_RECORD
        and (element.name == "tr" or len(set(map(_family, fields))) == len(fields))
    )


def _name(text: str, element: Element) -> str | None:
    for child in element.children:
        if child.name in ("title", "source", "name") and not child.children:
            return text[child.inner_start : child.inner_end]
    for attribute in _NAMING_ATTRIBUTES if element.attributes else ():
        if found := attribute.search(element.attributes):
            return found[found.lastindex or 0]
    return None
