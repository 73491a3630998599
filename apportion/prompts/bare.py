"""A conversation for a model that knows no turns, such as a classifier or T5: its texts and nothing else."""

import re
from typing import NamedTuple

from apportion.answers.classes import Head
from apportion.prompts.conversation import Conversation
from apportion.prompts.plain import plain_answer

# The tags in which a log's `documents` close its system message. Their own text cannot hold such a tag.
_DOCUMENTS = re.compile(r"<documents>(?=\s*<document[ >])(.*?)</documents>", re.DOTALL)
_DOCUMENT = re.compile(r"<document(?: [^<>]*)?>(.*?)</document>", re.DOTALL)


class Passage(NamedTuple):
    role: str
    """A message's, or `document`."""
    text: str


def passages_of(conversation: Conversation) -> list[Passage]:
    """In order. One that a coalition has emptied keeps its place."""
    found = [Passage("system", conversation.tools)] if conversation.tools else []
    for index, message in enumerate(conversation.messages):
        text = plain_answer(message)
        leads = index == 0 and message.role in ("system", "developer")
        before, tag, _ = text.partition("<documents>")
        if leads and (documents := _DOCUMENTS.match(text, len(before))) and tag:
            inside = [Passage("document", one.strip()) for one in _DOCUMENT.findall(documents[1])]
            outside = (Passage(message.role, one.strip()) for one in (before, text[documents.end() :]))
            opening, closing = ([one] if one.text else [] for one in outside)
            found += [*opening, *inside, *closing]
        else:
            found.append(Passage(message.role, text))
    return found


def bare_text(conversation: Conversation) -> str:
    return "\n".join(one.text for one in passages_of(conversation) if one.text)


def pair_of(conversation: Conversation, head: Head) -> tuple[str, str] | None:
    """The two texts that a classifier reads side by side, if the conversation is such a pair."""
    if len(passages := passages_of(conversation)) != 2:
        return None
    first, second = passages
    if first.role == "document" and is_reranker(head):
        # A reranker reads the query first. For entailment, the document is the premise.
        return second.text, first.text
    entails = any("entail" in label.lower() for label in head["labels"])
    is_pair = is_reranker(head) or entails or first.role == second.role == "user"
    return (first.text, second.text) if is_pair else None


def is_reranker(head: Head) -> bool:
    """Or any other model with one output."""
    return len(head["labels"]) == 1
