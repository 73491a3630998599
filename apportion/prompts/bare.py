"""A conversation for a model that knows no turns, such as a classifier or T5: its texts and nothing else."""

import re

from apportion.answers.classes import Head
from apportion.prompts.conversation import Conversation, Message
from apportion.prompts.plain import plain_answer

# The tags in which a log's `documents` close its system message. Their own text cannot hold such a tag.
_DOCUMENTS = re.compile(r"<documents>\s*(?:<document[ >]|</documents>)")
_TAG = re.compile(r"</?documents?(?: [^<>]*)?>")


def holds_documents(message: Message) -> bool:
    return message.role in ("system", "developer") and bool(_DOCUMENTS.search(message.content))


def texts_in(conversation: Conversation) -> list[str]:
    """The tool definitions, and each message and document, unless they are empty."""
    texts = [conversation.tools or "", *(text for one in conversation.messages for text in _texts(one))]
    return list(filter(None, texts))


def bare_text(conversation: Conversation) -> str:
    return "\n".join(texts_in(conversation))


def pair_order(full: Conversation, head: Head) -> tuple[int, int] | None:
    """The two messages that a classifier reads side by side, if the full prompt is such a pair."""
    if not len(full.messages) == len(texts_in(full)) == 2 or full.tools:
        return None
    if len(head["labels"]) == 1:
        # A reranker reads the query first. For entailment, the document is the premise.
        return (1, 0) if holds_documents(full.messages[0]) else (0, 1)
    entails = any("entail" in label.lower() for label in head["labels"])
    return (0, 1) if entails or all(one.role == "user" for one in full.messages) else None


def as_classified(conversation: Conversation, order: tuple[int, int] | None) -> tuple[str, ...]:
    """One text, or a pair. It stays a pair though a coalition empties one of the two."""
    if not order:
        return (bare_text(conversation),)
    return tuple("".join(_texts(conversation.messages[index])) for index in order)


def _texts(message: Message) -> list[str]:
    text = plain_answer(message)
    return [one.strip() for one in _TAG.split(text)] if holds_documents(message) else [text]
