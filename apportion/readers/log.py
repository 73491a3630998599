"""A log's prompt, and the answer to explain."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from apportion.prompts.conversation import Conversation, Message, Templating
from apportion.readers import langfuse
from apportion.readers.answers import INDEX, drafts_through_answer, last_assistant_indices
from apportion.readers.blocks import holds_media
from apportion.readers.messages import Draft, Drafter, linked
from apportion.readers.node import MOST_ITEMS, Node
from apportion.readers.pieces import Slot
from apportion.readers.preamble import with_preamble
from apportion.readers.record import Record
from apportion.readers.tools import read_tools
from apportion.readers.unread import (
    MOST_COPIES,
    refuse_a_stray_answer,
    refuse_lost_text,
    refuse_stray_settings,
)
from apportion.schema.snapshot import Snapshot

# A server hands the kwargs to `apply_chat_template`, whose own arguments are not the caller's to set.
_NO_VARIABLES = {
    "chat_template", "conversation", "messages", "add_generation_prompt", "continue_final_message",
    "tokenize", "padding", "truncation", "max_length", "tokenizer_kwargs", "return_tensors", "return_dict",
}  # fmt: skip
_MEDIA_PART = re.compile(r'"type": ?"(input_)?(image|audio)')


class Log(NamedTuple):
    prompt: Conversation
    answer: Message | None
    author: str | None
    """The model that the log names."""
    ignored_keys: Sequence[str] = ()
    notes: Sequence[str] = ()


def read_log(snapshot: Snapshot, before_media: bool = False) -> Log:
    """`before_media` reads a stored job's as 0.2.0 did."""
    root = Node(dict(snapshot), ("snapshot",))
    root.skip("answer_index")
    record, drafter = Record(root), Drafter()
    source = record.conversation()
    items = _items(source, record)
    if source.path[-1] == "gen_ai.prompt" and not before_media:
        items = list(map(_with_parts, items))
    drafts = drafts_through_answer(items, record, drafter, snapshot.answer_index)
    if len(drafts) > MOST_ITEMS:
        raise source.error(f"a log has at most {MOST_ITEMS} messages and tool results; shorten it")
    answer = drafts.pop() if drafts and drafts[-1].role == "assistant" else None
    if answer and not (answer.visible().content.strip() or answer.calls):
        remedy = "give its text, or remove it to explain a generated answer"
        raise answer.source.error(f"the final assistant message is empty; {remedy}")

    if answer and (drawn := answer.visible().media):
        cause = f"the answer holds this {drawn[0].file.kind}, and only text can be scored"
        raise drawn[0].file.error(f"{cause}; remove it")

    messages = with_preamble([draft.as_sent() for draft in drafts], record)
    messages = linked([*messages, answer.visible()] if answer else messages)
    logged = messages.pop() if answer else None
    prompt = Conversation(tuple(messages), read_tools([*record.found[Slot.TOOLS], *drafter.tools]))
    if source in record.found[Slot.PROMPT] and (record.completes or not answer):
        plain = len(prompt.messages) == 1 and not prompt.tools
        if record.completes and not plain:
            remedy = "write them into `prompt`, or use `messages`"
            raise root.error(f"a plain continuation has no system message, documents or tools; {remedy}")
        prompt = prompt._replace(continuation=plain)

    refuse_stray_settings(root)
    _refuse_losses(record, source, prompt, answered=answer is not None)
    prompt = prompt._replace(templating=Templating(_template_kwargs(record)))
    ignored = drafter.ignored.union(*(request.unread() for request in record.requests))
    notes = _notes(record, items, drafts, answer, snapshot.answer_index)
    return Log(prompt, logged, _author(record, answer), sorted(ignored), notes)


def _items(messages: Node, record: Record) -> list[Node]:
    """The log's own list of messages, which `answer_index` counts."""
    if isinstance(messages.value, str):
        if messages.path[-1] in ("messages", "conversations", "gen_ai.input.messages"):
            raise messages.error("use a list of messages")
        return [messages.holding({"role": "user", "content": messages.value})]
    items = messages.items()
    record.found[Slot.TOOLS] += [one.take("content") for one in items if langfuse.is_tool_definition(one)]
    return [one for one in items if not langfuse.is_tool_definition(one)]


def _with_parts(message: Node) -> Node:
    """A numbered attribute holds only a string, so instrumentations write content with media as JSON."""
    content = message.holding(message.get("content"))
    if not (isinstance(content.value, str) and _MEDIA_PART.search(content.value)):
        return message
    return message.holding(message.value | {"content": content.decoded(holds_media).value})


def _refuse_losses(record: Record, source: Node, prompt: Conversation, answered: bool) -> None:
    text = "\n".join(message.content for message in prompt.messages)
    refuse_lost_text([*record.requests, *record.responses], text)
    if not answered:
        refuse_a_stray_answer(record.requests)
    for count, other in enumerate([*record.found[Slot.MESSAGES], *record.found[Slot.PROMPT]]):
        is_copy = other.value == source.value or (isinstance(other.value, str) and other.value in text)
        if count > MOST_COPIES or not (is_copy or other.blank):
            raise other.error(f"{source.field} holds a prompt too, and they differ; keep one")


def _template_kwargs(record: Record) -> str:
    """Those that are not read as a part of the conversation, as `documents` and `tools` are."""
    kwargs: dict[str, object] = {}
    for node in record.template_kwargs:
        kwargs |= {key: one.value for key, one in node.unread().items() if key not in _NO_VARIABLES}
        node.skip(*kwargs)
    return json.dumps(kwargs, ensure_ascii=False)


def _author(record: Record, answer: Draft | None) -> str | None:
    """The request's name comes first, since a response adds a date that no declaration has."""
    names = list(record.found[Slot.MODEL])
    if answer:
        message = answer.source.holding(answer.source.value)
        names += [message.take("model"), message.take("response_metadata").take("model_name", "model")]
    return next((name.value.removeprefix("models/") for name in names if isinstance(name.value, str)), None)


def _notes(
    record: Record, items: list[Node], prompt: list[Draft], answer: Draft | None, index: int | None
) -> list[str]:
    notes = []
    if record.calls > 1:
        notes.append(f"The trace has {record.calls} model calls. The last is explained; send another alone.")
    if index is None and record.answers and (choices := len(record.answers[0])) > 1:
        notes.append(
            f"The response has {choices} choices, and the first is explained. "
            f"Set `{INDEX}` to {len(items) + 1} for the second."
        )
    unanswered = answer is None and any(draft.role == "assistant" for draft in prompt)
    if unanswered and (earlier := last_assistant_indices(items, 1)):
        notes.append(
            "The log does not end with an answer, so a generated one is explained. "
            f"To explain its last assistant message, set `{INDEX}` to {earlier[-1]}."
        )
    if any("" in draft.thoughts for draft in prompt):
        notes.append("The provider keeps some earlier reasoning secret, so it is not in the prompts.")
    return notes
