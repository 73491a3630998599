"""What the plan and the run need to know of any kind of snapshot."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from apportion import facts
from apportion.backends.base import Model, Stream
from apportion.backends.declarations import Declaration, Shape
from apportion.backends.loading import borrow, load
from apportion.bill.metering import UNCOUNTED, meter
from apportion.budgets import Pricing
from apportion.catalog import Catalog
from apportion.errors import BackendError, RequestError
from apportion.games.driver import Chunk
from apportion.games.estimator import Coalitions
from apportion.games.ledger import Fact, Ledger
from apportion.readers.log import Log
from apportion.schema.config import Backend, Config, Explanation
from apportion.schema.request import Request
from apportion.schema.result import RULES, AnswerSource, Label, TokenEstimate
from apportion.schema.settings import settings_of

M = TypeVar("M", bound=Model)
T = TypeVar("T")


@dataclass(frozen=True)
class Cost:
    model_calls: int
    tokens: TokenEstimate | None = None
    thinking: int = 0
    """At most. Apart from `tokens`, which the operator's limit is for."""

    @property
    def all_tokens(self) -> TokenEstimate | None:
        if not (self.tokens and self.thinking):
            return self.tokens
        return self.tokens.model_copy(update={"generated": self.tokens.generated + self.thinking})

    def __add__(self, other: "Cost") -> "Cost":
        tokens = self.tokens
        if tokens and other.tokens:
            tokens = TokenEstimate(**{kind: count + getattr(other.tokens, kind) for kind, count in tokens})
        return Cost(self.model_calls + other.model_calls, tokens, self.thinking + other.thinking)


@dataclass(frozen=True)
class Stored:
    """What a subject takes from the plan of a job that was accepted earlier."""

    rules: int
    labels: list[Label]
    fixed: Sequence[Label]
    notes: list[str]
    log: Log | None = None
    """Where today's readers might read the snapshot otherwise."""


class ModelUser(Generic[M]):
    """One run's use of a model. It loads the model only if the ledger lacks something."""

    usage_prefix = ""
    """Keeps the tokens of a second model apart from those of the job's own."""

    def __init__(self, declaration: Declaration, ledger: Ledger) -> None:
        self.declaration, self.ledger = declaration, ledger
        self._model: M | None = None
        self._counted: Counter[str] = Counter()

    @property
    def model(self) -> M:
        """Ask for it at each use: during a long computation it serves other jobs."""
        if borrow() or self._model is None:
            model: M = load(self.declaration)
            self._model, self._counted = model, Counter(model.usage())
            self.record_identity(facts.MODEL, model.describe())
        return self._model

    def identity(self) -> dict[str, Any]:
        """Of a model that serves the job beside its own, which the plan names."""
        return {"kind": self.declaration.kind, "model_id": self.declaration.model_id, **self.model.describe()}

    def record_identity(self, fact: Fact[dict[str, Any]], description: dict[str, Any]) -> None:
        """Payoffs from two different models must never meet in one ledger."""
        recorded = self.ledger.once(fact, lambda: description)
        for key in ("model_id", "revision", "dtype", "settings"):
            if recorded.get(key) != description.get(key):
                raise BackendError(
                    f"the {key} of the {fact.name} changed since this ledger began; submit a new job"
                )

    def count_usage(self) -> None:
        total = Counter(self.model.usage())
        used, self._counted = total - self._counted, total
        self.ledger.add_usage({self.usage_prefix + key: new for key, new in used.items()})
        self._meter(used)

    def _meter(self, used: Mapping[str, int]) -> None:
        if note := meter.get():
            note(used, self.declaration.prices)

    def counted(self, stream: Stream[T]) -> Generator[list[tuple[int, T]], None, None]:
        """The chunks that hold results. Usage is counted, and the run can be stopped, as they are awaited."""
        try:
            for chunk in stream:
                self.count_usage()
                if chunk:
                    yield chunk
                else:
                    self.ledger.checkpoint()
        finally:
            # A traceback would keep it, and with it the calls in flight, until the garbage is collected.
            if isinstance(stream, Generator):
                stream.close()

    def answered(self, stream: Stream[T]) -> Stream[T]:
        """As `counted`, where each result answers a prompt, which a model may do without reporting tokens."""
        with closing(self.counted(stream)) as chunks:
            for chunk in chunks:
                if not self._counted["prompt_tokens"]:
                    self._meter({UNCOUNTED: len(chunk)})
                yield chunk

    def only(self, stream: Stream[T]) -> T:
        (result,) = (result for chunk in self.counted(stream) for _, result in chunk)
        return result


