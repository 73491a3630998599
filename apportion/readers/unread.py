"""Keys that no format reads. One that reached the model, or holds its answer, is refused."""

from pydantic.alias_generators import to_snake

from apportion.readers.node import Node

_STORED = "the provider added text that the log does not hold; write that text out, and remove this key"
_AS_DOCUMENTS = "name it `documents`, or remove it if the model did not see it"
_AS_MESSAGES = "move it into `messages`, or remove it if the model did not see it"
_AS_ANSWER = "name the answer to explain `output`, or remove it to generate one"
_BY_KEY = {
    "audio": "audio cannot be explained, so replace it with its transcript",
    **dict.fromkeys(("audios", "image", "images", "videos"), "only text can be explained, so describe it"),
    **dict.fromkeys(("files", "attachments"), "files cannot be explained, so give their text as `documents`"),
    **dict.fromkeys(("cachedContent", "cached_content", "data_sources"), _STORED),
    **dict.fromkeys(("functions", "tools"), "move it beside `messages`"),
    "suffix": "only a continuation can be explained, not an insertion",
    "echo": "remove the prompt from the completion, and then this key",
}
# People name their own keys freely, as in `retrieved_docs` or `botReply`. These count if they hold text.
_BY_LAST_WORD = {
    **dict.fromkeys(("context", "contexts", "document", "documents", "docs"), _AS_DOCUMENTS),
    **dict.fromkeys(("chunks", "passages", "results"), _AS_DOCUMENTS),
    **dict.fromkeys(("system", "prompt", "instruction", "instructions", "history"), _AS_MESSAGES),
}
_ANSWER_WORDS = {"answer", "response", "reply", "completion", "output", "result", "chosen", "generated"}


def ignorable_keys(holder: Node) -> list[str]:
    unread = holder.unread()
    for key, field in unread.items():
        remedy = _BY_KEY.get(key) if field.value is not False else None
        if remedy := remedy or (_BY_LAST_WORD.get(_last_word(key)) if _holds_prose(field) else None):
            raise holder.error(f"`{key[:40]}` belongs to the conversation and would be lost; {remedy}")
        if any(_is_message_or_response(one) for one in field.items()):
            raise field.error(f"this holds a message, which would be lost; {_AS_MESSAGES}, or {_AS_ANSWER}")
    return list(unread)


def refuse_a_stray_answer(holder: Node) -> None:
    """For a log in which no answer was found. Beside one, such a key holds a reference or a verdict."""
    for key, field in holder.unread().items():
        if _last_word(key) in _ANSWER_WORDS and isinstance(field.value, str | list | dict):
            raise field.error(f"this seems to be the logged answer; {_AS_ANSWER}")


def _last_word(key: str) -> str:
    return to_snake(key[-40:]).removesuffix("_text").removesuffix("_message").rpartition("_")[2]


def _holds_prose(field: Node) -> bool:
    """A span's `context` holds its ids, Ollama's holds tokens, and many keys hold a name."""
    if isinstance(field.value, str):
        return " " in field.value or not field.value.isascii()
    return isinstance(field.value, list) and any(isinstance(one, str | list | dict) for one in field.value)


def _is_message_or_response(node: Node) -> bool:
    is_message = node.has("role") and node.has("content", "parts", "tool_calls")
    return is_message or node.has("choices", "candidates", "messages")
