"""Covariances between payoffs for which the covariance with every estimand has a closed form.

Coalitions are rows of zeros and ones. Nothing here writes in place or branches on a number, so that the
code that runs is the code that is differentiated in training.

In the equations, x and y are two such rows, |x| is the number of players in x, and i runs over the players.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from apportion.games.aggregators import Floats, Integers
from apportion.games.surrogate.frame import Frame


class Kernel(Protocol):
    def between(self, left: Floats, right: Floats) -> Floats:
        """The covariance of two sets of coalitions' payoffs."""

    def with_values(self, rows: Floats) -> Floats:
        """The covariance of each coalition's payoff with each player's value."""

    def value_variances(self) -> Floats: ...


def size_index(rows: Floats) -> Integers:
    return np.asarray(rows.sum(axis=1).astype(int))


@dataclass(frozen=True)
class Factors:
    """For the (row, player) cells in `where`, the factor when that player is absent and when present."""

    where: Floats
    absent: Floats
    present: Floats

    def means(self, nodes: Floats) -> Floats:
        return self.absent + nodes[:, None] * (self.present - self.absent)


def expected_products(factors: list[Factors], nodes: Floats) -> Floats:
    """Each row's product over the players, when they join independently with each probability."""
    return np.asarray(np.exp(sum(one.where @ np.log(one.means(nodes)).T for one in factors)))


def product_values(frame: Frame, factors: list[Factors], by_size: Floats) -> Floats:
    """The values of one game per row: the product of its factors, times an amplitude by size."""
    if frame.owen:
        absent, present = np.sum(
            [one.where * np.stack([one.absent, one.present])[:, None] for one in factors], axis=0
        )
        return frame.owen.product_values(absent, present, by_size)
    products = expected_products(factors, frame.nodes)
    joined, apart = (products * (part @ frame.mixing) for part in (by_size[1:], by_size[:-1]))
    means = [one.means(frame.nodes) for one in factors]
    return np.asarray(
        sum(
            one.where * (joined @ (one.present / mean) - apart @ (one.absent / mean))
            for one, mean in zip(factors, means, strict=True)
        )
    )


@dataclass(frozen=True)
class Product:
    """Interactions of every order. Each player on whom two coalitions differ lowers their correlation.

    k(x, y) = a(x) a(y) exp(-2 Σ relevance_i [x_i ≠ y_i])
    a(x) = by_size[|x|] exp(Σ gate_i (x_i - 1/2))
    """

    frame: Frame
    relevance: Floats
    gate: Floats
    """How much each player's presence raises the log amplitude."""
    by_size: Floats

    def amplitudes(self, rows: Floats) -> Floats:
        return np.asarray(np.exp((rows - 0.5) @ self.gate) * self.by_size[size_index(rows)])

    def between(self, left: Floats, right: Floats) -> Floats:
        agreement = ((2 * left - 1) * self.relevance) @ (2 * right - 1).T - self.relevance.sum()
        return np.asarray(np.exp(agreement) * self.amplitudes(left)[:, None] * self.amplitudes(right))

    def factors(self, rows: Floats) -> list[Factors]:
        differing, lift = np.exp(-2 * self.relevance), np.exp(self.gate / 2)
        return [Factors(rows, differing / lift, lift), Factors(1 - rows, 1 / lift, differing * lift)]

    def with_values(self, rows: Floats) -> Floats:
        return self.amplitudes(rows)[:, None] * product_values(self.frame, self.factors(rows), self.by_size)

    def value_variances(self) -> Floats:
        differing, lift = np.exp(-2 * self.relevance), np.exp(self.gate)
        if self.frame.owen:
            return self.frame.owen.product_variances(1 / lift, differing, lift, self.by_size)

        def pairing(present: Floats, absent: Floats) -> Floats:
            mixed = (present[:, None] * absent + absent[:, None] * present)[..., None]
            both, neither = ((side[:, None] * side)[..., None] for side in (present, absent))
            return np.asarray(both * lift + neither / lift + mixed * differing)

        means = pairing(self.frame.nodes, 1 - self.frame.nodes)
        steps = pairing(self.by_size[1:] @ self.frame.mixing, -self.by_size[:-1] @ self.frame.mixing)
        return np.asarray((steps / means * np.exp(np.log(means).sum(axis=2, keepdims=True))).sum(axis=(0, 1)))


