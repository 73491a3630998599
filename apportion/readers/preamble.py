"""What a log keeps beside its messages and the model read before them."""

from apportion.prompts.conversation import Message
from apportion.readers import gemini
from apportion.readers.blocks import document_text, text_of
from apportion.readers.documents import read_document
from apportion.readers.node import Node
from apportion.readers.pieces import Slot
from apportion.readers.record import Record


def with_preamble(messages: list[Message], record: Record) -> list[Message]:
    """Instructions come first. Documents and the answer's schema close the leading system message."""
    instructions = dict.fromkeys(filter(None, map(_instructions, record.found[Slot.SYSTEM])))
    opening = messages[0].content if messages and messages[0].role in ("system", "developer") else None
    messages = [*(Message("system", text) for text in instructions if text != opening), *messages]
    documents = [one for found in record.found[Slot.DOCUMENTS] for one in found.decoded().items()]
    tags = [document_text(read_document(one, number)) for number, one in enumerate(documents, 1)]
    additions = ["\n".join(["<documents>", *tags, "</documents>"])] if tags else []
    additions += [f"Response format: {schema.as_text()}" for schema in record.found[Slot.SCHEMA][:1]]
    if not additions:
        return messages
    if not messages or messages[0].role not in ("system", "developer"):
        messages = [Message("system", ""), *messages]
    gap = "\n\n" if messages[0].content else ""
    return [messages[0].followed_by(gap + "\n\n".join(additions)), *messages[1:]]


def _instructions(node: Node) -> str:
    node = node.decoded(lambda inner: any(one.kind == "text" or gemini.entry(one) for one in inner.objects()))
    return "\n".join(
        text_of(one.take("parts") or (one.take("content") if one.has("role") else one))
        for one in node.items()
    )
