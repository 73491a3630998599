"""Reads generated tool calls whose format is learnt from sample calls, as the chat template writes them."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from os.path import commonprefix
from typing import NamedTuple

from apportion.answers.calls import Call, json_call, name_pattern
from apportion.prompts.conversation import Message, ToolCall

NAME = "§"
Write = Callable[[Message], str]

_KEY = r"[\w.-]+"
# Some formats quote only strings.
_SAMPLES = ({"key1": "text1", "key2": "text2"}, {"key1": 1001, "key2": 1002})


class _Punctuation(NamedTuple):
    """Patterns of what stands around arguments of one type."""

    to_first_key: str
    to_value: str
    to_next_key: str
    to_end: str


def sample_call(write: Write, arguments: object) -> str:
    return write(Message("assistant", "", tool_calls=(ToolCall("", NAME, json.dumps(arguments)),)))


def templated_calls(text: str, start: int, tools: Collection[str], opening: str, write: Write) -> list[Call]:
    """`opening` is what the model writes before a tool's name."""
    names = [one.span(1) for one in name_pattern(tools, opening).finditer(text, start)]
    ends = [*(first for first, _ in names[1:]), len(text)]
    kinds = [kind for sample in _SAMPLES if (kind := _punctuation(write, sample))]
    calls = []
    for name, end in zip(names, ends, strict=False):
        if kinds:
            calls.append(Call(name=list(name), arguments=dict(_arguments(text[:end], name[1], kinds))))
        else:
            calls.append(json_call(text, name, text.find("{", name[1], end)))
    return calls


def _punctuation(write: Write, sample: dict[str, str] | dict[str, int]) -> _Punctuation | None:
    """None where the arguments are JSON."""
    written = sample_call(write, sample).rpartition(NAME)[2]
    parts = re.split("|".join(f"{key}|{value}" for key, value in sample.items()), written)
    if '"key1":' in written or len(parts) != 2 * len(sample) + 1:
        return None
    to_first_key, to_value, to_next_key, _, to_end = parts
    # The rest of the ending differs where another call follows.
    to_end = to_end[: len(commonprefix([to_end, to_next_key])) + 1]  # noqa: RUF071
    return _Punctuation(
        re.escape(to_first_key), re.escape(to_value), re.escape(to_next_key), re.escape(to_end) or r"\Z"
    )


def _arguments(text: str, origin: int, kinds: list[_Punctuation]) -> Iterator[tuple[str, list[int]]]:
    to_value = "|".join(f"({kind.to_value})" for kind in kinds)
    key = re.compile(f"({_KEY})(?:{to_value})")
    before = re.compile(f"{kinds[0].to_first_key}(?={key.pattern})").search(text, origin)
    while before and (found := key.match(text, before.end())):
        kind, start = kinds[0 if found[2] is not None else -1], found.end()
        endings = re.compile(rf"{kind.to_next_key}(?={key.pattern})|(?P<last>{kind.to_end}|\Z)")
        nests = kind != kinds[0]
        after = next(
            one
            for one in endings.finditer(text, start)
            if not (nests and one[0] and _inside_brackets(text[start : one.start()]))
        )
        if after.start() > start:
            yield found[1], [start, after.start()]
        before = after if after["last"] is None else None


def _inside_brackets(value: str) -> bool:
    return sum(map(value.count, "[{")) > sum(map(value.count, "]}"))
