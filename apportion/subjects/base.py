"""What the plan and the run need to know of any kind of snapshot."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from apportion.backends.declarations import Declaration, Shape
from apportion.backends.loading import load
from apportion.catalog import Catalog
from apportion.errors import BackendError, RequestError
from apportion.games.driver import Chunk
from apportion.games.estimator import Coalitions
from apportion.games.ledger import Ledger
from apportion.prompts.snapshots import ignored_keys
from apportion.schema.config import Backend, Config, Explanation
from apportion.schema.request import Request
from apportion.schema.result import AnswerSource, Label, Reproduction, TokenEstimate

# Settings that say how to divide and value text.
_TEXT_SETTINGS = (
    "players", "spans", "roles", "absence_policy", "value_fn", "value_options", "terms", "citations",
    "noise_repeats",
)  # fmt: skip


@dataclass(frozen=True)
class Cost:
    model_calls: int
    tokens: TokenEstimate | None = None


@dataclass(frozen=True)
class Sentence:
    """A sentence of the answer, and its own payoff for every evaluated coalition."""

    text: str
    start: int
    end: int
    payoffs: dict[bytes, float]


@dataclass(frozen=True)
class Findings:
    """What a run learned beyond its payoffs."""

    answer: str | None = None
    reproduction: Reproduction | None = None
    refusals: int = 0
    sentences: list[Sentence] | None = None
    notes: list[str] = field(default_factory=list)


class Session(ABC):
    """One run's use of a model. It loads the model only if the ledger lacks something."""

    def __init__(self, declaration: Declaration, ledger: Ledger) -> None:
        self.declaration, self.ledger = declaration, ledger
        self._counted: Counter[str] = Counter()

    @cached_property
    def model(self) -> Any:
        model = load(self.declaration)
        self._counted = Counter(model.usage())
        self.record_identity("model", model.describe())
        return model

    def record_identity(self, fact: str, description: dict[str, Any]) -> None:
        """Payoffs from two different models must never meet in one ledger."""
        recorded = self.ledger.fact(fact, lambda: description)
        for key in ("model_id", "revision", "dtype", "settings"):
            if recorded.get(key) != description.get(key):
                raise BackendError(
                    f"the {key} of the {fact} changed since this ledger began; submit a new job"
                )

    def count_usage(self) -> None:
        total = Counter(self.model.usage())
        self.ledger.add_usage(total - self._counted)
        self._counted = total

    @abstractmethod
    def play(self, coalitions: Coalitions) -> Iterator[Chunk]:
        """The game, as the driver calls it."""

    def findings(self) -> Findings:
        return Findings()


class Subject(ABC):
    """A snapshot, divided into players and checked against its model. Building one calls no model."""

    labels: list[Label]
    answer_source: AnswerSource | None = None
    stand_in: bool | None = None

    def __init__(self, request: Request, catalog: Catalog, shape: Shape, answer_given: bool = False) -> None:
        wanted = request.config.backend
        self.catalog = catalog
        self.declaration = catalog.choose(wanted, shape, request.snapshot.model, answer_given)
        chosen = Backend(kind=self.declaration.kind, model_id=wanted.model_id or self.declaration.model_id)
        self.config: Config = request.config.model_copy(update={"backend": chosen})
        self.notes: list[str] = []
        if ignored := ignored_keys(request.snapshot):
            named = ", ".join(key[:40] for key in ignored[:20])
            self.notes.append(f"These keys of the snapshot are not sent to the model: {named}.")
        if shape != "conversation":
            self._refuse_text_settings(shape)

    @abstractmethod
    def cost(self, evaluations: int) -> Cost:
        """Raises `RequestError` past one of the operator's limits."""

    @abstractmethod
    def open(self, ledger: Ledger) -> Session: ...

    def _refuse_text_settings(self, shape: Shape) -> None:
        defaults = Explanation()
        for key in _TEXT_SETTINGS:
            if getattr(self.config.explanation, key) != getattr(defaults, key):
                remedy = f"this applies to conversations, not to {shape} snapshots; remove it"
                raise RequestError(f"config.explanation.{key}", remedy)
