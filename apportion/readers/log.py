"""A log's prompt, and the answer to explain."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from apportion.errors import RequestError
from apportion.prompts.conversation import Conversation, Message
from apportion.readers import gemini, langfuse
from apportion.readers.blocks import text_of
from apportion.readers.documents import read_document, tagged
from apportion.readers.messages import Draft, Drafter, find_entry, joins, linked, read_entry
from apportion.readers.node import Node
from apportion.readers.openai_chat import is_cited
from apportion.readers.pieces import Entry, Slot
from apportion.readers.record import Record
from apportion.readers.tools import read_tools
from apportion.readers.unread import ignorable_keys, refuse_a_stray_answer
from apportion.schema.snapshot import Snapshot

MAX_MESSAGES = 10_000
_INDEX = "snapshot.answer_index"


class Log(NamedTuple):
    prompt: Conversation
    answer: Message | None
    author: str | None
    """The model that the log names."""
    ignored_keys: Sequence[str] = ()
    notes: Sequence[str] = ()


def read_log(snapshot: Snapshot) -> Log:
    root, answer_index = Node(dict(snapshot), ("snapshot",)), snapshot.answer_index
    root.skip("answer_index")
    record, drafter = Record(root), Drafter()
    ignored = {key for holder in record.holders for key in ignorable_keys(holder)}
    items = _items(record)
    drafts = _drafts(items, record, drafter, answer_index)
    answer = drafts.pop() if drafts and drafts[-1].role == "assistant" else None
    if answer and not (answer.visible().content.strip() or answer.calls):
        remedy = "give its text, or remove it to explain a generated answer"
        raise answer.source.error(f"the final assistant message is empty; {remedy}")
    for holder in [] if answer else record.holders:
        refuse_a_stray_answer(holder)

    messages = _with_preamble([draft.as_sent() for draft in drafts], record)
    messages = linked([*messages, answer.visible()] if answer else messages)
    logged = messages.pop() if answer else None
    prompt = Conversation(tuple(messages), read_tools([*record.found[Slot.TOOLS], *drafter.tools]))
    if record.found[Slot.PROMPT] and (record.completes or not answer):
        plain = len(prompt.messages) == 1 and not prompt.tools
        if record.completes and not plain:
            remedy = "write them into `prompt`, or use `messages`"
            raise root.error(f"a plain continuation has no system message, documents or tools; {remedy}")
        prompt = prompt._replace(continuation=plain)

    models = record.found[Slot.MODEL]
    author = models[0].text().removeprefix("models/") if models else None
    ignored |= drafter.ignored
    notes = _notes(record, items, drafts, answer, answer_index)
    return Log(prompt, logged, author, sorted(ignored), notes)


def _items(record: Record) -> list[Node]:
    """The log's own list of messages, which `answer_index` counts."""
    found = [*record.found[Slot.MESSAGES], *record.found[Slot.PROMPT]]
    found = [node for node in found if not node.blank] or found[:1]
    if not found:
        raise RequestError(
            "snapshot",
            "no conversation is here; give exactly one of: `messages`, `input`, `contents`, `conversations`, "
            "`gen_ai.input.messages`, `turns`, `prompt`; `features` with `background`; "
            "`players` with `payoffs`",
        )
    messages, *others = found
    if other := next((node for node in others if node.value != messages.value), None):
        raise other.error(f"{messages.field} holds a prompt too, and they differ; keep one")
    if isinstance(messages.value, str):
        if messages.path[-1] in ("messages", "conversations", "gen_ai.input.messages"):
            raise messages.error("this string is not a JSON list of messages; was it cut off?")
        return [messages.holding({"role": "user", "content": messages.value})]
    if isinstance(messages.value, list) and len(messages.value) > MAX_MESSAGES:
        raise messages.error(f"a log has at most {MAX_MESSAGES} messages; shorten it")
    items = []
    for item in messages.items():
        if langfuse.is_tool_definition(item):
            record.found[Slot.TOOLS].append(item.take("content"))
        else:
            items.append(item)
    return items


def _drafts(items: list[Node], record: Record, drafter: Drafter, index: int | None) -> list[Draft]:
    """The messages up to the answer, and with it. Choices are counted after the last item."""
    if index is not None and index < len(items):
        return drafter.drafts(_entries_through(items, index))
    drafts = drafter.drafts(map(read_entry, items))
    choice = 0 if index is None else index - len(items)
    if index is not None and choice >= min(map(len, record.answers), default=0):
        raise RequestError(_INDEX, f"the log has no message {index}; {_valid_indices(items)}")
    # A response's other keys are bookkeeping.
    of_answers = Drafter()
    replies = [_reply(choices[choice], drafts, of_answers) for choices in record.answers]
    drafter.tools += of_answers.tools
    for reply in replies[1:]:
        if reply[-1].visible().content != replies[0][-1].visible().content:
            raise reply[-1].source.error(f"{replies[0][-1].source.field} holds another answer; keep one")
    if not replies:
        return drafts
    # Some logs append the answer to the messages as well.
    reply = max(replies, key=lambda one: (len(one), len(one[-1].calls)))
    return drafts if _same(drafts[-len(reply) :], reply) else [*drafts, *reply]


