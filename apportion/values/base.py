"""The contract of a value function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from apportion.backends.declarations import Ability
from apportion.catalog import Encoders
from apportion.prompts.passages import locate
from apportion.prompts.segmentation import Offsets
from apportion.schema.config import ValueOptions
from apportion.schema.result import RULES


class Output(TypedDict, total=False):
    """What the model made of one prompt, as the ledger keeps it."""

    logprobs: list[list[float]]
    """Per token, of each text in `Context.scored`."""
    divergences: list[float]
    text: str
    own_logprobs: list[float]
    refusal: str


@dataclass(frozen=True)
class Context:
    """What is fixed for a whole job."""

    answer: str
    token_offsets: Sequence[int]
    scored: Sequence[str]
    """The answer, then the other texts that were forced after each prompt."""
    documents: Sequence[str]
    """The text of each player."""
    encoders: Encoders
    language: str
    options: ValueOptions
    field: str
    """Where `options` stands in the request."""
    rules: int = RULES
    """A job that an earlier release stored is valued as that release did."""

    @property
    def span(self) -> Offsets:
        """The part of the answer that counts."""
        if self.options.answer_span is None:
            return 0, len(self.answer)
        return locate(self.options.answer_span, self.answer, f"{self.field}.answer_span")

    @property
    def target(self) -> str:
        return self.answer[slice(*self.span)]


Payoffs = Callable[[Sequence[Output]], Sequence[float]]
"""One payoff per output. It never depends on the other outputs."""


@dataclass(frozen=True)
class ValueFunction:
    build: Callable[[Context], Payoffs]
    needs: frozenset[Ability]
    required: tuple[str, ...] = ()
    """Keys of `ValueOptions`."""
    optional: tuple[str, ...] = ("answer_span",)
    encoder: str | None = None
    """The key in `Encoders` of the model that it runs."""
