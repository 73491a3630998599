"""OpenTelemetry's GenAI conventions: a span's attributes, a span, or an OTLP export of spans or events."""

from collections.abc import Iterator
from typing import Any

from apportion.readers.node import Node
from apportion.readers.openai_chat import read_call
from apportion.readers.pieces import BlockReaders, Piece, Result, Slot, Slots, returned, tool_call

PREFIX = "gen_ai."
_ATTRIBUTES = {
    "gen_ai.system_instructions": Slot.SYSTEM,
    "gen_ai.tool.definitions": Slot.TOOLS,
    "gen_ai.input.messages": Slot.MESSAGES,
    "gen_ai.output.messages": Slot.ANSWER,
}
# Before the conventions had messages, instrumentations wrote `gen_ai.prompt.0.role` and the like.
_NUMBERED = {
    "gen_ai.prompt": Slot.MESSAGES,
    "gen_ai.completion": Slot.ANSWER,
    "llm.request.functions": Slot.TOOLS,
}
_OTLP_LEVELS = ("resourceSpans", "scopeSpans", "spans", "resourceLogs", "scopeLogs", "logRecords")


def slots(log: Node) -> Slots:
    if log.has(*_OTLP_LEVELS):
        calls = [span for span in _spans(log) if _holds_a_prompt(_attributes(span))]
        calls.sort(key=lambda span: span.take("startTimeUnixNano", "timeUnixNano").as_text().zfill(20))
        yield Slot.CALLS, log.holding(calls)
        return
    attributes = _attributes(log)
    if not any(key.startswith(PREFIX) for key in attributes.value):
        return
    log.skip("attributes", "events", *attributes.value)
    if any(event.get("name") == "gen_ai.choice" for event in log.holding(log.get("events")).items()):
        raise log.error("the answer is in a deprecated `gen_ai.choice` event; use `gen_ai.output.messages`")
    found = {slot: attributes.take(key) for key, slot in _ATTRIBUTES.items()}
    for key, slot in _NUMBERED.items():
        found[slot] = found[slot] or attributes.take(key) or _numbered(attributes, key)
    yield from found.items()
    yield Slot.MODEL, attributes.take("gen_ai.request.model", "gen_ai.response.model")


def _spans(node: Node) -> Iterator[Node]:
    level = node.take(*_OTLP_LEVELS)
    if not level:
        yield node
    for inner in level.items():
        yield from _spans(inner)


def _holds_a_prompt(attributes: Node) -> bool:
    return attributes.has("gen_ai.input.messages", "gen_ai.prompt", "gen_ai.prompt.0.role")


def _attributes(span: Node) -> Node:
    """Those of the span and of its events, or the keys of a log that is only attributes."""
    merged = {key: value for key, value in span.value.items() if "." in key} if span.unread() else {}
    for holder in (*span.holding(span.get("events")).items(), span):
        attributes = holder.holding(holder.get("attributes")).decoded().value
        merged |= attributes if isinstance(attributes, dict) else _pairs(span.holding(attributes))
    return Node(merged, (*span.path, "attributes") if span.has("attributes") else span.path)


def _pairs(pairs: Node) -> dict[str, Any]:
    return {str(pair.get("key")): _any_value(pair.take("value")) for pair in pairs.items()}


def _any_value(value: Node) -> Any:
    """OTLP's JSON wraps each value in an object that names its type, and writes integers as strings."""
    if array := value.take("arrayValue"):
        return [_any_value(item) for item in array.take("values").items()]
    if mapping := value.take("kvlistValue"):
        return _pairs(mapping.take("values"))
    if (digits := value.take("intValue").as_text()).removeprefix("-").isdecimal() and len(digits) <= 20:
        return int(digits)
    return value.take("stringValue", "boolValue", "doubleValue", "bytesValue").value


def _numbered(attributes: Node, prefix: str) -> Node:
    return Node(_gathered(attributes.value, prefix) or None, (*attributes.path, prefix))


def _gathered(flat: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """The objects whose fields are `prefix.0.field`, `prefix.1.field` and so on."""
    objects: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        number, _, field = key.removeprefix(f"{prefix}.").partition(".")
        if key.startswith(prefix) and number.isdecimal():
            objects.setdefault(number.zfill(8), {})[field] = value
    if prefix != "tool_calls":
        for number, fields in objects.items():
            plain = {key: value for key, value in fields.items() if not key.startswith("tool_calls.")}
            objects[number] = plain | {"tool_calls": _gathered(fields, "tool_calls")}
    return [objects[number] for number in sorted(objects)]


def _response(block: Node) -> Iterator[Piece]:
    content = returned(block, "response", "result", "server_tool_call_response")
    yield Result(content, block.take("id").label(), block.take("name").label())


def _server_call(block: Node) -> Iterator[Piece]:
    yield tool_call(block.take("id"), block.take("name"), block.take("server_tool_call", "args"))


BLOCKS: BlockReaders = {
    "tool_call": lambda block: [read_call(block)],
    "server_tool_call": _server_call,
    **dict.fromkeys(("tool_call_response", "server_tool_call_response"), _response),
}
