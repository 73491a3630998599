"""Inside tool definitions. Words and zoom divide what a tool is said to do, and leave its schema."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from apportion.prompts.outline.json_text import Item, Json, find_json, key_of, unescaped
from apportion.prompts.outline.layout import Grain, Layout, Region, Unit
from apportion.prompts.outline.records import DEEPEST, Records


class Definition(NamedTuple):
    whole: Item
    name: Item | None
    descriptions: list[Item]
    """Its own first, if it has one."""
    described: bool


def lay_out_tools(text: str, grain: Grain, divide_text: Callable[[str], Layout]) -> Layout:
    """The sentences of each description, and the descriptions of a tool's parameters as one player."""
    layout = Layout(plain=False)
    for json in find_json(text):
        reader = Records(text, json, grain, divide_text)
        for whole, name, descriptions, described in definitions(text, json):
            called = unescaped(text[name.value + 1 : name.end - 1]).text if name else None
            layout.regions.append(Region(whole.start, whole.end, called))
            inside = [reader.string(one).units for one in descriptions]
            parameters = [unit for units in inside[described:] for unit in units]
            layout.units += inside[0] if described else []
            layout.units += parameters if grain == "words" else _joined(parameters)
    return layout


def definitions(text: str, json: Json) -> Iterator[Definition]:
    for whole in json.items(json.root):
        fields = _fields(text, json, whole)
        if "function" in fields:
            fields = _fields(text, json, fields["function"])
        strings = {key: item for key, item in fields.items() if json.opening(item) == '"'}
        own = [strings["description"]] if "description" in strings else []
        nested = [one for item in fields.values() for one in _descriptions(text, json, item, 1)]
        yield Definition(whole, strings.get("name"), own + nested, bool(own))


def _fields(text: str, json: Json, item: Item) -> dict[str, Item]:
    return {key_of(text, one): one for one in json.items(item)}


def _descriptions(text: str, json: Json, container: Item, depth: int) -> Iterator[Item]:
    for item in json.items(container) if depth < DEEPEST else ():
        if json.opening(item) != '"':
            yield from _descriptions(text, json, item, depth + 1)
        elif key_of(text, item) == "description":
            yield item


def _joined(units: list[Unit]) -> list[Unit]:
    return [unit._replace(joined=bool(position)) for position, unit in enumerate(units)]
