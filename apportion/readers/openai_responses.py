"""OpenAI's Responses API."""

from collections.abc import Iterator

from apportion.readers.node import Node
from apportion.readers.openai_chat import BLOCKS as CHAT_BLOCKS
from apportion.readers.openai_chat import read_call
from apportion.readers.pieces import (
    BlockReaders,
    Definitions,
    Entry,
    Piece,
    Result,
    Slot,
    Slots,
    Thought,
    not_logged,
    returned,
    tool_call,
)

# Calls of built-in tools: the key of the arguments, and of the result where the provider ran the tool.
_BUILT_IN = {
    "file_search_call": ("queries", "results"),
    "web_search_call": ("action", "results"),
    "code_interpreter_call": ("code", "outputs"),
    "shell_call": ("action", None),
    "local_shell_call": ("action", None),
    "apply_patch_call": ("operation", None),
    "computer_call": ("action", None),
}
_OUTPUTS = (
    "function_call",
    "custom_tool_call",
    *(call for call, (_, result) in _BUILT_IN.items() if not result),
)
_STORED_KEYS = {
    "previous_response_id": "earlier turns",
    "conversation": "earlier turns",
    "prompt": "a stored prompt",
}
_STORED = {"item_reference": "a stored item", "compaction": "an encrypted summary of earlier turns"}


def slots(log: Node) -> Slots:
    if log.has("input", "previous_response_id") or log.get("object") == "response":
        for key, what in _STORED_KEYS.items():
            if not (stored := log.take(key)).blank:
                raise not_logged(stored, what)
    yield Slot.SYSTEM, log.take("instructions")
    yield Slot.MESSAGES, log.take("input")
    if isinstance(log.get("text"), dict):
        yield Slot.SCHEMA, log.take("text").take("format").take("schema")
    # `output_text` repeats the text of `output`.
    yield Slot.ANSWER, log.take("output", "output_text")
    log.skip("output_text")


def entry(item: Node) -> Entry | None:
    """An item that is no message."""
    if item.kind not in _ITEMS:
        return None
    from_tool = item.kind.endswith("_output")
    return Entry("tool" if from_tool else "assistant", item.holding({}), [item], fragment=not from_tool)


def _reasoning(item: Node) -> Iterator[Piece]:
    """OpenTelemetry and LangChain have blocks of this type too, which hold a string."""
    forms = (item.take(key).items() for key in ("content", "reasoning", "text", "summary"))
    texts = [(one.take("text") or one).text() for one in next(filter(None, forms), [])]
    yield Thought("\n\n".join(texts))


def _output(item: Node) -> Iterator[Piece]:
    yield Result(returned(item, "output"), item.take("call_id", "id").label())


def _built_in_call(item: Node) -> Iterator[Piece]:
    arguments, results = _BUILT_IN[item.kind]
    name = item.holding(item.kind.removesuffix("_call"))
    call = tool_call(item.take("call_id", "id"), name, item.holding({arguments: item.get(arguments)}))
    yield call
    if results:
        if not item.has(results):
            raise item.error(f"the model read this call's `{results}`; log them, by asking with `include`")
        yield Result(item.take(results), call.id)


def _mcp_call(item: Node) -> Iterator[Piece]:
    yield (call := read_call(item))
    yield Result(item.take("output", "error"), call.id, failed=not item.has("output"))


def _stored(item: Node) -> Iterator[Piece]:
    raise not_logged(item, _STORED[item.kind])


_ITEMS: BlockReaders = {
    "reasoning": _reasoning,
    "mcp_call": _mcp_call,
    **dict.fromkeys(("function_call", "custom_tool_call"), lambda item: [read_call(item)]),
    **dict.fromkeys(("mcp_list_tools", "additional_tools"), lambda item: [Definitions(item.take("tools"))]),
    **dict.fromkeys((f"{call}_output" for call in _OUTPUTS), _output),
    **dict.fromkeys(_BUILT_IN, _built_in_call),
    **dict.fromkeys(_STORED, _stored),
}
BLOCKS: BlockReaders = _ITEMS | dict.fromkeys(("input_text", "output_text"), CHAT_BLOCKS["text"])
