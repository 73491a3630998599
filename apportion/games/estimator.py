"""The contract between the driver and an estimator."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from apportion.games.aggregators import SEMIVALUES, Aggregator, Floats
from apportion.games.prices import Prices

Coalitions = NDArray[np.bool_]
"""Shape (m, n): one row per coalition, true where a player is present."""

OptionValue = bool | int | float | str | None
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Stop:
    """End before the budget once every condition that is set holds."""

    tolerance: float | None = None
    """The widest interval allowed, in payoff units."""
    top_k: int | None = None
    """The set of the k largest values must be settled."""


@dataclass(frozen=True)
class Task:
    """What an estimator is asked for."""

    n: int
    budget: int
    """Distinct coalitions. The driver spends two on the empty and the full one; drawing those is free."""
    aggregator: Aggregator
    options: Mapping[str, Any] = field(default_factory=dict)
    """The estimator's own options, with defaults filled in."""
    interactions: int = 0
    """How many of the strongest pairwise interactions to report."""
    top_k: int = 3
    """The k of `Estimate.top_k_probability`."""
    stop: Stop | None = None
    guide: tuple["Evidence", ...] = ()
    """For an estimator that is `guided`: what a cheap stand-in said, as terms that add up to its payoffs."""
    prices: Prices | None = None
    """Set where the game is dear enough to be guided."""
    passes: float | None = None
    """What the coalitions may cost at those prices, beyond the empty and the full one."""
    reserve: float = 0.0
    """Further passes, for when the guide proves poor."""
    favours_small: bool = False
    """Whether small coalitions say more for their price than large ones."""


@dataclass(frozen=True)
class Draws:
    """One round's coalitions, repeats allowed, and whatever else `conclude` must know about them."""

    coalitions: Coalitions
    notes: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Finite numeric arrays, recorded in the ledger."""


@dataclass(frozen=True)
class Round:
    coalitions: Coalitions
    notes: Mapping[str, NDArray[Any]]
    payoffs: Floats
    """With the empty coalition's payoff subtracted."""


@dataclass(frozen=True)
class Evidence:
    """Everything observed so far."""

    total: float
    """The full coalition's payoff less the empty one's."""
    rounds: tuple[Round, ...]
    repeats: tuple[float, ...] = ()
    """The full coalition's payoff each time that it was evaluated. They differ on a noisy server."""

    @property
    def coalitions(self) -> Coalitions:
        return np.concatenate([one.coalitions for one in self.rounds])

    @property
    def payoffs(self) -> Floats:
        return np.concatenate([one.payoffs for one in self.rounds])

    def note(self, name: str) -> NDArray[Any]:
        """One note of every round, joined."""
        return np.concatenate([one.notes[name] for one in self.rounds])


@dataclass(frozen=True)
class Interaction:
    """Positive when two players add more together than apart, negative when one makes the other redundant."""

    players: tuple[int, int]
    value: float


@dataclass(frozen=True)
class Estimate:
    values: Floats
    standard_errors: Floats | None = None
    intervals: Floats | None = None
    """Shape (n, 2), at the level `CONFIDENCE`."""
    top_k_probability: Floats | None = None
    interactions: tuple[Interaction, ...] | None = None
    stopped_by: Literal["budget", "tolerance", "top_k", "exhausted"] = "budget"


Sampler = Generator[Draws, Evidence, None]


@dataclass(frozen=True)
class Option:
    """One setting of an estimator. Numbers lie in `bounds`, strings in `choices`."""

    kind: type
    default: OptionValue
    description: str
    bounds: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()

    def describe(self) -> dict[str, Any]:
        return {
            "type": {bool: "boolean", int: "integer", float: "number", str: "string"}[self.kind],
            "default": self.default,
            "description": self.description,
            "bounds": list(self.bounds) if self.bounds else None,
            "choices": list(self.choices) or None,
        }


@dataclass(frozen=True)
class Estimator:
    """An algorithm and its properties.

    `sample` yields each round's draws and receives all the evidence so far. It does no I/O. On resume
    it receives the recorded rounds, which win over what it yielded, so it reads its history from the
    evidence alone.

    `conclude` is a deterministic function of its arguments. Archived ledgers are verified with it, so
    a change to its output is a new `version`, and the old one stays in the registry. A new version also
    concludes from the draws of the earlier ones, so that their jobs can be reanalysed.
    """

    name: str
    family: str
    summary: str
    sample: Callable[[Task, np.random.Generator], Sampler]
    conclude: Callable[[Task, Evidence], Estimate]
    minimum_budget: Callable[[Task], int]
    minimum_budget_formula: str
    space: str
    adaptive: bool = False
    consistent: bool = True
    unbiased: bool = False
    error_bound: bool = False
    intervals: bool = False
    interactions: bool = False
    stops_early: bool = False
    estimands: tuple[str, ...] = SEMIVALUES
    shares_draws: bool = False
    """Whether a sample drawn for one of its estimands supports the others."""
    continues: bool = False
    """Whether its first round may be any coalitions, so that a larger budget builds on an old sample."""
    guided: bool = False
    """Whether it reads `Task.guide`."""
    options: Mapping[str, Option] = field(default_factory=dict)
    maximum_players: int | None = None
    caveat: str | None = None
    """Repeated in every result: what the values are, when they are not the estimand."""
    version: int = 1

    def describe(self) -> dict[str, Any]:
        """The properties, ready for JSON."""
        return {name: value for name, value in vars(self).items() if name not in _NOT_DESCRIBED} | {
            "minimum_budget": self.minimum_budget_formula,
            "estimands": list(self.estimands),
            "options": {name: option.describe() for name, option in self.options.items()},
        }


_NOT_DESCRIBED = ("sample", "conclude", "minimum_budget_formula")
