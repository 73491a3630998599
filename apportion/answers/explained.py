"""The answer as a job scores it, and the texts that a request's foils and labels stand for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import NamedTuple, NotRequired, TypedDict

from apportion.answers.calls import Call
from apportion.answers.classes import Head
from apportion.answers.visible import visible
from apportion.errors import RequestError
from apportion.prompts.passages import locate
from apportion.prompts.segmentation import Offsets, trim
from apportion.schema.config import Passage, ValueOptions

# The punctuation after a tool's name ends it. Without it, `get` would always beat `get_order`.
_NAME_END = re.compile(r"[^\w\s]*")


class Answer(TypedDict):
    """As the ledger records it. Offsets refer to `text`, but for `token_offsets`."""

    text: str
    token_offsets: list[int]
    """In the scored part."""
    scored: NotRequired[list[int]]
    """The start and end of the scored part. Absent where the answer is taken verbatim."""
    calls: NotRequired[list[Call]]
    call_opening: NotRequired[str]
    """What the model writes before a tool's name."""
    markup: NotRequired[list[list[int]]]
    """The start and end of each control token that the model wrote."""
    opening_markup: NotRequired[list[list[int]]]
    """The same, in `call_opening`."""
    cut_off: NotRequired[bool]
    head: NotRequired[Head]
    """Of a classifier, whose answer names some of its classes."""


class Foil(NamedTuple):
    text: str
    parts_at: int | None = None
    """For another tool in place of the one called: where the called one's name ends in the scored text."""


@dataclass(frozen=True)
class Explained:
    answer: Answer
    tools: frozenset[str] = frozenset()
    """The names that make a foil a tool."""
    turn_end: str = ""
    """What is scored after each label."""
    trims: bool = False
    """Whether foils and labels lose their outer whitespace, as the answer does."""

    @property
    def text(self) -> str:
        """The scored part."""
        return self.answer["text"][slice(*scored_part(self.answer))]

    def span(self, passage: Passage | None, field: str) -> Offsets:
        """Offsets in the scored part, of a passage that was given for the answer as logged."""
        start, end = scored_part(self.answer)
        first, last = _locate(passage, self.answer["text"], (start, end), field) if passage else (start, end)
        return max(first, start) - start, min(last, end) - start

    def label(self, label: str) -> str:
        return self._trimmed(label) + self.turn_end

    def foil(self, options: ValueOptions, field: str) -> Foil:
        foil = self._trimmed(options.foil or "")
        if foil not in self.tools:
            return Foil(foil)
        if not (calls := self.answer.get("calls")):
            return Foil(self.answer.get("call_opening", "") + foil)
        text, shift = self.text, scored_part(self.answer)[0]
        first, last = self.span(options.answer_span, field)
        for start, end in ((call["name"][0] - shift, call["name"][1] - shift) for call in calls):
            if start < last and first < end and text[start:end] != foil:
                token = next((text[at:to] for at, to in self._markup if at == end), None)
                closing = token or _NAME_END.findall(text, end)[0]
                return Foil(text[:start] + foil + closing, end + len(closing))
        raise RequestError(
            f"{field}.foil", "the answer calls no other tool here; name one that it did not call"
        )

    def markup_in(self, text: str) -> list[Offsets]:
        """The control tokens of a text to score: those of the answer, or of a call, that it starts as."""
        own, opening = self.text, self.answer.get("call_opening", "")
        shared = len(commonprefix([own, text]))  # noqa: RUF071
        found = {(start, end) for start, end in self._markup if end <= shared}
        if text.startswith(opening):
            found.update((start, end) for start, end in self.answer.get("opening_markup", ()))
        # Another tool's name ends as the called one's does.
        shift = scored_part(self.answer)[0]
        name_ends = {call["name"][1] - shift for call in self.answer.get("calls", ())}
        closings = (own[start:end] for start, end in self._markup if start in name_ends)
        found.update((len(text) - len(token), len(text)) for token in closings if text.endswith(token))
        return sorted(found)

    @property
    def _markup(self) -> list[Offsets]:
        """In the scored part."""
        first, last = scored_part(self.answer)
        spans = self.answer.get("markup", ())
        return [(start - first, end - first) for start, end in spans if first <= start and end <= last]

    def _trimmed(self, text: str) -> str:
        return (self.trims and text.strip()) or text


def scored_part(answer: Answer) -> Offsets:
    start, end = answer.get("scored", (0, len(answer["text"])))
    return start, end


def part_to_score(text: str, passages: Sequence[tuple[Passage, str]]) -> Offsets:
    """The visible answer, unless one of the passages, each given with its field, lies in the reasoning."""
    start, end = visible(text)
    chosen = (trim(text, *_locate(passage, text, (start, end), field)) for passage, field in passages)
    return trim(text, 0, len(text)) if any(first < start for first, _ in chosen) else (start, end)


def as_compared(text: str, answer: Answer) -> str:
    """Another answer, with or without its reasoning as the one explained is."""
    shows_all = "scored" not in answer or scored_part(answer) != visible(answer["text"])
    return text if shows_all else text[slice(*visible(text))]


def _locate(passage: Passage, text: str, within: Offsets, field: str) -> Offsets:
    """Reasoning often drafts the answer, and that does not make a quote ambiguous."""
    start, end = within
    if passage.occurrence is None and passage.quote and passage.quote in text[start:end]:
        first, last = locate(passage, text[start:end], f"{field}.answer_span")
        return start + first, start + last
    return locate(passage, text, f"{field}.answer_span")
