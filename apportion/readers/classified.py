"""The records in which people log what a classifier or a reranker read: one text, or a pair."""

from apportion.readers.node import Node

_PAIRS = (
    (("query", "question"), ("passage", "document", "text")),
    (("premise",), ("hypothesis",)),
    (("sentence1",), ("sentence2",)),
    (("text",), ("text_pair",)),
)
# A query alone goes with `documents`.
_TEXTS = ("text", "sentence", "query")


def texts(log: Node) -> Node:
    """As user messages, for a log that holds no conversation. False if it holds no such text either."""
    forms = [*_PAIRS, (_TEXTS,)]
    for form in forms:
        if all(any(isinstance(log.get(key), str) for key in keys) for keys in form):
            found = [log.take(*keys) for keys in form]
            return log.holding([one.holding({"role": "user", "content": one.text()}) for one in found])
    return log.holding(None)
