"""A message's content, as pieces."""

from collections.abc import Iterable, Iterator

from apportion.prompts.conversation import Part, Text
from apportion.readers import anthropic, gemini, langchain, openai_chat, openai_responses, opentelemetry
from apportion.readers.documents import tagged
from apportion.readers.media import MIME_KEYS, TYPES, read_medium
from apportion.readers.node import Node
from apportion.readers.pieces import BlockReaders, Content, Document, Piece

BLOCKS: BlockReaders = {
    kind: reader
    for module in (openai_chat, openai_responses, anthropic, opentelemetry, langchain)
    for kind, reader in module.BLOCKS.items()
}
_PAYLOAD_KEYS = {*TYPES, "source", "data", "content", "url", "file_id", "file_url"}
_BESIDE_ANY_BLOCK = {"type", "id", "index", "extras", "annotations", "cache_control", "_meta", "meta"}
_MEDIA_BLOCK_KEYS = {*_BESIDE_ANY_BLOCK, *_PAYLOAD_KEYS, *MIME_KEYS, "detail", "filename"}
_TEXT_BLOCK_KEYS = {*_BESIDE_ANY_BLOCK, "text", "content", "citations"}


def read_content(content: Node, from_tool: bool = False) -> Iterator[Content]:
    """A string, a block or a list of them. A tool may also return any other JSON, which is then its text."""
    if content.value == "":
        return
    if from_tool and content and not _are_blocks(content):
        content = content.holding(content.as_text())
    for block in content.items():
        for piece in _read_block(block):
            yield Text(document_text(piece)) if isinstance(piece, Document) else piece


def document_text(document: Document) -> str:
    return tagged(document, text_of(document.content))


def text_of(content: Node) -> str:
    return "\n".join(part.text for part in parts_of(content, (Text,)))


def parts_of(content: Node, kinds: tuple[type[Part], ...], from_tool: bool = False) -> Iterator[Part]:
    for piece in read_content(content, from_tool):
        if not isinstance(piece, kinds):
            raise content.error("only text and documents can stand here; move the rest into a message")
        yield piece


def holds_media(content: Node) -> bool:
    return any(map(_is_media, content.objects()))


def _are_blocks(content: Node) -> bool:
    count = len(content.value) if isinstance(content.value, list) else 1
    if holds_media(content):
        return True
    return 0 < count == sum(item.kind in BLOCKS and not _is_a_record(item) for item in content.objects())


def _is_media(item: Node) -> bool:
    """A part holds its media or only points to it. A tool's record of a file has other fields."""
    if item.kind not in TYPES:
        return False
    keys = item.holding(item.value).unread().keys()
    return (
        item.has("base64", "file_data", "source_type", "modality")
        or (item.has("data") and item.has(*MIME_KEYS))
        or _has_source(item)
        or (keys <= _MEDIA_BLOCK_KEYS and not keys.isdisjoint(_PAYLOAD_KEYS))
    )


def _has_source(item: Node) -> bool:
    return bool(item.holding(item.get("source")).kind)


def _is_a_record(item: Node) -> bool:
    """A tool's own data may have a block's type too. As a block, it would be refused or lose fields."""
    if item.kind == "document":
        return not (_has_source(item) or item.has("document"))
    return item.kind == "text" and not _TEXT_BLOCK_KEYS.issuperset(item.holding(item.value).unread())


def _read_block(block: Node) -> Iterable[Piece]:
    if isinstance(block.value, str):
        return [Text(block.value)]
    if not isinstance(block.value, dict):
        raise block.error("use a string, null or a list of text parts")
    if not block.kind:
        return gemini.part(block)
    if block.kind in TYPES:
        return [read_medium(block)]
    if block.kind not in BLOCKS:
        raise block.error(
            f"this part is of the unknown type {block.kind[:32]!r}; "
            "write it as OpenAI's chat does: a text part, an entry of `tool_calls` or a `tool` message"
        )
    return BLOCKS[block.kind](block)
