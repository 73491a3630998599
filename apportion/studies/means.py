"""A player's mean over conversations, and its interval."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from scipy.special import stdtrit

from apportion.games.estimator import CONFIDENCE
from apportion.games.registry import estimators
from apportion.schema.result import Interval, Result

# The rule of three: what never happened in m conversations may still happen in 3 / m of them.
_UNSEEN = 3.0
_OWN_DRAWS, _LONGEST_BLOCK = 40, 16


def block_of(member: int) -> range:
    """The neighbours that may draw the same coalitions: none at first, and more as the study grows."""
    size = min(1 << (member // _OWN_DRAWS).bit_length(), _LONGEST_BLOCK)
    return range(start := member - member % size, start + size)


@dataclass
class Extremes:
    """The lowest and the highest value of an average conversation: how much a player matters when it does."""

    count: int = 0
    low: float = 0.0
    high: float = 0.0

    def add(self, values: Collection[float]) -> None:
        self.count += 1
        self.low += (min([0.0, *values]) - self.low) / self.count
        self.high += (max([0.0, *values]) - self.high) / self.count


@dataclass
class _Spread:
    """Of the sums of independent groups of values."""

    groups: int = 0
    squares: float = 0.0
    products: float = 0.0
    squared_sizes: int = 0

    def with_group(self, total: float, size: int) -> "_Spread":
        squares, products = self.squares + total**2, self.products + total * size
        return _Spread(self.groups + 1, squares, products, self.squared_sizes + size**2)

    def reach(self, mean: float, count: int) -> float:
        """Half of Student's interval for the mean, with the cluster-robust variance."""
        if self.groups < 2:
            return 0.0
        freedom = max(count**2 / self.squared_sizes - 1, 1)
        squares = self.squares - 2 * mean * self.products + mean**2 * self.squared_sizes
        error = math.sqrt(max(squares, 0.0) * (freedom + 1) / freedom) / count
        return float(stdtrit(freedom, (1 + CONFIDENCE) / 2)) * error


class Mean:
    """Takes values in the order of their members."""

    def __init__(self) -> None:
        self.count, self._total, self._shared = 0, 0.0, 0.0
        self._singly, self._in_blocks = _Spread(), _Spread()
        self._block, self._block_total, self._block_count = range(0), 0.0, 0

    @property
    def value(self) -> float:
        return self._total / max(self.count, 1)

    def add(self, member: int, value: float, shared_error: float = 0.0) -> None:
        if member not in self._block:
            self._in_blocks = self._blocks()
            self._block, self._block_total, self._block_count = block_of(member), 0.0, 0
        self.count, self._total, self._shared = (
            self.count + 1,
            self._total + value,
            self._shared + shared_error,
        )
        self._block_total, self._block_count = self._block_total + value, self._block_count + 1
        self._singly = self._singly.with_group(value, 1)

    def interval(self, extremes: Extremes) -> Interval:
        """The values' spread includes the errors that differ between members, or between their blocks.

        It is widened for errors that all members may share, and because most players matter much and
        rarely, so that a sample tends to understate both their mean and their spread.
        """
        reach = max(spread.reach(self.value, self.count) for spread in (self._singly, self._blocks()))
        below, above = (
            math.hypot(reach, self._shared / self.count, _UNSEEN * jump / self.count)
            for jump in (extremes.low, extremes.high)
        )
        return self.value - below, self.value + above

    def _blocks(self) -> _Spread:
        closed = self._in_blocks
        return closed.with_group(self._block_total, self._block_count) if self._block_count else closed


def value_of(result: Result, players: Iterable[int]) -> float:
    return sum(result.values[player] for player in players)


def shared_errors(result: Result) -> list[float]:
    """For each player, the half of an interval that no number of conversations would average away."""
    estimator = estimators().get(result.estimator)
    if result.intervals is None or (estimator and estimator.unbiased):
        return [0.0] * len(result.values)
    return [(high - low) / 2 for low, high in result.intervals]
