"""Tool definitions of any format, in OpenAI's."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from apportion.readers import gemini
from apportion.readers.node import Node

# These tell the provider how to handle a tool, and are no part of its definition.
_HANDLING = ("type", "cache_control", "defer_loading", "eager_input_streaming", "allowed_callers")


def read_tools(lists: Iterable[Node]) -> str | None:
    """A definition that stands twice, as in a request and in its response, counts once."""
    definitions: dict[tuple[str, str], dict[str, Any]] = {}
    for tools in lists:
        for definition in _definitions(tools.decoded()):
            function = definition["function"]
            definitions.setdefault((function["name"], str(function.get("description"))), definition)
    return json.dumps(list(definitions.values()), ensure_ascii=False) if definitions else None


def _definitions(tools: Node) -> Iterator[dict[str, Any]]:
    for tool in (one.decoded() for one in tools.items()):
        if not isinstance(tool.value, dict):
            raise tool.error("a tool's definition is a JSON object with a `name`; write it so")
        if tool.kind == "namespace":
            yield from _definitions(tool.take("tools"))
            continue
        for function in gemini.declarations(tool) or [tool]:
            yield {"type": "function", "function": _function(function)}


def _function(tool: Node) -> dict[str, Any]:
    function = tool.take("function", "custom") or tool
    name = function.take("name").label() or function.kind
    if name in ("", "function"):
        raise function.error("this tool has no `name`; add it")
    fields = {
        "name": name,
        "description": function.take("description").value,
        "parameters": function.take("parameters", "input_schema", "inputSchema").decoded().value,
    }
    function.skip(*_HANDLING)
    # A built-in tool's other keys set it up, and may hold a secret.
    if function.kind in ("", "function", "custom"):
        fields |= {key: field.value for key, field in function.unread().items() if field.value is not False}
    return {key: value for key, value in fields.items() if value is not None}
