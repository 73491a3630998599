"""How one job reads an answer: what it scores of it, and where its tool calls are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from apportion.answers.call_formats import NAME, sample_call, templated_calls
from apportion.answers.calls import generated_calls, logged_calls, tool_names
from apportion.answers.explained import Answer, Explained, part_to_score
from apportion.backends.base import END_OF_TURN, Written
from apportion.prompts.conversation import Conversation, Message
from apportion.schema.config import Passage


@dataclass(frozen=True)
class AnswerReader:
    prompt: Conversation
    logged: Message | None
    passages: Sequence[tuple[Passage, str]]
    """Each `answer_span` of the request, with its field."""
    verbatim: bool

    def read(self, text: str, write: Callable[[Message], str]) -> Answer:
        """`write` gives an assistant message as the model writes it."""
        answer = Answer(text=str(text), token_offsets=[])
        if markup := _markup(text, 0, len(text)):
            answer["markup"] = markup
        if self.verbatim or not text:
            return answer
        # A continuation's first space is part of its first word.
        start, end = (0, len(text)) if self.prompt.continuation else part_to_score(text, self.passages)
        answer["scored"] = [start, end]
        if tools := self._tools():
            written = sample_call(write, {})
            opening = written.partition(NAME)[0]
            answer["call_opening"] = opening.lstrip()
            if markup := _markup(written, len(opening) - len(opening.lstrip()), len(opening)):
                answer["opening_markup"] = markup
            logged = self.logged
            calls = logged_calls(text, start, logged) if logged else generated_calls(text, start, tools)
            if not (calls or logged or self.prompt.templating.before_0_3):
                calls = templated_calls(text, start, tools, answer["call_opening"], write)
            answer["calls"] = calls
        return answer

    def explained(self, answer: Answer) -> Explained:
        if self.verbatim:
            return Explained(answer)
        if self.prompt.continuation:
            return Explained(answer, turn_end="\n")
        return Explained(answer, self._tools(), END_OF_TURN, trims=True)

    def _tools(self) -> frozenset[str]:
        return tool_names(
            self.prompt._replace(messages=(*self.prompt.messages, *filter(None, [self.logged])))
        )


def _markup(text: str, start: int, end: int) -> list[list[int]]:
    """Within this stretch, and counted from its start."""
    spans = text.markup if isinstance(text, Written) else ()
    return [[first - start, last - start] for first, last in spans if start <= first and last <= end]
