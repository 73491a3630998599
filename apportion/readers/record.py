"""Finds where a log keeps its messages, tools, documents and answer."""

from collections import defaultdict
from contextlib import suppress

from apportion.errors import RequestError
from apportion.readers import (
    anthropic,
    classified,
    gemini,
    langchain,
    langfuse,
    mllm_shap,
    openai_chat,
    openai_responses,
    opentelemetry,
    sharegpt,
)
from apportion.readers.blocks import BLOCKS
from apportion.readers.messages import find_entry
from apportion.readers.node import Node
from apportion.readers.pieces import Slot, Slots

# Traces come first: one that holds model calls is read as its last call.
_FORMATS = (
    langfuse, opentelemetry, sharegpt, openai_chat, openai_responses, anthropic, gemini, langchain, mllm_shap
)  # fmt: skip
# Names that people give to the parts of a record of their own.
_OWN_NAMES = {
    Slot.REQUEST: ("request", "request_body", "body", "kwargs", "extra_body", "chat_template_kwargs"),
    Slot.SYSTEM: ("system_prompt", "preamble"),
    Slot.DOCUMENTS: ("documents",),
    Slot.ANSWER: ("response", "response_body", "answer", "content"),
}


class Record:
    """The nodes that a log has for each slot. An answer is a list of choices."""

    def __init__(self, log: Node) -> None:
        self.found: defaultdict[Slot, list[Node]] = defaultdict(list)
        self.answers: list[list[Node]] = []
        self.completes = False
        self.requests: list[Node] = []
        self.responses: list[Node] = []
        self.calls = 1
        self.template_kwargs: list[Node] = []
        self._unread_answers: list[Node] = []
        self._visit(log, in_response=False)
        # After the whole request, whose model and instructions count first.
        for answer in self._unread_answers:
            self._read_answer(answer)

    def conversation(self) -> Node:
        """A list of messages, or else a text. Any other must be a copy."""
        found = [*self.found[Slot.MESSAGES], *self.found[Slot.PROMPT]]
        if not found:
            if texts := next(filter(None, map(classified.texts, self.requests)), None):
                return texts
            raise RequestError(
                "snapshot",
                "no conversation is here; give exactly one of: `messages`, `input`, `contents`, "
                "`conversations`, `gen_ai.input.messages`, `turns`, `prompt`, `text`; "
                "`features` with `background`; `players` with `payoffs`",
            )
        return min(found, key=lambda node: (node.blank, isinstance(node.value, str)))

    def _visit(self, log: Node, in_response: bool) -> None:
        slots = []
        for slot, node in _slots(log, in_response):
            if slot == Slot.CALLS:
                return self._visit_last(node)
            if node:
                slots.append((slot, node))
        for slot, node in slots:
            self._place(slot, node, in_response)
        (self.responses if in_response else self.requests).append(log)
        return None

    def _visit_last(self, calls: Node) -> None:
        if calls.blank:
            raise calls.error("no span holds `gen_ai.input.messages`; record spans with their content")
        self.calls = len(calls.value)
        self._visit(calls.value[-1], in_response=False)

    def _place(self, slot: Slot, node: Node, in_response: bool) -> None:
        if slot in (Slot.ANSWER, Slot.COMPLETION) or (in_response and node.path[-1] == "messages"):
            self.completes |= slot == Slot.COMPLETION
            self._unread_answers.append(node)
        elif slot == Slot.OTHER_KEYS:
            self.requests.append(node)
        elif slot == Slot.REQUEST:
            if not isinstance((node := node.decoded()).value, dict):
                return self._place(Slot.MESSAGES, node, in_response)
            self._visit(node, in_response)
            if node.path[-1] == "chat_template_kwargs" and not in_response:
                self.template_kwargs.append(node)
        elif slot == Slot.MESSAGES or (slot == Slot.PROMPT and not isinstance(node.value, str)):
            # Only `input` can be the user's own text, which may happen to be JSON.
            node = node.decoded(_is_request if node.path[-1] == "input" else bool)
            if isinstance(node.value, dict) and not _role(node):
                self._visit(node, in_response)
            else:
                self.found[Slot.MESSAGES].append(langchain.unbatched(node))
        elif not node.blank or slot == Slot.PROMPT:
            self.found[slot].append(node)
        return None

    def _read_answer(self, node: Node) -> None:
        if classified.is_verdict(node):
            node = node.holding(node.as_text())
        elif not self.completes:
            node = node.decoded(_is_response)
        if isinstance(node.value, dict) and node.value and not _role(node) and node.kind not in BLOCKS:
            known = len(self._unread_answers)
            self._visit(node, in_response=True)
            if len(self._unread_answers) == known:
                raise node.error("no answer can be read from this; give the answer's text or its message")
            return
        items = node.items()
        self.answers.append(items if items and all(map(_is_choice, items)) else [node])


def _slots(log: Node, in_response: bool) -> Slots:
    for module in _FORMATS:
        yield from module.slots(log)
    for slot, keys in _OWN_NAMES.items():
        for key in keys:
            yield slot, log.take(key)
    if isinstance(log.get("message"), dict):
        yield Slot.ANSWER, log.take("message")
    elif in_response and not log.has("candidates", "choices"):
        yield Slot.ANSWER, log.take("text")


def _role(node: Node) -> str | None:
    """The role, if this is a message."""
    with suppress(RequestError):
        return (entry := find_entry(node)) and entry.role
    return None


def _is_choice(node: Node) -> bool:
    """Unlike the items of one answer, which state their `type`."""
    if isinstance(node.value, str | list):
        return True
    return _role(node) == "assistant" and node.kind in ("", "ai", "constructor")


def _is_request(node: Node) -> bool:
    if isinstance(node.value, list):
        return any(map(_role, node.holding(langchain.unbatched(node).value[:1]).items()))
    of_responses = node.has("input") and node.has("instructions", "tools", "model", "text")
    return bool(_role(node)) or node.has("messages", "contents") or of_responses


def _is_response(node: Node) -> bool:
    """Unlike an answer that the model wrote as JSON."""
    if isinstance(node.value, list):
        items = node.items()
        return any(_role(item) == "assistant" for item in items) or (
            bool(items) and all(item.kind in ("text", "tool_use", "thinking") for item in items)
        )
    lists = (node.holding(node.get(key)) for key in ("choices", "candidates", "generations", "messages"))
    items = [item for found in lists for item in langchain.unbatched(found).items()]
    return (
        _role(node) == "assistant"
        or node.get("object") in ("response", "chat.completion", "text_completion")
        or any(item.has("message") or _role(item.take("content")) or _role(item) for item in items)
        or _role(node.holding(node.get("message"))) == "assistant"
    )
