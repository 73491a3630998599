"""Gemini's generateContent, in the camel case of its REST API and the snake case of its Python SDK."""

from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_camel

from apportion.prompts.conversation import Medium, Text
from apportion.readers.media import read_medium
from apportion.readers.node import Node
from apportion.readers.pieces import (
    Entry,
    Piece,
    Result,
    Slot,
    Slots,
    Thought,
    not_logged,
    returned,
    role_of,
    tool_call,
)

_CAMEL = {
    key: to_camel(key)
    for key in (
        *("system_instruction", "generation_config", "response_schema", "response_json_schema"),
        *("model_version", "grounding_metadata", "grounding_chunks", "automatic_function_calling_history"),
        *("function_call", "function_response", "executable_code", "code_execution_result"),
        *("inline_data", "file_data", "thought_signature", "function_declarations", "parameters_json_schema"),
    )
}


def _take(node: Node, key: str) -> Node:
    return node.take(key, _CAMEL[key])


def slots(log: Node) -> Slots:
    if contents := log.take("contents"):
        yield Slot.MESSAGES, _as_contents(contents.decoded(lambda inner: any(map(entry, inner.objects()))))
        yield Slot.REQUEST, log.take("config")
    yield Slot.REQUEST, _take(log, "generation_config")
    yield Slot.SYSTEM, _take(log, "system_instruction")
    yield Slot.SCHEMA, _take(log, "response_json_schema") or _json_schema(_take(log, "response_schema"))
    yield Slot.MODEL, _take(log, "model_version")
    if candidates := log.take("candidates"):
        answers = [_answer(candidate) for candidate in candidates.items()]
        # The SDK ran these calls by itself, between the request and the answer.
        if history := _take(log, "automatic_function_calling_history").items():
            answers = [answer.holding([*history, answer]) for answer in answers[:1]]
        yield Slot.ANSWER, candidates.holding(answers)


def _as_contents(contents: Node) -> Node:
    """The SDK also takes the parts of one user message."""
    return (
        contents
        if any(one.has("parts") for one in contents.items())
        else contents.holding({"role": "user", "parts": contents.value})
    )


def _answer(candidate: Node) -> Node:
    if not (sources := _take(_take(candidate, "grounding_metadata"), "grounding_chunks")).blank:
        raise not_logged(sources, "the text of these sources")
    content = candidate.take("content")
    return content.holding({"role": "model", "parts": content.get("parts") or []})


def entry(content: Node) -> Entry | None:
    """OpenTelemetry's messages have this shape too, with parts that state their `type`."""
    if not content.has("parts") or content.get("content"):
        return None
    role = role_of(named) if not (named := content.take("role")).blank else "user"
    parts = content.take("parts").decoded(lambda inner: isinstance(inner.value, list))
    if role == "tool" and any(one.has("function_response", "functionResponse") for one in parts.items()):
        role = "user"
    content.skip("finish_reason")
    runs_on = role == "assistant" and not any(part.kind for part in parts.items())
    return Entry(role, content, [parts], content.take("name").label(), runs_on=runs_on)


def part(block: Node) -> Iterator[Piece]:
    """A block without a `type`."""
    signature = _take(block, "thought_signature").label()
    if block.has("inline_data", "inlineData", "file_data", "fileData"):
        yield _medium(block)
    elif call := _take(block, "function_call"):
        yield tool_call(call.take("id"), call.take("name"), call.take("args"), signature)
    elif reply := _take(block, "function_response"):
        attached = tuple(map(_medium, reply.take("parts").items()))
        response = _unwrapped(returned(reply, "response"))
        yield Result(response, reply.take("id").label(), reply.take("name").label(), attached=attached)
    elif code := _take(block, "executable_code"):
        yield tool_call(code.take("id"), code.holding("code_execution"), code, signature)
    elif outcome := _take(block, "code_execution_result"):
        yield Result(outcome.take("output"), failed=outcome.get("outcome") not in (None, "OUTCOME_OK"))
    elif text := block.take("text"):
        if text.text():
            yield Thought(text.value) if block.get("thought") else Text(text.value)
    elif block.unread().keys() - {"thought"} or not isinstance(block.value, dict):
        raise block.error("this part has no `text`, and is of no known `type`; make it a text part")


def _medium(block: Node) -> Medium:
    return read_medium(block.holding((_take(block, "inline_data") or _take(block, "file_data")).value))


def _unwrapped(response: Node) -> Node:
    """The API takes only objects, so a plain result travels under one of these keys."""
    alone = isinstance(response.value, dict) and len(response.value) == 1
    return (alone and response.take("output", "result", "content")) or response


def declarations(tool: Node) -> list[Node]:
    """A tool's functions, if it is Gemini's. A built-in one, such as `{"googleSearch": {}}`, is one too."""
    if tool.has("type", "name", "function", "description", "parameters"):
        return []
    functions = []
    for one in _take(tool, "function_declarations").items():
        schema = _take(one, "parameters_json_schema") or _json_schema(one.take("parameters"))
        rest = {key: _json_schema(field).value for key, field in one.unread().items()}
        functions.append(one.holding(rest | {"parameters": schema.value}))
    built_in = (key for key in tool.value if isinstance(tool.get(key), dict))
    return [*functions, *(tool.holding({"name": key}) for key in built_in)]


def _json_schema(schema: Node) -> Node:
    """Gemini's own schemas name types in capitals, and the SDK writes null for every unused keyword."""

    def convert(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: convert(one, name) for name, one in value.items() if one is not None}
        if isinstance(value, list):
            return [convert(one) for one in value]
        return value.lower() if key == "type" and isinstance(value, str) else value

    return schema.holding(convert(schema.value))
