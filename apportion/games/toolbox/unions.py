"""Owen's coalitional value (1977): unions of players arrive in a random order, and so do each one's members.

Equivalently, other unions join whole with one uniform probability, and a player's own fellows with another.
So only coalitions that split at most one union count. They are the support.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import betaln

from apportion.games.aggregators import Floats, Integers, ShapleyAggregator
from apportion.games.estimator import Coalitions
from apportion.games.toolbox.least_squares import blocks
from apportion.games.toolbox.subsets import all_coalitions


@dataclass(frozen=True, eq=False)
class Unions:
    of_player: Integers
    """Each player's union, numbered from 0."""

    @cached_property
    def sizes(self) -> Integers:
        return np.bincount(self.of_player)

    @cached_property
    def support_size(self) -> int:
        splits = sum(2 ** int(size) - 2 for size in self.sizes)
        return int(2 ** (len(self.sizes) - 1) * (2 + splits))

    def reduce(self, operation: np.ufunc, by_player: Floats) -> Floats:
        """Over each union's members, along the last axis."""
        order, starts = np.argsort(self.of_player, kind="stable"), np.cumsum(self.sizes) - self.sizes
        return np.asarray(operation.reduceat(by_player[..., order], starts, axis=-1))

    def support(self) -> Coalitions:
        whole = all_coalitions(len(self.sizes))
        parts = [whole[:, self.of_player]]
        for union, size in enumerate(self.sizes):
            others, splits = parts[0][~whole[:, union]], all_coalitions(size)[1:-1]
            parts.append(np.repeat(others, len(splits), axis=0))
            parts[-1][:, self.of_player == union] = np.tile(splits, (len(others), 1))
        return np.vstack(parts)

    def covered_by(self, coalitions: Coalitions) -> bool:
        """Whether these distinct coalitions include the whole support."""
        splits = ((self.reduce(np.add, rows) % self.sizes > 0).sum(axis=1) for _, rows in blocks(coalitions))
        return sum(int((one <= 1).sum()) for one in splits) == self.support_size

    def weights(self, rows: Floats) -> Floats:
        """What each coalition's payoff counts for in each player's value."""
        counts = self.reduce(np.add, rows)
        split, whole = counts % self.sizes > 0, counts == self.sizes
        others_split, others_whole = (one.sum(axis=1, keepdims=True) - one for one in (split, whole))
        outer = _shapley_weight(others_whole, len(self.sizes)) * (others_split == 0)
        inner = _shapley_weight(counts[:, self.of_player] - rows, self.sizes[self.of_player])
        return np.asarray((2 * rows - 1) * outer[:, self.of_player] * inner)

    @cached_property
    def squared_weights(self) -> Floats:
        """Each player's sum over the support: the variance that unit noise in the payoffs gives its value."""

        def among(count: int) -> float:
            return float(_shapley_weight(np.arange(count), count).mean())

        return np.asarray(
            2 * among(len(self.sizes)) * np.array([among(size) for size in self.sizes])[self.of_player]
        )

    def values(self, coalitions: Coalitions, payoffs: Floats) -> Floats:
        """From distinct coalitions that include the whole support."""
        return np.asarray(sum(payoffs[part] @ self.weights(rows) for part, rows in blocks(coalitions)))

    def orders(self, count: int, rng: np.random.Generator) -> Integers:
        """Each player's place in `count` random orders that keep every union together."""
        arrivals = rng.permuted(np.tile(np.arange(len(self.sizes)), (count, 1)), axis=1)[:, self.of_player]
        return np.argsort(np.argsort(arrivals + rng.random(arrivals.shape) / 2, axis=1), axis=1)

    def product_values(self, absent: Floats, present: Floats) -> Floats:
        """The values of the games that multiply one factor for each player. The last axis is the players'."""
        outside = self.over_unions(self.reduce(np.multiply, absent), self.reduce(np.multiply, present))
        return np.asarray((present - absent) * self.over_fellows(absent, present) * outside)

    def over_fellows(self, absent: Floats, present: Floats) -> Floats:
        """For each player, the mean product of the factors of the other members of its union."""
        total = np.zeros_like(absent + present)
        for chance, weight in zip(*joining_chances(self.sizes.max()), strict=True):
            means = absent + chance * (present - absent)
            total += weight * self.reduce(np.multiply, means)[..., self.of_player] / means
        return total

    def over_unions(self, absent: Floats, present: Floats) -> Floats:
        """For each player, the mean product of the other unions' factors. The last axis is the unions'."""
        total = np.zeros_like(absent + present)
        for chance, weight in zip(*joining_chances(len(self.sizes)), strict=True):
            # A union's factors may both be zero, so its own cannot be divided out.
            means = absent + chance * (present - absent)
            total += weight * _before(means) * _before(means[..., ::-1])[..., ::-1]
        return total[..., self.of_player]


@lru_cache(maxsize=1)
def size_values(unions: Unions) -> Floats:
    """Row s has the values of the game that pays 1 at size s.

    Their Fourier transform is the values of the games z^|S|, which are products.
    """
    n = len(unions.of_player)
    roots = np.exp(-2j * np.pi * np.arange((n + 1) // 2 + 1) / (n + 1))[:, None]
    return np.fft.irfft(unions.product_values(np.ones((1, n)), roots * np.ones(n)), n + 1, axis=0)


@lru_cache(maxsize=8)
def unions_of(numbers: tuple[int, ...]) -> Unions:
    return Unions(np.array(numbers))


@lru_cache(maxsize=64)
def joining_chances(count: int) -> tuple[Floats, Floats]:
    """Gauss's nodes and weights: exact for up to 28 factors, and close beyond. Their number is even, since a
    chance of one half would make some of the means in `size_values` zero."""
    nodes = min((count + 1) // 2, int(2.5 * count**0.5) + 2)
    return ShapleyAggregator().quadrature(nodes + nodes % 2)


def _shapley_weight(others: Floats | Integers, count: int | Integers) -> Floats:
    return np.asarray(np.exp(betaln(others + 1, count - others)))


def _before(factors: Floats) -> Floats:
    return np.cumprod(np.concatenate([np.ones_like(factors[..., :1]), factors[..., :-1]], axis=-1), axis=-1)
