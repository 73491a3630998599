"""What the engine asks of a language model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

from apportion.games.estimator import Coalitions
from apportion.prompts.conversation import Conversation, Message
from apportion.prompts.plain import plain_answer

T = TypeVar("T")

END_OF_TURN = "\0"
"""At the end of a text to score, it stands for the token that ends the model's turn. No request holds one."""


class Continuation(str):
    """An answer that runs on from its prompt's last character, so a tokenizer must put no space before it."""


class Written(str):
    """An answer to score where the model's template writes an answer to `prompt`.

    `markup` holds the start and end of each of the model's own control tokens. The rest is text.
    """

    prompt: Conversation
    markup: Sequence[tuple[int, int]]

    def __new__(cls, text: str, prompt: Conversation, markup: Sequence[tuple[int, int]] = ()) -> Self:
        written = super().__new__(cls, text)
        written.prompt, written.markup = prompt, markup
        return written


Stream = Iterator[list[tuple[int, T]]]
"""Chunks of (index of the prompt, result): every prompt once, in any order.

A chunk arrives every few seconds at the latest, and may be empty: a job is saved and can be canceled
only between chunks.
"""


@dataclass(frozen=True)
class Scores:
    """How a prompt rates given answers."""

    logprobs: list[list[float]]
    """For each answer, the log-probability of each of its tokens."""
    divergences: list[float] | None = None
    """For each token of the first answer, the Jensen-Shannon divergence in nats from the reference prompt."""


@dataclass(frozen=True)
class Generation:
    """A prompt's greedy answer."""

    text: str
    logprobs: list[float] | None = None
    """Of each generated token, when asked for. An answer that ends at once holds its end-of-turn token's."""
    refusal: str | None = None
    """Why the model gave no ordinary answer, if it did not."""
    cut_off: bool = False
    """The token limit ended the answer, not the model."""


class Model(Protocol):
    """A loaded model of any kind. It lives across jobs, and fails with `BackendError` or `RequestError`."""

    def describe(self) -> dict[str, Any]:
        """For the manifest: `revision`, `dtype`, `device`, `libraries` and whatever else sets the numbers."""

    def usage(self) -> dict[str, int]:
        """Running totals since loading, such as `prompt_tokens` and `completion_tokens`."""


@runtime_checkable
class HasCallsInFlight(Protocol):
    """A model whose calls go on while a chunk is saved, and are paid for whether or not they are read."""

    def wind_down(self, reason: BaseException) -> bool:
        """Make the open stream raise `reason` once its calls in flight are yielded. False if none is open."""


@runtime_checkable
class CountsTokens(Protocol):
    """A model whose server may cut a prompt without saying so."""

    def count_tokens(self, prompts: Sequence[Conversation]) -> Stream[int]:
        """How many tokens of each prompt the server read. 0 if it does not say, or rejects the prompt."""


@runtime_checkable
class HasTemplate(Protocol):
    def write(self, prompt: Conversation, answer: Message | str) -> str:
        """A logged message as this model would have written it, or a text that it generated: `Written`."""


class Guide(Protocol):
    """A cheap stand-in for scoring one conversation's coalitions."""

    def token_offsets(self, answer: str) -> list[int]: ...

    def score(self, coalitions: Coalitions) -> Stream[Scores]: ...


@runtime_checkable
class OffersGuide(Protocol):
    def guide(
        self, marked: Conversation, answers: Sequence[str], emptied: Conversation | None = None
    ) -> Guide | None:
        """`marked` is the full prompt with `marks.mark` around each player. None if it cannot serve that.

        `emptied` is the prompt with no player, marked likewise, where absent players are not just left out.
        """


class LanguageModel(Model, Protocol):
    def answer_text(self, answer: Message) -> str:
        """A logged assistant message, tool calls included, as this model would have written it."""

    def token_offsets(self, answer: str) -> list[int]:
        """The code point at which each of the answer's tokens starts."""

    def score(
        self, prompts: Sequence[Conversation], answers: Sequence[str], reference: Conversation | None = None
    ) -> Stream[Scores]:
        """Force each answer after each prompt. `reference` asks for divergences."""

    def generate(
        self,
        prompts: Sequence[Conversation],
        max_new_tokens: int,
        *,
        logprobs: bool = False,
        draft: str | None = None,
    ) -> Stream[Generation]:
        """Answer greedily. `draft` is a likely answer, which may save time and never changes the result."""


class GeneratingModel:
    """The parts of `LanguageModel` that a model with no tokenizer of its own shares with others."""

    def describe(self) -> dict[str, Any]:
        return {}

    def usage(self) -> dict[str, int]:
        return {}

    def answer_text(self, answer: Message) -> str:
        return plain_answer(answer)
