"""Rewrites a request that a server rejects into the nearest one that it takes.

Servers differ in what they take, and gateways hide which one answers. So a request goes out as the
conversation has it, and is amended only where this server has objected.
"""

import re
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

from apportion.backends.http import Json
from apportion.backends.replies import refusal_in
from apportion.backends.server_errors import ServerError

T = TypeVar("T")

PLACEHOLDER = "_"
TEMPLATE_KWARGS = "chat_template_kwargs"
NO_PENALTIES = {"repetition_penalty": 1, "repeat_penalty": 1}
"""vLLM takes a penalty from the model's config, and llama-cpp-python has one by default."""
# Gemini documents this value for a call that it did not sign itself.
_NO_SIGNATURE = "skip_thought_signature_validator"
# Naming the tools that were called would bring back part of their absent definitions.
_NO_TOOL = {
    "type": "function",
    "function": {"name": "none", "parameters": {"type": "object", "properties": {}}},
}
_REMEMBERED = 64


class Amendment(NamedTuple):
    counted_as: str
    """The key in the job's usage."""
    complaint: str
    """A pattern in the server's words."""
    grounds: Callable[[Json], set[str]]
    """What in a request the server may be objecting to. Empty if the amendment does not apply."""
    rewrite: Callable[[Json], Json]


class Amender:
    """Remembers one server's objections, so that each costs a rejected call only once."""

    def __init__(self) -> None:
        self._objections: deque[tuple[Amendment, set[str]]] = deque(maxlen=_REMEMBERED)

    async def send(
        self, post: Callable[[Json], Awaitable[T]], body: Json, amendments: Sequence[Amendment]
    ) -> tuple[T, list[Amendment]]:
        """The reply, and the amendments that it took."""
        grounds = {one: found for one in amendments if (found := one.grounds(body))}
        known = {one for one, objected in self._objections if objected <= grounds.get(one, set())}
        new: list[Amendment] = []
        while True:
            applied = [one for one in grounds if one in known or one in new]
            amended = body
            for one in applied:
                amended = one.rewrite(amended)
            try:
                reply = await post(amended)
            except ServerError as error:
                untried = (one for one in grounds if one not in applied)
                fitting = [one for one in untried if re.search(one.complaint, str(error), re.IGNORECASE)]
                if not error.rejected or refusal_in(error) or not fitting:
                    raise
                new.append(fitting[0])
            else:
                self._objections.extend((one, grounds[one]) for one in new)
                return reply, applied


def signed(call: Json, signature: str | None) -> Json:
    return call | {"extra_content": {"google": {"thought_signature": signature}}} if signature else call


def _calls(body: Json) -> list[Json]:
    return [call for message in body["messages"] for call in message.get("tool_calls", ())]


def _each_call(body: Json, change: Callable[[Json], Json]) -> Json:
    messages = [
        message | {"tool_calls": list(map(change, message["tool_calls"]))}
        if "tool_calls" in message
        else message
        for message in body["messages"]
    ]
    return body | {"messages": messages}


def _without(body: Json, *keys: str) -> Json:
    return {key: value for key, value in body.items() if key not in keys}


def _is_blank(message: Json) -> bool:
    return isinstance(message["content"], str) and not message["content"].strip()


def _fill_blanks(body: Json) -> Json:
    messages = [
        message | {"content": None if "tool_calls" in message else PLACEHOLDER}
        if _is_blank(message)
        else message
        for message in body["messages"]
    ]
    return body | {"messages": messages}


def _tool_ids(body: Json) -> set[str]:
    results = {message.get("tool_call_id", "") for message in body["messages"] if message["role"] == "tool"}
    return results | {call["id"] for call in _calls(body)}


def _pair_tools(body: Json) -> Json:
    """Every call gets an id of its own and one result right after it. Any other result is the user's text."""
    # Nine letters or digits: Mistral takes no other id.
    ids = (f"call{number:05}" for number in count())
    messages: list[Json] = []
    unanswered: list[tuple[str, Json]] = []
    for message in body["messages"]:
        if message["role"] != "tool":
            logged = message.get("tool_calls", ())
            calls = [call | {"id": next(ids)} for call in logged]
            results = [{"role": "tool", "content": PLACEHOLDER, "tool_call_id": call["id"]} for call in calls]
            messages += [message | {"tool_calls": calls} if calls else message, *results]
            unanswered = [(call["id"], result) for call, result in zip(logged, results, strict=True)]
        elif pair := next((pair for pair in unanswered if pair[0] == message.get("tool_call_id")), None):
            unanswered.remove(pair)
            pair[1].update(_without(message, "tool_call_id"))
        else:
            messages.append({"role": "user", "content": f"Tool result: {message['content']}"})
    return body | {"messages": messages}


REASONING = Amendment(
    "calls_without_temperature",
    r"max_tokens|temperature",
    lambda body: {"temperature"},
    lambda body: _without(body, "max_tokens", "temperature") | {"max_completion_tokens": body["max_tokens"]},
)
PENALTIES = Amendment(
    "calls_without_penalty_settings",
    r"penalty|extra|unknown|unrecognized",
    lambda body: {"penalties"},
    lambda body: _without(body, *NO_PENALTIES),
)
# The first that fits a complaint is tried first. Servers have no common words for a blank message.
CHAT = (
    Amendment(
        "calls_without_template_kwargs",
        rf"(?=.*{TEMPLATE_KWARGS})(?=.*(extra|unknown|unrecognized|unsupported))",
        lambda body: {TEMPLATE_KWARGS} & body.keys(),
        lambda body: _without(body, TEMPLATE_KWARGS),
    ),
    Amendment(
        "calls_without_signatures",
        r"extra_content",
        lambda body: {"signed" for call in _calls(body) if "extra_content" in call},
        lambda body: _each_call(body, lambda call: _without(call, "extra_content")),
    ),
    Amendment(
        "calls_with_dummy_signatures",
        r"thought.?signature",
        lambda body: {str(call.get("extra_content")) for call in _calls(body)},
        lambda body: _each_call(body, lambda call: signed(call, _NO_SIGNATURE)),
    ),
    Amendment(
        "calls_with_dummy_tool",
        r"toolConfig|must define .?tools|without .?tools\b",
        lambda body: {"calls"} if _calls(body) and "tools" not in body else set(),
        lambda body: body | {"tools": [_NO_TOOL]},
    ),
    Amendment("calls_with_tools_paired", r"tool|function", _tool_ids, _pair_tools),
    Amendment(
        "calls_with_placeholder",
        "",
        lambda body: {message["role"] for message in body["messages"] if _is_blank(message)},
        _fill_blanks,
    ),
)
