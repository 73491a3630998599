"""Finds tool calls in an answer's text, in whatever form the model's chat template writes them."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any, TypedDict

from apportion.prompts.conversation import Conversation, Message
from apportion.prompts.plain import PLAIN_CALL
from apportion.prompts.segmentation import Offsets

_DECODER = json.JSONDecoder()
# What templates put between a tool's name and its arguments, when those are JSON.
_TO_ARGUMENTS = r"""(?:\(|",\s*"(?:arguments|parameters)":|\[ARGS\])\s*(?=\{)"""
# A second call repeats only the end of what opens the first.
_OPENING_END = 12


class Call(TypedDict):
    """The start and end in the answer of a tool's name, and of each argument's value."""

    name: list[int]
    arguments: dict[str, list[int]]
    """Arguments that are not a JSON object are one value, with an empty key."""


def tool_names(prompt: Conversation) -> frozenset[str]:
    """The tools that the prompt defines or has called."""
    defined = [tool.get("function", tool) for tool in json.loads(prompt.tools or "[]")]
    names = [tool.get("name") for tool in defined if isinstance(tool, dict)]
    names += [call.name for message in prompt.messages for call in message.tool_calls]
    return frozenset(name for name in names if name and isinstance(name, str))


def logged_calls(text: str, start: int, message: Message) -> list[Call]:
    """`text` is the message as a template wrote it, and `start` where its reasoning ends."""
    content = message.content.strip()
    position = max(start, text.index(content) + len(content) if content in text else 0)
    found = []
    for logged in message.tool_calls:
        # Not a word of the template's own, as in `Tool call: call(` or `{"name": "name"`.
        pattern = rf'(?<![A-Za-z0-9_]){re.escape(logged.name)}(?![A-Za-z0-9_]|"?:\s| call:)'
        if logged.name and (name := re.compile(pattern).search(text, position)):
            found.append(_call(text, name.span(), logged.arguments))
            position = max(end for _, end in (found[-1]["name"], *found[-1]["arguments"].values()))
    return found


def generated_calls(text: str, start: int, tools: Collection[str]) -> list[Call]:
    """A generated answer is only text. A call there is a tool's name, followed by a JSON object."""
    names = re.compile(rf"(?<![\w.-])([\w.-]+){_TO_ARGUMENTS}").finditer(text, start)
    return [json_call(text, name.span(1), name.end()) for name in names if name[1] in tools]


def json_call(text: str, name: Offsets, start: int) -> Call:
    """Its arguments are the JSON object at `start`, which is negative if there is none."""
    return _call(text, name, text[start : _decoded(text, start)[1]] if start >= 0 else "")


def calls_tool(text: str, tool: str, opening: str | None) -> bool:
    """In any format. `opening` is what the model writes before a tool's name, if that is known."""
    call = name_pattern({tool}, PLAIN_CALL if opening is None else opening)
    return bool(call.search(text) or generated_calls(text, 0, {tool}))


def name_pattern(tools: Collection[str], opening: str) -> re.Pattern[str]:
    """Its one group is the name of one of the tools, where a call has it."""
    names, before = "|".join(map(re.escape, tools)), re.escape(opening[-_OPENING_END:])
    return re.compile(rf"{before}({names})(?![\w.-])" if before else rf"(?m)^({names})\s*[<{{]")


def _call(text: str, name: Offsets, arguments: str) -> Call:
    parsed, _ = _decoded(arguments.strip(), 0)
    parts: dict[str, list[int]] = {}
    position = name[1]
    for key, value in parsed.items() if isinstance(parsed, dict) else [("", arguments.strip())]:
        # A template may sort the keys.
        places = (place for origin in (position, name[1]) for place in _places(text, origin, key, value))
        if place := next(places, None):
            parts[key], position = list(place), place[1]
    return Call(name=list(name), arguments=parts)


def _places(text: str, origin: int, key: str, value: Any) -> Iterator[Offsets]:
    """Where an argument's value may stand, the likeliest first: as JSON after its key, or as plain text."""
    spellings = "|".join(map(re.escape, (key, json.dumps(key)[1:-1])))
    if key:
        for after in re.compile(rf"""(?<!\w)(?:{spellings})["']?\s*[:=>]\s*""").finditer(text, origin):
            written, end = _decoded(text, after.end())
            if end > after.end() and written == value:
                quote = isinstance(value, str) and bool(value.strip())
                yield after.end() + quote, end - quote
    plain = str(value)
    if plain and (at := text.find(key, origin)) >= 0 and (start := text.find(plain, at + len(key))) >= 0:
        yield start, start + len(plain)


def _decoded(text: str, start: int) -> tuple[Any, int]:
    """The JSON value that starts there, and its end. With none there, the end is `start`."""
    try:
        return _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None, start
