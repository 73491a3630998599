"""A message as the dictionary that a chat template reads. Templates differ in the form that they take."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from apportion.answers.visible import around_tags, reasoning_end
from apportion.prompts.conversation import Message

Escape = Callable[[str], str]
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_SHORT_ID = 9


class Form(NamedTuple):
    text_arguments: bool = False
    """A call's arguments stay JSON text."""
    null_content: bool = False
    """Beside a call, no text is null."""
    short_ids: bool = False
    """A call's id has nine characters."""
    reasoning_apart: bool = False
    """Reasoning has a key of its own, where others read its tags in the content."""
    apart_beside_both: bool = False
    """Also in a message with both text and calls."""


CALL_FORMS = [Form(*choices) for choices in product((False, True), repeat=3)]


def in_form(message: Message, form: Form | None, escape: Escape) -> dict[str, Any]:
    """With no form, as 0.2.0 passed every message."""
    read_arguments = str if form and form.text_arguments else parse_arguments
    if form and form.short_ids:
        calls = tuple(call._replace(id=_short(call.id)) for call in message.tool_calls)
        result_of = message.tool_call_id and _short(message.tool_call_id)
        message = message._replace(tool_calls=calls, tool_call_id=result_of)
    fields = message.as_openai(read_arguments)
    fields |= {key: map_strings(value, escape) for key, value in fields.items() if key != "role"}
    if not form or message.role != "assistant":
        return fields
    content = message.content
    if not ((end := reasoning_end(content)) or message.tool_calls):
        return fields
    text = content[end:].lstrip()
    if form.null_content and message.tool_calls and not text:
        fields["content"] = None
    elif end and form.reasoning_apart and (form.apart_beside_both or not (text and message.tool_calls)):
        fields |= dict.fromkeys(REASONING_KEYS, escape(around_tags(content[:end])[1].strip()))
        fields["content"] = escape(text)
    elif end:
        fields["content"] = with_tags(content[:end], escape) + escape(content[end:])
    return fields


def with_tags(reasoning: str, escape: Escape) -> str:
    """The tags around reasoning are the model's markup. What stands between them is text."""
    opening, inside, closing = around_tags(reasoning)
    return opening + escape(inside) + closing


def parse_arguments(arguments: str) -> dict[str, Any] | str:
    """Most templates expect an object. Anything else stays the text that was logged."""
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(arguments), dict):
            if "\\ud" in arguments.lower():
                # No tokenizer takes half a surrogate pair, which is left where a logger cut an emoji.
                json.dumps(parsed, ensure_ascii=False).encode()
            return parsed
    return arguments


def map_strings(value: Any, change: Escape) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {change(key): map_strings(item, change) for key, item in value.items()}
    return value


def _short(call_id: str) -> str:
    fits = len(call_id) == _SHORT_ID and call_id.isalnum()
    return call_id if fits else hashlib.sha256(call_id.encode()).hexdigest()[:_SHORT_ID]
