"""ShareGPT's conversations, with the roles that LLaMA-Factory adds for tools."""

from apportion.readers.node import Node
from apportion.readers.openai_chat import read_call
from apportion.readers.pieces import Entry, Slot, Slots, role_of


def slots(log: Node) -> Slots:
    yield Slot.MESSAGES, log.take("conversations")
    if isinstance(log.get("conversation"), list):
        yield Slot.MESSAGES, log.take("conversation")


def entry(message: Node) -> Entry | None:
    if not (message.has("from") and not message.has("role")) and message.get("role") != "function_call":
        return None
    speaker, value = message.take("from", "role"), message.take("value", "content")
    message.skip("weight", "loss", "markdown")
    if speaker.value != "function_call":
        return Entry(role_of(speaker), message, [value], message.take("name").label())
    calls = value.decoded()
    if isinstance(calls.value, str):
        raise value.error("a function call is JSON with `name` and `arguments`; write it so")
    return Entry("assistant", message, [read_call(call) for call in calls.items()], fragment=True)
