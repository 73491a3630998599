"""mllm-shap's turns."""

from apportion.readers.node import Node
from apportion.readers.pieces import Slot, Slots


def slots(log: Node) -> Slots:
    if turns := log.take("turns"):
        messages = []
        for turn in turns.items():
            if not turn.has("messages"):
                raise turn.error("a turn needs `messages`; add them")
            messages += [_as_chat(message) for message in turn.take("messages").items()]
            yield Slot.OTHER_KEYS, turn
        yield Slot.MESSAGES, turns.holding(messages)


def _as_chat(message: Node) -> Node:
    text = message.take("text").text()
    return message.holding({key: one.value for key, one in message.unread().items()} | {"content": text})
