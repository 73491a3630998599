"""Estimands. Each is a weight per coalition size, applied to a player's marginal contributions.

The exception is Owen's value, whose weights also depend on who belongs together.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, betaln, gammaln, roots_jacobi

from apportion.errors import RequestError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def log_binomial(n: ArrayLike, k: ArrayLike) -> Floats:
    n, k = np.asarray(n, dtype=float), np.asarray(k, dtype=float)
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1), dtype=float)


class Aggregator(ABC):
    """A semivalue: draw a probability, let every other player join with it, and average what one adds."""

    estimand: ClassVar[str]
    unions: tuple[int, ...] = ()
    """Under Owen's value, the number of each player's union. Empty if everyone stands alone."""

    @abstractmethod
    def log_moment(self, present: Floats, absent: Floats) -> Floats:
        """Log of the mean of q^present (1 - q)^absent over the joining probability q. It may be infinite."""

    @abstractmethod
    def quadrature(self, nodes: int) -> tuple[Floats, Floats]:
        """Joining probabilities and their weights, exact for polynomials of degree below 2 * nodes."""

    @abstractmethod
    def quantile(self, levels: Floats) -> Floats:
        """The joining probability at each level of its distribution."""

    def log_weights(self, n: int) -> Floats:
        """Log of the weight of one marginal contribution to a coalition of size 0 to n - 1."""
        sizes = np.arange(n, dtype=float)
        return self.log_moment(sizes, n - 1 - sizes)

    def log_kernel(self, n: int) -> Floats:
        """Log weights by size, 0 to n, under which the best linear fit has the values as its slopes."""
        sizes = np.arange(n + 1, dtype=float)
        return self.log_moment(sizes - 1, n - 1 - sizes)

    @property
    def symmetric(self) -> bool:
        """Whether a coalition and its complement weigh the same."""
        alone, joined = self.log_weights(2)
        return bool(abs(alone - joined) < 1e-12)

    def coalition_weight(self, k: int, n: int) -> float:
        """The weight of v(S + i) - v(S) for one coalition S of k players, in a game of n."""
        if not 0 <= k < n:
            raise ValueError(f"a coalition of other players has 0 to {n - 1} members, not {k}")
        return float(np.exp(self.log_weights(n)[k]))

    def size_weights(self, n: int) -> Floats:
        """The total weight of each size from 0 to n - 1. They sum to one."""
        return np.exp(self.log_weights(n) + log_binomial(n - 1, np.arange(n)))


@dataclass(frozen=True)
class BetaShapleyAggregator(Aggregator):
    """A larger `alpha` favours small coalitions, a larger `beta` large ones."""

    estimand: ClassVar[str] = "beta_shapley"
    alpha: float = 4.0
    beta: float = 1.0

    def log_moment(self, present: Floats, absent: Floats) -> Floats:
        return betaln(present + self.beta, absent + self.alpha) - betaln(self.alpha, self.beta)

    def quadrature(self, nodes: int) -> tuple[Floats, Floats]:
        points, weights = roots_jacobi(nodes, self.alpha - 1, self.beta - 1)
        return (points + 1) / 2, weights / weights.sum()

    def quantile(self, levels: Floats) -> Floats:
        return np.asarray(betaincinv(self.beta, self.alpha, levels), dtype=float)


@dataclass(frozen=True)
class WeightedBanzhafAggregator(Aggregator):
    """Every other player is present with `probability`."""

    estimand: ClassVar[str] = "weighted_banzhaf"
    probability: float = 0.75

    def log_moment(self, present: Floats, absent: Floats) -> Floats:
        return np.asarray(present * np.log(self.probability) + absent * np.log1p(-self.probability))

    def quadrature(self, nodes: int) -> tuple[Floats, Floats]:
        return np.array([self.probability]), np.ones(1)

    def quantile(self, levels: Floats) -> Floats:
        return np.full(len(levels), self.probability)


class ShapleyAggregator(BetaShapleyAggregator):
    """Every coalition size counts equally, so the values sum to the whole game's gain."""

    estimand: ClassVar[str] = "shapley"

    def __init__(self) -> None:
        super().__init__(alpha=1.0, beta=1.0)


@dataclass(frozen=True)
class OwenAggregator(ShapleyAggregator):
    """The values within a union sum to its Shapley value in the game among whole unions.

    The weights by size stay Shapley's, and serve for interactions. See `toolbox/unions.py` for the values.
    """

    estimand: ClassVar[str] = "owen"
    alpha: float = field(default=1.0, init=False)
    beta: float = field(default=1.0, init=False)
    unions: tuple[int, ...] = ()

    @classmethod
    def of(cls, names: Sequence[Hashable]) -> "OwenAggregator":
        """From the name of each player's union. A player with `None` is a union of its own."""
        numbers: dict[Hashable, int] = {}
        unions = [numbers.setdefault(object() if name is None else name, len(numbers)) for name in names]
        return cls(tuple(unions) if len(numbers) < len(unions) else ())


class BanzhafAggregator(WeightedBanzhafAggregator):
    """Every coalition counts equally."""

    estimand: ClassVar[str] = "banzhaf"

    def __init__(self) -> None:
        super().__init__(probability=0.5)


# For each estimand, its class and the closed range of each parameter.
ESTIMANDS: dict[str, tuple[type[Aggregator], dict[str, tuple[float, float]]]] = {
    "shapley": (ShapleyAggregator, {}),
    "banzhaf": (BanzhafAggregator, {}),
    "beta_shapley": (BetaShapleyAggregator, {"alpha": (1.0, 64.0), "beta": (1.0, 64.0)}),
    "weighted_banzhaf": (WeightedBanzhafAggregator, {"probability": (0.01, 0.99)}),
    "owen": (OwenAggregator, {}),
}
SHAPLEY_FAMILY = ("shapley", "beta_shapley")
BANZHAF_FAMILY = ("banzhaf", "weighted_banzhaf")
SEMIVALUES = tuple(name for name in ESTIMANDS if name != OwenAggregator.estimand)


def make_aggregator(
    estimand: str, options: dict[str, float] | None = None, unions: Sequence[Hashable] = ()
) -> Aggregator:
    """`unions` names each player's, and matters only to `owen`."""
    if estimand not in ESTIMANDS:
        raise RequestError("estimand", f"unknown estimand {estimand!r}; choose one of {', '.join(ESTIMANDS)}")
    kind, ranges = ESTIMANDS[estimand]
    for name, value in (options or {}).items():
        if name not in ranges:
            takes = ", ".join(ranges) or "no options"
            raise RequestError(f"estimand_options.{name}", f"{estimand} takes {takes}; remove this key")
        low, high = ranges[name]
        if not low <= value <= high:
            raise RequestError(f"estimand_options.{name}", f"use a number from {low:g} to {high:g}")
    return OwenAggregator.of(unions) if kind is OwenAggregator else kind(**(options or {}))


def estimand_options(aggregator: Aggregator) -> dict[str, float]:
    """What `make_aggregator` needs to build the same aggregator again."""
    return {name: getattr(aggregator, name) for name in ESTIMANDS[aggregator.estimand][1]}
