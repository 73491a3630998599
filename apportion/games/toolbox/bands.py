"""Strata of neighbouring coalition sizes, as many as the budget can fill."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from apportion.games.aggregators import Floats, Integers
from apportion.games.estimator import Task


@dataclass(frozen=True)
class Bands:
    """Band b holds the sizes from `edges[b]` up to, but not including, `edges[b + 1]`."""

    size_weights: Floats
    edges: Integers

    @classmethod
    def whole(cls, task: Task) -> "Bands":
        return cls(task.aggregator.size_weights(task.n), np.array([0, task.n]))

    @classmethod
    def within(cls, task: Task, cost: int, slack: float = 1.0) -> "Bands":
        """Bands of about equal weight. Each needs `cost` evaluations, and should get `slack` times that.

        The first and last size hold one contribution per player. Where they matter and the budget
        permits, they stand alone, and n evaluations settle each.
        """
        n, allowance, weights = task.n, task.budget - 2, task.aggregator.size_weights(task.n)
        first, last = (int(round(weight * n, 9) > 0.5) for weight in weights[[0, -1]])
        if allowance - (first + last) * n < cost:
            first = last = 0
        count = max(1, int((allowance - (first + last) * n) // (cost * slack)))
        inner = weights[first : n - last]
        # Equal weights put sizes exactly on an edge, where the processor's rounding would pick the side.
        places = np.round((np.cumsum(inner) - inner / 2) / inner.sum() * count, 9)
        labels = np.minimum(places, count - 0.5).astype(int)
        cuts = first + 1 + np.flatnonzero(np.diff(labels))
        return cls(weights, np.unique([0, first, *cuts, n - last, n]))

    @property
    def weights(self) -> Floats:
        return np.add.reduceat(self.size_weights, self.edges[:-1])

    @property
    def settled(self) -> NDArray[np.bool_]:
        """Which bands have only one contribution per player."""
        return np.asarray((self.edges[1:] == 1) | (self.edges[:-1] == len(self.size_weights) - 1))

    @property
    def uncertain(self) -> Floats:
        """The weights, with zero for the settled bands."""
        return self.weights * ~self.settled

    def draw_sizes(self, bands: Integers, rng: np.random.Generator) -> Integers:
        """One size from each of these bands, by weight."""
        running = np.append(0.0, np.cumsum(self.size_weights))
        low, high = self.edges[bands], self.edges[bands + 1]
        levels = rng.uniform(running[low], running[high])
        return np.clip(np.searchsorted(running, levels, side="right") - 1, low, high - 1)
