"""Gradient-boosted trees over membership, whose values have a closed form."""

from dataclasses import dataclass

import numpy as np

from apportion.games.aggregators import Aggregator, Floats, Integers
from apportion.games.checkpoints import checkpoint
from apportion.games.estimator import Coalitions

_RATE, _SHRINKAGE = 0.35, 2.0
# Residuals become whole numbers whose magnitudes sum to this. Single precision then adds them exactly in any
# order, so every machine picks the same splits. The fraction keeps round payoffs away from rounding ties.
_QUANTA = 2**23 / 1.0137


@dataclass(frozen=True)
class Forest:
    splits: Integers
    """For each tree, the player asked about at each node. Node k has the children 2k + 1 (absent) and 2k + 2.
    Player n is always absent, and marks a node that was not worth splitting."""
    leaves: Floats

    def values(self, aggregator: Aggregator, n: int) -> Floats:
        """A leaf pays only if some players are present and others absent, so each one's part is a moment."""
        depth = self.leaves.shape[1].bit_length() - 1
        positions = np.arange(2**depth)[:, None] >> np.arange(depth, -1, -1)
        players = self.splits[:, 2 ** np.arange(depth) - 1 + positions[:, :-1]]
        real = players < n
        present, absent = real & (positions[:, 1:] % 2 == 1), real & (positions[:, 1:] % 2 == 0)
        others = (side.sum(axis=2, keepdims=True) - side.astype(float) for side in (present, absent))
        parts = (
            np.exp(aggregator.log_moment(*others)) * np.where(present, 1.0, -1.0) * self.leaves[:, :, None]
        )
        return np.bincount(players[real], parts[real], n).astype(float)


def boost(coalitions: Coalitions, payoffs: Floats, training: Integers) -> tuple[Forest, Floats]:
    """Trees fitted to the `training` rows, and what they leave unexplained in every row."""
    members = np.pad(coalitions, ((0, 0), (0, 1)))
    # The last column counts every row, which gives each node's totals in the same product.
    columns = np.pad(coalitions[training], ((0, 0), (0, 1)), constant_values=True).astype(np.float32)
    starts = np.arange(len(members)) * members.shape[1]
    depth, trees = _capacity(len(training))
    residuals, splits, leaves = payoffs.copy(), [], []
    for _ in range(trees):
        seen = residuals[training]
        gradients = np.rint(seen / (np.abs(seen).sum() or 1.0) * _QUANTA).astype(np.float32)
        nodes = np.zeros(len(members), dtype=np.int64)
        for level in range(depth):
            checkpoint()
            inside = (nodes[training] == np.arange(2**level)[:, None]).astype(np.float32)
            sums = (np.concatenate([inside * gradients, inside]) @ columns).astype(float)
            splits.append(_best_splits(*np.split(sums, 2)))
            nodes = 2 * nodes + members.ravel()[starts + splits[-1][nodes]]
        totals, counts = (np.bincount(nodes[training], part, 2**depth) for part in (seen, None))
        leaves.append(_RATE * totals / (counts + _SHRINKAGE))
        residuals -= leaves[-1][nodes]
    return Forest(np.concatenate(splits).reshape(trees, -1), np.array(leaves)), residuals


def _capacity(rows: int) -> tuple[int, int]:
    """The depth and number of trees. More rows support a richer fit."""
    return (4, 30) if rows < 500 else (5, 50) if rows < 2000 else (6, 50)


def _best_splits(sums: Floats, counts: Floats) -> Integers:
    """For each node, from the sums and counts of its rows with each player, and lastly of all its rows."""
    rest = counts[:, -1:] - counts
    gains = sums**2 / (counts + _SHRINKAGE) + (sums[:, -1:] - sums) ** 2 / (rest + _SHRINKAGE)
    gains[:, :-1][((counts == 0) | (rest == 0))[:, :-1]] = -1.0
    return np.asarray(gains.argmax(axis=1))
