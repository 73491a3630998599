"""The records in which people log a classifier or a reranker: one text or a pair, and its verdict."""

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
    for form in [*_PAIRS, (_TEXTS,)]:
        if all(any(isinstance(log.get(key), str) for key in keys) for keys in form):
            found = [log.take(*keys) for keys in form]
            return log.holding([one.holding({"role": "user", "content": one.text()}) for one in found])
    return log.holding(None)


def is_verdict(answer: Node) -> bool:
    """A class's number, a score, or what a pipeline returns: a label with its score, or lists of them."""
    value = answer.value
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]
    if isinstance(value, int | float):
        return not isinstance(value, bool)
    items = value if isinstance(value, list) and value else [value]
    return all(isinstance(one, dict) and one.keys() - {"score"} == {"label"} for one in items)
