"""Keys that no format reads. One that reached the model, or holds its answer, is refused."""

import re
from collections.abc import Sequence

from apportion.readers.node import Node
from apportion.schema.config import Backend, Explanation, Generation, Section

_STORED = "the provider added text that the log does not hold; write that text out, and remove this key"
_AS_DOCUMENTS = "name it `documents`, or remove it if the model did not see it"
_AS_MESSAGES = "move it into `messages`, or remove it if the model did not see it"
_AS_ANSWER = "name the answer to explain `output`"
_BY_KEY = {
    "audio": "give it as an `input_audio` part of a message, or as its transcript if the model spoke it",
    **dict.fromkeys(("audios", "images"), "give them as parts of a message, with their data inline"),
    "videos": "video cannot be explained, so give frames of it as images",
    **dict.fromkeys(("files", "attachments"), "files cannot be explained, so give their text as `documents`"),
    **dict.fromkeys(("cachedContent", "cached_content", "data_sources"), _STORED),
    **dict.fromkeys(("functions", "tools"), "move it beside `messages`"),
    "search_results": _AS_DOCUMENTS,
    "suffix": "only a continuation can be explained, not an insertion",
    "echo": "remove the prompt from the completion, and then this key",
}
# People name their own keys freely, as in `retrieved_docs` or `botReply`.
_BY_LAST_WORD = {
    **dict.fromkeys(("context", "contexts", "document", "documents"), _AS_DOCUMENTS),
    **dict.fromkeys(("docs", "chunks", "passages", "snippets", "sources"), _AS_DOCUMENTS),
    **dict.fromkeys(("retrieved", "knowledge", "memories"), _AS_DOCUMENTS),
    **dict.fromkeys(("system", "prompt", "instruction", "instructions", "history"), _AS_MESSAGES),
    **dict.fromkeys(("question", "query", "input"), _AS_MESSAGES),
}
_ANSWER_WORDS = {"answer", "response", "reply", "completion", "output", "result", "chosen", "generated"}
# These may also hold a name or a setting. No word is left of the keys `text` and `message`.
_ANSWER_WORDS_IF_PROSE = {"assistant", "bot", "generation", "prediction", ""}
_SECTIONS: dict[str, type[Section]] = {
    "backend": Backend,
    "generation": Generation,
    "explanation": Explanation,
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_MARKS = (".", "?", "!", ":")
# Each costs a pass over the prompt.
MOST_COPIES = 200


def refuse_lost_text(holders: Sequence[Node], prompt: str = "") -> None:
    """Logs often keep a copy of the question or of the documents. What `prompt` holds is not lost."""
    copies = 0
    for holder in holders:
        for key, field in holder.unread().items():
            remedy = _BY_KEY.get(key) if field.value is not False else None
            if _last_word(key) in _BY_LAST_WORD and (texts := _prose(field)):
                copies += len(texts)
                if copies <= MOST_COPIES and all(text.strip() in prompt for text in texts):
                    continue
                remedy = _BY_LAST_WORD[_last_word(key)]
            if remedy:
                raise holder.error(f"`{key[:40]}` belongs to the conversation and would be lost; {remedy}")
            if any(map(_is_part_of_a_log, field.objects())):
                remedy = f"move it into `messages` or `tools`, {_AS_ANSWER}, or remove it"
                raise field.error(f"this holds messages or tools, which would be lost; {remedy}")


def refuse_a_stray_answer(holders: Sequence[Node]) -> None:
    """For a log in which no answer was found. Beside one, such a key holds a reference or a verdict."""
    for key, field in (pair for holder in holders for pair in holder.unread().items()):
        named = _last_word(key) in _ANSWER_WORDS and isinstance(field.value, str | list | dict)
        if named or (_last_word(key) in _ANSWER_WORDS_IF_PROSE and _prose(field)):
            raise field.error(f"this seems to be the logged answer; {_AS_ANSWER}, or remove it")


def refuse_stray_settings(log: Node) -> None:
    """A job would run without them."""
    for key, field in log.unread().items():
        if isinstance(field.value, dict) and (_is_section(key, field) or _holds_sections(field)):
            place = f"config.{key}" if key in _SECTIONS else "config"
            raise field.error(f"these settings would be ignored; give them as the request's `{place}`")


def _is_section(key: str, field: Node) -> bool:
    return key in _SECTIONS and bool(field.value.keys() & _SECTIONS[key].model_fields.keys())


def _holds_sections(field: Node) -> bool:
    return any(isinstance(one.value, dict) and _is_section(key, one) for key, one in field.unread().items())


def _last_word(key: str) -> str:
    words = [word.lower() for word in _WORD.findall(key[-40:])]
    return next((word for word in reversed(words) if word not in ("text", "message")), "")


def _prose(field: Node) -> list[str]:
    """Each item's longest string. A span's `context` holds ids, Ollama's tokens, and many keys a name."""
    items = field.value if isinstance(field.value, list) else [field.value]
    longest = (max(_strings(item), key=len, default="") for item in items)
    return [text for text in longest if " " in text or text.endswith(_MARKS) or not text.isascii()]


def _strings(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [
            text for one in (value.values() if isinstance(value, dict) else value) for text in _strings(one)
        ]
    return [value] if isinstance(value, str) else []


def _is_part_of_a_log(node: Node) -> bool:
    lists = (node.get(key) for key in ("choices", "candidates", "messages", "tools"))
    return (node.has("role") and node.has("content", "parts", "tool_calls")) or any(
        isinstance(items, list) and items and isinstance(items[0], dict) for items in lists
    )
