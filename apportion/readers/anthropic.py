"""Anthropic's Messages API. Its messages have the keys of OpenAI's, and blocks of their own."""

from collections.abc import Iterator

from apportion.readers.documents import read_document
from apportion.readers.node import Node
from apportion.readers.openai_chat import read_call
from apportion.readers.pieces import (
    BlockReaders,
    Document,
    Piece,
    Result,
    Slot,
    Slots,
    Thought,
    not_logged,
    returned,
    unreadable,
)

_RESULTS = (
    "tool_result",
    "mcp_tool_result",
    "web_fetch_tool_result",
    "code_execution_tool_result",
    "bash_code_execution_tool_result",
    "text_editor_code_execution_tool_result",
    "tool_search_tool_result",
)


def slots(log: Node) -> Slots:
    yield Slot.SYSTEM, log.take("system")
    yield Slot.SCHEMA, (log.take("output_config").take("format") or log.take("output_format")).take("schema")


def _result(block: Node) -> Iterator[Piece]:
    failed = bool(block.get("is_error"))
    yield Result(returned(block, "content"), block.take("tool_use_id").label(), failed=failed)


def _web_search(block: Node) -> Iterator[Piece]:
    if any(page.has("encrypted_content") for page in block.take("content").items()):
        raise not_logged(block, "the text of these pages")
    yield from _result(block.holding(block.value))


def _document(block: Node) -> Iterator[Piece]:
    if coheres := block.take("document"):
        yield read_document(coheres)
        return
    source = block.take("source")
    if source.kind not in ("text", "content"):
        raise unreadable(block, f"{source.kind} document")
    context = filter(None, [block.take("context").label()])
    yield Document(source.take("data", "content"), {"title": block.take("title").label()}, tuple(context))


def _search_result(block: Node) -> Iterator[Piece]:
    yield Document(block.take("content"), {key: block.take(key).label() for key in ("title", "source")})


BLOCKS: BlockReaders = {
    **dict.fromkeys(("tool_use", "server_tool_use", "mcp_tool_use"), lambda block: [read_call(block)]),
    **dict.fromkeys(_RESULTS, _result),
    "web_search_tool_result": _web_search,
    "web_fetch_result": lambda block: _document(block.take("content")),
    "thinking": lambda block: [Thought(block.take("thinking").label() or "")],
    "redacted_thinking": lambda block: [Thought("")],
    "document": _document,
    "search_result": _search_result,
}
