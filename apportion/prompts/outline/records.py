"""Divides JSON into records, fields, and the prose inside its strings."""

import re
from collections.abc import Callable, Sequence

import regex

from apportion.prompts.outline.json_text import Item, Json, key_of, unescaped
from apportion.prompts.outline.layout import (
    MOST_DOCUMENTS,
    REQUEST_NAMES,
    SHORT_RECORD,
    Grain,
    Layout,
    Region,
    Unit,
)
from apportion.schema.result import Syntax

DEEPEST = 24
_SHORTEST_PROSE = 16
_TINY_FIELD = 60
_FIELDS_TOGETHER = 160
_FEW_FIELDS = 12
_NAMING_KEYS = ("title", "name", "source", "id", "url", "path")

HOLDS_PROSE = regex.compile(r"""\p{STerm}(?:\s+\w|["'],\s*["'][^"':]*["']\s*[,\]])|[。！？]\w|\\n""")
_HOLDS_RECORDS = re.compile(r"\}\s*,\s*\{")
_MAY_DIVIDE = regex.compile(r"""\p{STerm}\S*\s|[。！？]\w|\\[nru]|[\n<{]""")
_REQUEST_KEY = re.compile(rf"""["'](?i:{REQUEST_NAMES})["']""")


class Records:
    """`divide_text` lays out the decoded text of a string."""

    def __init__(self, text: str, json: Json, grain: Grain, divide_text: Callable[[str], Layout]) -> None:
        self._text, self._json, self._grain, self._divide_text = text, json, grain, divide_text
        self.layout = Layout(plain=False)

    def divide(self, as_record: bool = False) -> Layout:
        """`as_record` is for one of several values in a row, which may go whole."""
        root = self._json.root
        if as_record:
            self.layout.regions.append(Region(root.start, root.end, self._name(root)))
        if as_record and self._is_short(root, in_record=True):
            self.layout.units.append(Unit(root.start, root.end))
        else:
            self._container(root, as_record, depth=0)
        if not self.layout.units:
            # An empty result says something too.
            self.layout.units.append(Unit(root.start, root.end, syntax="value"))
        return self.layout

    def string(self, item: Item) -> Layout:
        """The layout of a string's inside."""
        origin = item.value + 1
        decoded = unescaped(self._text[origin : item.end - 1])
        inner = self._divide_text(decoded.text)

        def placed(start: int, end: int) -> tuple[int, int]:
            start, end = decoded.original(start, end)
            return origin + start, origin + end

        return Layout(
            [
                Unit(*placed(one.start, one.end), "data", one.syntax or "string", one.joined)
                for one in inner.units
            ],
            [Region._make((*placed(one.start, one.end), *one[2:])) for one in inner.regions],
        )

    def _container(self, container: Item, in_record: bool, depth: int) -> None:
        json, units = self._json, self.layout.units
        items = json.items(container)
        syntax: Syntax = "member" if json.opening(container) == "{" else "element"
        listed = not in_record and len(items) <= MOST_DOCUMENTS and self._are_records(items, syntax)
        if listed:
            self.layout.regions += [
                Region(one.start, one.end, self._name(one), lone=len(items) == 1) for one in items
            ]
        several = listed and len(items) > 1
        gathers = self._grain == "sentences" and not listed and (in_record or len(items) > _FEW_FIELDS)
        gathered_from = None
        for item in items:
            if syntax == "member" and not depth and _REQUEST_KEY.match(self._text, item.start):
                self.layout.requests.append((item.start, item.end))
            if self._divides(item, in_record or several, depth, len(items) == 1):
                gathered_from = None
                continue
            tiny = gathers and item.end - item.start <= _TINY_FIELD
            if tiny and gathered_from is not None and item.end - gathered_from <= _FIELDS_TOGETHER:
                units[-1] = Unit(gathered_from, item.end, "data", syntax)
            else:
                units.append(Unit(item.start, item.end, "data", syntax))
                gathered_from = item.start if tiny else None

    def _divides(self, item: Item, in_record: bool, depth: int, only: bool) -> bool:
        """Adds the units inside an item, unless it is better as one. An `only` item just wraps the rest."""
        opening, size, before = self._json.opening(item), item.end - item.value, len(self.layout.units)
        if opening == '"':
            worth_reading = self._grain == "words" or size > SHORT_RECORD
            if worth_reading or (
                size > _SHORTEST_PROSE and _MAY_DIVIDE.search(self._text, item.value, item.end)
            ):
                inner = self.string(item)
                if len(inner.units) > 1 or size > SHORT_RECORD:
                    self.layout.add(inner)
        elif opening in "{[" and depth < DEEPEST and (only or not self._is_short(item, in_record)):
            self._container(item, in_record, depth + 1)
        return len(self.layout.units) > before

    def _is_short(self, item: Item, in_record: bool) -> bool:
        if self._grain == "words" or item.end - item.value > 4 * SHORT_RECORD:
            return False
        value = " ".join(self._text[item.value : item.end].split())
        return not (
            len(value) > SHORT_RECORD * (1 + in_record)
            or HOLDS_PROSE.search(value)
            or (not in_record and _HOLDS_RECORDS.search(value))
        )

    def _are_records(self, items: Sequence[Item], syntax: Syntax) -> bool:
        """Objects or passages in a list, or objects filed under their keys."""
        openings = {self._json.opening(item) for item in items}
        if openings == {'"'} and syntax == "element":
            return all(self._text.count(" ", item.start, item.end) > 1 for item in items)
        if openings != {"{"} or syntax == "element":
            return openings == {"{"}
        return (
            len(items) > 1
            and len({self._text[item.value : item.end].partition(":")[0] for item in items}) == 1
        )

    def _name(self, record: Item) -> str | None:
        if record.start < record.value:
            return key_of(self._text, record)
        fields = {key_of(self._text, one): one for one in self._json.items(record)}
        for key in _NAMING_KEYS:
            if key in fields and self._json.opening(one := fields[key]) not in "{[":
                return unescaped(self._text[one.value : one.end].strip("\"'")).text
        return None
