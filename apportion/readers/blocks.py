"""A message's content, as pieces."""

from collections.abc import Iterator

from apportion.prompts.conversation import Text
from apportion.readers import anthropic, gemini, langchain, openai_chat, openai_responses, opentelemetry
from apportion.readers.documents import tagged
from apportion.readers.node import Node
from apportion.readers.pieces import BlockReaders, Content, Document, Piece, not_text

BLOCKS: BlockReaders = {
    kind: reader
    for module in (openai_chat, openai_responses, anthropic, opentelemetry, langchain)
    for kind, reader in module.BLOCKS.items()
}
_MEDIA = {
    *("image", "image_url", "input_image", "computer_screenshot", "audio", "input_audio", "video"),
    *("video_url", "file", "input_file", "blob", "uri"),
}


def read_content(content: Node, from_tool: bool = False) -> Iterator[Content]:
    """A string, a block or a list of them. A tool may also return any other JSON, which is then its text."""
    if content.value == "":
        return
    blocks = content.items()
    if from_tool and content and not _are_blocks(blocks):
        blocks = [content.holding(content.as_text())]
    for block in blocks:
        for piece in _read_block(block):
            yield Text(tagged(piece, text_of(piece.content))) if isinstance(piece, Document) else piece


def text_of(content: Node, from_tool: bool = False) -> str:
    texts = []
    for piece in read_content(content, from_tool):
        if not isinstance(piece, Text):
            raise content.error("only text and documents can stand here; move the rest into a message")
        texts.append(piece.text)
    return "\n".join(texts)


def _are_blocks(items: list[Node]) -> bool:
    kinds = {item.kind for item in items}
    return bool(kinds & _MEDIA) or (bool(kinds) and kinds <= BLOCKS.keys())


def _read_block(block: Node) -> Iterator[Piece]:
    if isinstance(block.value, str):
        yield Text(block.value)
    elif not isinstance(block.value, dict):
        raise block.error("use a string, null or a list of text parts")
    elif not block.kind:
        yield from gemini.part(block)
    elif block.kind in BLOCKS:
        yield from BLOCKS[block.kind](block)
    else:
        raise not_text(block, block.kind)
