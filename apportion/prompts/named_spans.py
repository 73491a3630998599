"""The players that a caller names, fitted to the markup around them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import pairwise

from apportion.errors import RequestError
from apportion.prompts.outline.json_text import Item, Json, find_json, unescaped
from apportion.prompts.outline.records import DEEPEST
from apportion.prompts.outline.tags import find_tags
from apportion.prompts.outline.tools import definitions
from apportion.prompts.passages import Quotes, checked
from apportion.prompts.players import TOOLS, Player, Source, Span, fused
from apportion.prompts.rewriting import masked
from apportion.prompts.segmentation import Offsets, trim
from apportion.schema.config import NamedSpan
from apportion.schema.result import Syntax

FIELD = "config.explanation.spans"
Piece = tuple[int, int, Syntax | None]


def named_spans(texts: Mapping[Source, str], named: Sequence[NamedSpan]) -> list[Player]:
    located = list(_located(texts, named))
    _refuse_overlaps([(span, position) for position, span in enumerate(located)])
    markup = cache(lambda source: _Markup(texts[source], source))
    fitted = [markup(span.source).fit(span, f"{FIELD}.{position}") for position, span in enumerate(located)]
    _refuse_overlaps([(span, position) for position, spans in enumerate(fitted) for span in spans])
    by_name: dict[str | int, list[Span]] = defaultdict(list)
    for position, (span, found) in enumerate(zip(named, fitted, strict=True)):
        by_name[span.name or position] += found
    return [
        Player(tuple(sorted(spans, key=Span.position)), key if isinstance(key, str) else None)
        for key, spans in by_name.items()
    ]


def _located(texts: Mapping[Source, str], named: Sequence[NamedSpan]) -> Iterator[Span]:
    quotes = Quotes(texts)
    contents = [source for source in texts if source != TOOLS and source[1] is None]
    calls: dict[int | None, list[Source]] = defaultdict(list)
    for source in texts:
        if source[1] is not None:
            calls[source[0]].append(source)
    everywhere = quotes.scope(
        contents, [one for its in calls.values() for one in its], [TOOLS] * (TOOLS in texts)
    )
    in_message = cache(lambda index: quotes.scope([(index, None)], calls[index]))
    for position, span in enumerate(named):
        field, index = f"{FIELD}.{position}", span.message_index
        if index is not None and (index, None) not in texts:
            remedy = "name a message of the prompt (not the final answer) whose role is in `roles`"
            raise RequestError(f"{field}.message_index", remedy)
        if span.quote is not None:
            source, start, end = quotes.find(span, everywhere if index is None else in_message(index), field)
        elif index is not None or len(contents) == 1:
            source, start, end = (
                contents[0] if index is None else (index, None),
                span.start or 0,
                span.end or 0,
            )
        else:
            raise RequestError(f"{field}.message_index", "say which message the offsets refer to")
        yield Span(source[0], *checked(texts[source], start, end, field), source[1])


def _refuse_overlaps(spans: Sequence[tuple[Span, int]]) -> None:
    for (left, first), (right, second) in pairwise(sorted(spans, key=lambda one: one[0].position())):
        if left.source == right.source and right.start < left.end:
            raise RequestError(f"{FIELD}.{second}", f"this overlaps span {first}; make them disjoint")


class _Markup:
    """The JSON and the tags of one text. A span gives up whatever of them it holds only in part."""

    def __init__(self, text: str, source: Source) -> None:
        self._text, self._source = text, source
        self._values = list(find_json(text))
        tags = find_tags(masked(text, [(one.start, one.end, "x") for one in self._values]))
        paired = [(*tag, one.start, one.end) for one in tags.elements for tag in one.tags]
        self._tags = sorted([*paired, *((*tag, *tag) for tag in tags.breaks + tags.empty)])
        self._items = cache(lambda position, item: self._values[position].items(item))
        self._decoded = cache(lambda start, end: unescaped(text[start:end]))

    def fit(self, span: Span, field: str) -> tuple[Span, ...]:
        start, end = trim(self._text, span.start, span.end)
        if self._source == TOOLS and self._takes_a_name(start, end):
            raise RequestError(
                field, "a tool needs its name; select from its description, or its whole definition"
            )
        if span.tool_call is not None and (start, end) == trim(self._text, 0, len(self._text)):
            return (span._replace(start=0, end=len(self._text)),)
        pieces = list(self._pieces(start, end))
        if pieces == [(start, end, None)]:
            return (span,)
        spans = [
            Span(span.message_index, *trim(self._text, a, b), span.tool_call, kind) for a, b, kind in pieces
        ]
        if found := fused({self._source: self._text}, (one for one in spans if one.start < one.end)):
            return found
        raise RequestError(field, "this selects only markup; select some text")

    @cached_property
    def _names(self) -> list[tuple[int, int, int, int]]:
        found = (one for json in self._values for one in definitions(self._text, json))
        return [(one.name.start, one.name.end, one.whole.start, one.whole.end) for one in found if one.name]

    def _takes_a_name(self, start: int, end: int) -> bool:
        return any(left < start or end < right for *_, left, right in _touched(self._names, start, end))

    def _pieces(self, start: int, end: int) -> Iterator[Piece]:
        holes: list[tuple[int, int, list[Piece]]] = [
            (a, b, [])
            for a, b, left, right in _touched(self._tags, start, end)
            if left < start or end < right
        ]
        first = bisect_right(self._values, start, key=lambda one: one.end)
        last = bisect_left(self._values, end, key=lambda one: one.start)
        for position in {first, last - 1} if first < last else ():
            json = self._values[position]
            if self._source == TOOLS or json.start < start or end < json.end:
                holes.append((json.start, json.end, list(self._in_json(position, json.root, (start, end)))))
        for left, right, inside in sorted(holes):
            if start < left:
                yield start, left, None
            yield from inside
            start = max(start, right)
        if start < end:
            yield start, end, None

    def _in_json(self, position: int, container: Item, wanted: Offsets, depth: int = 0) -> Iterator[Piece]:
        (start, end), json, items = wanted, self._values[position], self._items(position, container)
        syntax: Syntax = "member" if json.opening(container) == "{" else "element"
        first = bisect_right(items, start, key=lambda one: one.end)
        for item in items[first : bisect_left(items, end, key=lambda one: one.start)]:
            if start <= item.start + (syntax == "member") and item.end <= end + _quoted(json, item, syntax):
                yield item.start, item.end, syntax
            elif end <= item.value:
                continue
            elif json.opening(item) == '"':
                yield *self._in_string(item, start, end), "string"
            elif json.opening(item) in "{[" and depth < DEEPEST:
                yield from self._in_json(position, item, wanted, depth + 1)
            else:
                yield item.value, item.end, "value"

    def _in_string(self, item: Item, start: int, end: int) -> Offsets:
        origin, last = item.value + 1, item.end - 1
        left, right = self._decoded(origin, last).widened(
            max(start, origin) - origin, min(end, last) - origin
        )
        return origin + left, origin + right


def _quoted(json: Json, item: Item, syntax: Syntax) -> bool:
    """Whether a selection may stop before the item's last quotation mark and still mean all of it."""
    return syntax == "member" and json.opening(item) == '"'


def _touched(
    stretches: Sequence[tuple[int, int, int, int]], start: int, end: int
) -> Sequence[tuple[int, int, int, int]]:
    first = bisect_right(stretches, start, key=lambda one: one[1])
    return stretches[first : bisect_left(stretches, end, key=lambda one: one[0])]