class Evaluator(ModelUser[M], ABC):
    """Plays a game with its model."""

    @abstractmethod
    def play(self, coalitions: Coalitions) -> Iterator[Chunk]:
        """The game, as the driver calls it."""

    def in_order(self, coalitions: Coalitions) -> list[int]:
        """The rows, so that neighbours are the cheapest to play together."""
        return list(range(len(coalitions)))

    def prepare(self) -> None:
        """Record the facts that `play` would, so that a copy of the ledger can be played into elsewhere."""
        _ = self.model

    def adopt(self, copy: Ledger) -> Sequence[float]:
        """The payoffs of what was played into such a copy. `copy` holds only its new lines."""
        return list(copy.payoffs.values())

    def turn(self) -> AbstractContextManager[None]:
        """Around its use, if its model is not the job's own."""
        return nullcontext()

    def finish(self) -> None:
        """After sampling, record whatever else the result is built from."""


def model_for(request: Request, catalog: Catalog, shape: Shape, log: Log | None) -> Declaration:
    if not log:
        return catalog.choose(request.config.backend, shape, request.snapshot.model, answer_given=False)
    media = frozenset(one.file.kind for one in log.prompt.media)
    return catalog.choose(request.config.backend, shape, log.author, bool(log.answer), media)


class Subject(ABC):
    """A snapshot, divided into players and checked against its model. Building one calls no model."""

    labels: list[Label]
    fixed: Sequence[Label] = ()
    answer_source: AnswerSource | None = None
    stand_in: bool | None = None
    rules = RULES
    stored: Stored | None = None

    def __init__(self, request: Request, catalog: Catalog, shape: Shape, log: Log | None = None) -> None:
        wanted = request.config.backend
        self.catalog = catalog
        self.declaration = model_for(request, catalog, shape, log)
        chosen = Backend(kind=self.declaration.kind, model_id=wanted.model_id or self.declaration.model_id)
        self.config: Config = request.config.model_copy(update={"backend": chosen})
        self.notes = list(log.notes) if log else []
        if ignored := log.ignored_keys if log else request.snapshot.keys_beside_a_game():
            named = ", ".join(key[:40] for key in ignored[:20])
            self.notes.append(f"These keys of the snapshot are not sent to the model: {named}.")
        self._refuse_foreign_settings(shape)

    @property
    def fingerprint(self) -> str | None:
        """Differs if the same players would stand for other inputs to the model."""
        return None

    @property
    def prompt_tokens(self) -> float:
        """An estimate of those for which a guide can stand in. Zero where there is no prompt."""
        return 0

    @cached_property
    def pricing(self) -> Pricing | None:
        return None

    @abstractmethod
    def cost(self, evaluations: int, passes: float | None = None) -> Cost:
        """`passes` caps their tokens. Raises `RequestError` past one of the operator's limits."""

    @abstractmethod
    def open(self, ledger: Ledger) -> Evaluator[Any]: ...

    def _refuse_foreign_settings(self, shape: Shape) -> None:
        asked, defaults = self.config.explanation, Explanation()
        for key, setting in settings_of(Explanation).items():
            value = getattr(asked, key)
            # A switch that is off asks for nothing.
            if shape not in setting.subjects and value is not False and value != getattr(defaults, key):
                cause = f"this applies to {' and '.join(setting.subjects)}s, not to {shape} snapshots"
                raise RequestError(f"config.explanation.{key}", f"{cause}; remove it")