def _entries_through(items: list[Node], index: int) -> list[Entry]:
    entries = [read_entry(item) for item in items[: index + 1]]
    if entries[-1].role != "assistant":
        cause = f"message {index} has the role {entries[-1].role}"
        raise RequestError(_INDEX, f"{cause}; {_valid_indices(items)}")
    for item in items[index + 1 :]:
        if not ((entry := find_entry(item)) and joins(entries[-1], entry)):
            break
        entries.append(entry)
    return entries


def _reply(choice: Node, asked: list[Draft], drafter: Drafter) -> list[Draft]:
    """What the model added: the answer, after any tools that the provider ran for it."""
    items = choice.items()
    if all(map(find_entry, items)):
        entries = list(map(read_entry, items))
    else:
        entries = [Entry("assistant", choice.holding({}), [choice], runs_on=is_cited(choice))]
    drafts = drafter.drafts(entries) or [Draft("assistant", choice)]
    # An agent's output often repeats its input.
    if len(drafts) > len(asked) and _same(drafts[: len(asked)], asked):
        drafts = drafts[len(asked) :]
    if drafts[-1].role != "assistant":
        raise choice.error("this does not end with an assistant's answer; remove it to generate one")
    return drafts


def _same(these: list[Draft], those: list[Draft]) -> bool:
    def gist(draft: Draft) -> tuple[Any, ...]:
        return draft.role, draft.texts, [call.name for call in draft.calls]

    return list(map(gist, these)) == list(map(gist, those))


def _with_preamble(messages: list[Message], record: Record) -> list[Message]:
    """Instructions come first. Documents and the answer's schema close the leading system message."""
    instructions = dict.fromkeys(filter(None, map(_instructions, record.found[Slot.SYSTEM])))
    opening = messages[0].content if messages and messages[0].role in ("system", "developer") else None
    messages = [*(Message("system", text) for text in instructions if text != opening), *messages]
    documents = [one for found in record.found[Slot.DOCUMENTS] for one in found.decoded().items()]
    tags = [
        tagged(document := read_document(node, number), text_of(document.content))
        for number, node in enumerate(documents, 1)
    ]
    additions = ["\n".join(["<documents>", *tags, "</documents>"])] if tags else []
    additions += [f"Response format: {schema.as_text()}" for schema in record.found[Slot.SCHEMA][:1]]
    if not additions:
        return messages
    if not messages or messages[0].role not in ("system", "developer"):
        messages = [Message("system", ""), *messages]
    content = "\n\n".join(filter(None, [messages[0].content, *additions]))
    return [messages[0].with_content(content), *messages[1:]]


def _instructions(node: Node) -> str:
    node = node.decoded(lambda inner: any(one.kind == "text" or gemini.entry(one) for one in inner.items()))
    return "\n".join(
        text_of(one.take("parts") or (one.take("content") if one.has("role") else one))
        for one in node.items()
    )


def _assistant_indices(items: list[Node]) -> list[int]:
    entries = (find_entry(item.decoded()) for item in items)
    return [index for index, entry in enumerate(entries) if entry and entry.role == "assistant"]


def _valid_indices(items: list[Node]) -> str:
    indices = ", ".join(map(str, _assistant_indices(items)[-10:]))
    return f"use the index of an assistant message, such as {indices}" if indices else "remove it"


def _notes(
    record: Record, items: list[Node], prompt: list[Draft], answer: Draft | None, index: int | None
) -> list[str]:
    notes = []
    if record.calls > 1:
        notes.append(f"The trace has {record.calls} model calls. The last is explained; send another alone.")
    if index is None and record.answers and (choices := len(record.answers[0])) > 1:
        notes.append(
            f"The response has {choices} choices, and the first is explained. "
            f"Set `{_INDEX}` to {len(items) + 1} for the second."
        )
    if answer is None and (earlier := _assistant_indices(items)):
        notes.append(
            "The log does not end with an answer, so a generated one is explained. "
            f"To explain its last assistant message, set `{_INDEX}` to {earlier[-1]}."
        )
    if any("" in draft.thoughts for draft in prompt):
        notes.append("The provider keeps some earlier reasoning secret, so it is not in the prompts.")
    return notes