@dataclass(frozen=True)
class Drift:
    """An effect for each player that changes smoothly with the size of the coalition.

    k(x, y) = between_sizes[|x|, |y|] Σ variances_i (x_i - |x| / n) (y_i - |y| / n)
    """

    frame: Frame
    variances: Floats
    between_sizes: Floats

    def features(self, rows: Floats) -> Floats:
        return np.asarray(rows - rows.mean(axis=1, keepdims=True))

    def envelope(self, left: Floats, right: Floats) -> Floats:
        return self.between_sizes[size_index(left)][:, size_index(right)]

    def between(self, left: Floats, right: Floats) -> Floats:
        return self.envelope(left, right) * ((self.features(left) * self.variances) @ self.features(right).T)

    def _size_weights(self) -> Floats:
        n = len(self.variances)
        sizes = np.arange(n + 1)
        return np.asarray((self.frame.joining * (n - sizes) + self.frame.leaving * sizes) / (n - 1))

    def with_values(self, rows: Floats) -> Floats:
        if owen := self.frame.owen:
            return owen.drift_values(
                self.features(rows) * self.variances, self.between_sizes[size_index(rows)]
            )
        reach = (self.between_sizes @ self._size_weights())[size_index(rows)]
        return np.asarray(reach[:, None] * self.features(self.features(rows) * self.variances))

    def value_variances(self) -> Floats:
        if self.frame.owen:
            return self.frame.owen.drift_variances(self.variances, self.between_sizes)
        n, weights = len(self.variances), self._size_weights()
        centred = self.variances * (1 - 2 / n) + self.variances.mean() / n
        return np.asarray(weights @ self.between_sizes @ weights * centred)


@dataclass(frozen=True)
class Crowd:
    """A function of the coalition's size alone.

    k(x, y) = between_sizes[|x|, |y|]
    """

    frame: Frame
    between_sizes: Floats

    def between(self, left: Floats, right: Floats) -> Floats:
        return self.between_sizes[size_index(left)][:, size_index(right)]

    def with_values(self, rows: Floats) -> Floats:
        reach = self.between_sizes @ self.frame.size_values
        return np.asarray(reach[size_index(rows)] * np.ones(rows.shape[1]))

    def value_variances(self) -> Floats:
        steps = self.frame.size_values
        return np.asarray((steps * (self.between_sizes @ steps)).sum(axis=0) * np.ones(len(steps) - 1))


@dataclass(frozen=True)
class Additive:
    """A constant effect for each player.

    k(x, y) = Σ variances_i (x_i - 1/2) (y_i - 1/2)
    """

    variances: Floats

    def features(self, rows: Floats) -> Floats:
        return rows - 0.5

    def between(self, left: Floats, right: Floats) -> Floats:
        return (self.features(left) * self.variances) @ self.features(right).T

    def with_values(self, rows: Floats) -> Floats:
        return self.features(rows) * self.variances

    def value_variances(self) -> Floats:
        return self.variances


@dataclass(frozen=True)
class Edge:
    """An effect of being the first player present, or the last. Language models react to both.

    k(x, y) = Σ variances_i f_i(x) f_i(y)
    f_i(x) = [i is at that edge of x] exp(Σ gate_j (x_j - 1/2))
    """

    frame: Frame
    variances: Floats
    gate: Floats
    direction: int
    """1 for the first and -1 for the last."""

    def features(self, rows: Floats) -> Floats:
        passed = rows[:, :: self.direction].cumsum(axis=1)[:, :: self.direction]
        return np.asarray(rows * (passed == 1) * np.exp((rows - 0.5) @ self.gate)[:, None])

    def between(self, left: Floats, right: Floats) -> Floats:
        return (self.features(left) * self.variances) @ self.features(right).T

    def factors(self) -> list[Factors]:
        """Row i is the feature of player i."""
        order, lift = np.arange(len(self.gate)), np.asarray(np.exp(self.gate / 2))
        ahead = self.direction * (order - order[:, None])
        return [
            Factors((ahead < 0).astype(float), 1 / lift, 0 * lift),
            Factors((ahead == 0).astype(float), 0 * lift, lift),
            Factors((ahead > 0).astype(float), 1 / lift, lift),
        ]

    def _feature_values(self) -> Floats:
        return product_values(self.frame, self.factors(), np.ones(len(self.gate) + 1))

    def with_values(self, rows: Floats) -> Floats:
        return (self.features(rows) * self.variances) @ self._feature_values()

    def value_variances(self) -> Floats:
        return self.variances @ self._feature_values() ** 2
