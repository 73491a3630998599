"""LangChain's messages, from `messages_to_dict`, `model_dump` or `dumpd`, and LangSmith's runs."""

from collections.abc import Iterator

from apportion.readers.node import Node
from apportion.readers.openai_chat import entry_as, read_call
from apportion.readers.pieces import (
    ROLES,
    BlockReaders,
    Document,
    Entry,
    Piece,
    Result,
    Slot,
    Slots,
    role_of,
    unreadable,
)


def slots(log: Node) -> Slots:
    yield Slot.REQUEST, log.take("inputs")
    yield Slot.ANSWER, log.take("outputs")
    if generations := log.take("generations"):
        answers = [fields_of(one).take("message", "text") for one in unbatched(generations).items()]
        yield Slot.ANSWER, generations.holding(answers)
    if log.has("inputs"):
        parameters = log.take("extra").take("invocation_params")
        yield Slot.MODEL, parameters.take("model", "model_name")
        yield Slot.TOOLS, parameters.take("tools", "functions")


def unbatched(node: Node) -> Node:
    """Callbacks get a batch of prompts, nearly always of one."""
    if isinstance(node.value, list) and len(node.value) == 1:
        [only] = node.items()
        return only if isinstance(only.value, list) and not _is_pair(only) else node
    return node


def entry(message: Node) -> Entry | None:
    if _is_pair(message):
        role, content = message.items()
        return Entry(role_of(role), message, [content])
    kind = str(message.value["id"][-1]) if _is_serialized(message) else message.kind
    kind = kind.removesuffix("Chunk").removesuffix("Message").lower()
    if kind not in ROLES and kind != "chat":
        return None
    if not message.has("data", "kwargs", "content", "tool_calls") or (message.has("role") and kind != "chat"):
        return None
    fields = message.take("data") if isinstance(message.get("data"), dict) else fields_of(message)
    # An artifact is what a tool kept from the model.
    fields.skip("response_metadata", "usage_metadata", "example", "artifact", "tool_call_chunks")
    return entry_as(role_of(fields.take("role")) if kind == "chat" else ROLES[kind], fields)


def _is_pair(message: Node) -> bool:
    return isinstance(message.value, list) and len(message.value) == 2 and isinstance(message.value[0], str)


def _is_serialized(node: Node) -> bool:
    return node.kind == "constructor" and isinstance(node.get("id"), list) and bool(node.get("id"))


def fields_of(node: Node) -> Node:
    """`dumpd` writes an object as its class and its arguments."""
    return node.take("kwargs") if _is_serialized(node) else node


def _plain_text(block: Node) -> Iterator[Piece]:
    if not block.has("text"):
        raise unreadable(block, "file")
    context = filter(None, [block.take("context").label()])
    yield Document(block.take("text"), {"title": block.take("title").label()}, tuple(context))


def _server_result(block: Node) -> Iterator[Piece]:
    failed = block.get("status") == "error"
    yield Result(block.take("output"), block.take("tool_call_id").label(), failed=failed)


BLOCKS: BlockReaders = {
    "invalid_tool_call": lambda block: [read_call(block)],
    "text-plain": _plain_text,
    "server_tool_result": _server_result,
}
