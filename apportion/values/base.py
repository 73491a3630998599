"""The contract of a value function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypedDict

from apportion.answers.explained import Explained
from apportion.backends.declarations import Ability
from apportion.catalog import Encoders
from apportion.prompts.segmentation import Offsets
from apportion.schema.config import ValueOptions
from apportion.schema.result import RULES


class Output(TypedDict, total=False):
    """What the model made of one prompt, as the ledger keeps it."""

    logprobs: list[list[float]]
    """Per token, of each text in `Context.scored`."""
    divergences: list[float]
    logits: list[float]
    """Of a classifier, for each class."""
    text: str
    own_logprobs: list[float]
    refusal: str
    cut_off: bool
    subtotals: list[float]
    """Of a guide: its payoff if the answer ended at each of a few evenly spaced tokens."""


Judging = Callable[[str, Sequence[str]], list[float]]
"""From a yes-or-no question and replies to the chance of yes for each."""


@dataclass(frozen=True)
class Context:
    """What is fixed for a whole job."""

    explained: Explained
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
    judge: Judging | None = None

    @property
    def answer(self) -> str:
        """The part of the answer that is scored: by default, without its reasoning."""
        return self.explained.text

    @property
    def token_offsets(self) -> Sequence[int]:
        return self.explained.answer["token_offsets"]

    @property
    def span(self) -> Offsets:
        """The part of `answer` that counts."""
        return self.explained.span(self.options.answer_span, self.field)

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
    one_of: tuple[str, ...] = ()
    """Keys of `ValueOptions`, of which it needs exactly one."""
