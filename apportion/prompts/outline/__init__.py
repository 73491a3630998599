"""The tree that every division reads: message > document > sentence, field or row > word.

Markup is in no node, and any set of nodes can go without breaking it. Images and audio stand between nodes.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import count

from apportion.prompts.conversation import Conversation
from apportion.prompts.outline.documents import announced, choose, short_name
from apportion.prompts.outline.json_text import STRING, Item, Json, find_json
from apportion.prompts.outline.layout import SHORT_RECORD, Grain, Layout, Reading, Region, Unit
from apportion.prompts.outline.question import (
    FEW_SENTENCES,
    SHORT_REQUEST,
    TOOL_OUTPUT,
    find_request,
    has_output_label,
    is_a_question,
    is_an_answer,
)
from apportion.prompts.outline.records import Records
from apportion.prompts.outline.text import lay_out
from apportion.prompts.outline.tools import lay_out_tools
from apportion.prompts.players import TOOLS, Document, Player, Source, Span, fused, media_of, texts_of
from apportion.prompts.rewriting import masked
from apportion.prompts.segmentation import BREAK, trim
from apportion.prompts.sentences import count_endings

EMPTY_ARGUMENTS = ("", "{}")
_LONGEST_TASK = 1000
_MOST_SENTENCES = 20_000
_INSTRUCTING = ("system", "developer")


class Outline:
    def __init__(self, conversation: Conversation, language: str) -> None:
        self.conversation, self._language = conversation, language
        self.texts, self.media = texts_of(conversation), media_of(conversation)

    def role(self, source: Source) -> str | None:
        return None if source[0] is None else self.conversation.messages[source[0]].role

    def name(self, source: Source) -> str | None:
        index, call = source
        if index is None or call is None:
            return None
        return f"{self.conversation.messages[index].tool_calls[call].name} arguments"

    def is_plain(self, source: Source) -> bool:
        """Whether the text is prose and nothing else."""
        return source[1] is None and self.role(source) != "tool" and self._layouts[source].plain

    def sentences(self, source: Source) -> Iterator[Player]:
        """A text's sentences, fields and rows."""
        return self._players(source, self._layouts[source].units)

    def words(self, source: Source) -> Iterator[Player]:
        return self._players(source, self._lay_out(source, "words").units)

    def documents(self, source: Source) -> list[tuple[Region, Document]]:
        return self._documents.get(source, [])

    def document_of(self, span: Span) -> Document | None:
        documents = self.documents(span.source)
        at = bisect_right(documents, span.start, key=lambda one: one[0].start) - 1 if documents else -1
        return documents[at][1] if at >= 0 and span.end <= documents[at][0].end else None

    @cached_property
    def question(self) -> Player | None:
        """The user's last request."""
        messages = () if self.conversation.continuation else self.conversation.messages
        acted_on = False
        for index in reversed(range(len(messages))):
            if self._is_output(index):
                acted_on = True
            elif messages[index].role == "user" and (units := self._request(index, acted_on)):
                spans = (Span(index, one.start, one.end, None, one.syntax) for one in units)
                return Player(fused(self.texts, spans), "question")
        return None

    def _is_output(self, index: int) -> bool:
        """Whether a tool wrote this message, even if it was sent as the user's."""
        role, text = self.role((index, None)), self.texts[index, None]
        if role != "user":
            return role == "tool"
        if TOOL_OUTPUT.match(text):
            return True
        if index <= self._first_unlabelled or not has_output_label(text):
            return False
        # After a finished answer, the user may be asking something new about fresh material.
        answered = self.role((index - 1, None)) == "assistant" and is_an_answer(self.texts[index - 1, None])
        return not (answered and is_a_question(text, self._request(index, acted_on=False)))

    @cached_property
    def _first_unlabelled(self) -> int:
        """The first message that is surely the user's. Before it, no request could have set a tool off."""
        messages = self.conversation.messages
        by_user = (index for index, one in enumerate(messages) if one.role == "user")
        return next((one for one in by_user if not has_output_label(self.texts[one, None])), len(messages))

    def _request(self, index: int, acted_on: bool) -> list[Unit]:
        text, layout = self.texts[index, None], self._layouts[index, None]
        brief = len(text) <= SHORT_REQUEST and len(layout.units) <= FEW_SENTENCES
        # A short message is all request where the material is elsewhere.
        if layout.plain and (
            (acted_on and len(text) <= _LONGEST_TASK) or (brief and self._length >= 3 * len(text))
        ):
            return layout.units
        documents = self._marked.get((index, None), [])
        alone = acted_on or len(self.conversation.messages) == 1
        found = find_request(text, Layout(layout.units, documents, layout.requests, layout.plain), alone)
        # Beside an image, a few words are the request however they are put.
        return layout.units if not found and self.media and layout.plain and brief else found

    @cached_property
    def _length(self) -> int:
        return sum(map(len, self.texts.values()))

    @cached_property
    def _shortest(self) -> int:
        crowded = sum(map(count_endings, self.texts.values())) > _MOST_SENTENCES
        return self._length // (_MOST_SENTENCES // 2) if crowded else 0

    @cached_property
    def _layouts(self) -> dict[Source, Layout]:
        return {source: self._lay_out(source, "sentences") for source in self.texts}

    @cached_property
    def _documents(self) -> dict[Source, list[tuple[Region, Document]]]:
        chosen = self._marked
        if not any(regions for source, regions in chosen.items() if source != TOOLS):
            prompts = (one for one in self.texts if self.role(one) in ("user", *_INSTRUCTING))
            chosen = chosen | {source: self._announced(source) for source in prompts}
        numbers = count()
        return {
            source: [(region, Document(next(numbers), short_name(region.name))) for region in chosen[source]]
            for source in self.texts
            if source in chosen
        }

    def _announced(self, source: Source) -> list[Region]:
        """Only blank lines part these, so they have no say in what is prose or where the question is."""
        spans = self.question.spans if self.question else ()
        return announced(self.texts[source], [one.start for one in spans if one.source == source])

    @cached_property
    def _marked(self) -> dict[Source, list[Region]]:
        """The documents that a text's layout marks."""
        chosen = {}
        for source, layout in self._layouts.items():
            whole = []
            if source[0] is not None and self.role(source) == "tool":
                name = self.conversation.messages[source[0]].name
                whole = [Region(0, len(self.texts[source]), name, lone=True)]
            if self.role(source) != "assistant" and (whole or layout.regions):
                chosen[source] = choose(whole + layout.regions)
        # A system prompt's sections are its documents only where the material is nowhere else.
        if any(regions for source, regions in chosen.items() if self.role(source) in ("user", "tool")):
            for source in (one for one in chosen if self.role(one) in _INSTRUCTING):
                chosen[source] = [region for region in chosen[source] if not region.weak]
        return chosen

    def _lay_out(self, source: Source, grain: Grain) -> Layout:
        media = [(one.start, one.end, BREAK) for one in self.media if one.source == source]
        text, reading = masked(self.texts[source], media), Reading(grain, self._language, self._shortest)

        def divide_string(inner: str) -> Layout:
            return lay_out(inner, reading, depth=1)

        if source == TOOLS:
            return lay_out_tools(text, grain, divide_string)
        if source[1] is not None:
            return _arguments(text, reading)
        start, end = trim(text, 0, len(text))
        if self.role(source) == "tool" and STRING.fullmatch(text, start, end):
            # A framework encoded the result as one JSON string.
            return Records(text, Json(start, end, '"', start), grain, divide_string).string(
                Item(start, start, end)
            )
        return lay_out(text, reading)

    def _players(self, source: Source, units: list[Unit]) -> Iterator[Player]:
        index, call = source
        name = self.name(source) if len(units) == 1 else None
        groups: list[list[Span]] = []
        for unit in units:
            span = Span(index, unit.start, unit.end, call, unit.syntax)
            if unit.joined and groups:
                groups[-1].append(span)
            else:
                groups.append([span])
        for spans in groups:
            together = fused(self.texts, spans) if len(spans) > 1 else (spans[0],)
            yield Player(together, name, self.document_of(spans[0]))


def _arguments(text: str, reading: Reading) -> Layout:
    """Short arguments go together. So do those that are not JSON, since no part of them is a call."""
    if text.strip() in EMPTY_ARGUMENTS:
        return Layout()
    whole = trim(text, 0, len(text))
    if (reading.grain == "words" or len(text) > SHORT_RECORD) and any(
        one[:2] == whole for one in find_json(text)
    ):
        return lay_out(text, reading)
    return Layout([Unit(0, len(text))])
