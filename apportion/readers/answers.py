"""Which answer of a log is explained, and what came before it."""

from itertools import islice
from typing import Any

from apportion.errors import RequestError
from apportion.readers.messages import Draft, Drafter, find_entry, joins, read_entry
from apportion.readers.node import Node
from apportion.readers.openai_chat import is_cited
from apportion.readers.pieces import Entry
from apportion.readers.record import Record

INDEX = "snapshot.answer_index"


def drafts_through_answer(
    items: list[Node], record: Record, drafter: Drafter, index: int | None
) -> list[Draft]:
    """The messages up to the answer, and with it. Choices are counted after the last item."""
    if index is not None and index < len(items):
        return drafter.drafts(_entries_through(items, index))
    drafts = drafter.drafts(map(read_entry, items))
    choice = 0 if index is None else index - len(items)
    if index is not None and choice >= min(map(len, record.answers), default=0):
        raise RequestError(INDEX, f"the log has no message {index}; {_valid_indices(items)}")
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
    if _same(drafts[-len(reply) :], reply):
        return drafts
    first = record.answers[0][choice]
    # A bare text beside a final answer is as often a reference as a next turn.
    if index is None and drafts and drafts[-1].role == "assistant" and isinstance(first.value, str):
        remedy = f"set `answer_index` to {len(items) - 1} for that one, or to {len(items)} for this"
        raise first.error(f"the messages end with another answer; {remedy}")
    return [*drafts, *reply]


def _entries_through(items: list[Node], index: int) -> list[Entry]:
    entries = [read_entry(item) for item in items[: index + 1]]
    if entries[-1].role != "assistant":
        cause = f"message {index} has the role {entries[-1].role}"
        raise RequestError(INDEX, f"{cause}; {_valid_indices(items)}")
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
        return draft.role, draft.parts, [call.name for call in draft.calls]

    return list(map(gist, these)) == list(map(gist, those))


def last_assistant_indices(items: list[Node], count: int) -> list[int]:
    entries = ((index, find_entry(items[index].decoded())) for index in reversed(range(len(items))))
    return sorted(islice((index for index, entry in entries if entry and entry.role == "assistant"), count))


def _valid_indices(items: list[Node]) -> str:
    indices = ", ".join(map(str, last_assistant_indices(items, 10)))
    return f"use the index of an assistant message, such as {indices}" if indices else "remove it"
