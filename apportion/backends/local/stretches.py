"""A prompt's tokens in stretches of one owner, and how far a coalition changes each stretch's context."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import toeplitz

from apportion.backends.local.attention import Indices
from apportion.backends.marks import FIXED
from apportion.games.estimator import Coalitions

CONTEXTS = FULL, ALTERNATE, ALONE = range(3)
"""What stood before a stretch when its keys were frozen: everything, every other stretch, or no player."""

# Fitted by regressing the keys of random coalitions on those of the three contexts.
_DECAY, _ALTERNATE_WEIGHT, _ALONE_WEIGHT = 1.8, 0.65, 0.35


class Stretches:
    def __init__(self, owners: Indices) -> None:
        """`owners` holds each token's player, or `FIXED`."""
        opens = np.diff(owners, prepend=FIXED - 1) != 0
        self.of_token: Indices = opens.cumsum() - 1
        self.owners = owners[opens]
        self.played = np.flatnonzero(self.owners != FIXED)
        self._played_before = np.searchsorted(self.played, np.arange(len(self.owners)))
        distances = np.arange(1.0, len(self.played) + 1)
        # Column r weighs the played stretches that stand before the r-th, the nearest most.
        self._nearness = toeplitz(np.zeros(len(distances)), np.append(0.0, distances**-_DECAY))
        self._nearness[:, 1:] /= self._nearness[:, 1:].sum(axis=0)

    def tokens_with(self, played: Indices) -> Indices:
        """The tokens that are left when only these played stretches are present."""
        kept = self.owners == FIXED
        kept[played] = True
        return np.flatnonzero(kept[self.of_token])

    def present(self, coalitions: Coalitions) -> Coalitions:
        """Shape (coalitions, stretches)."""
        return np.asarray(coalitions[:, self.owners] | (self.owners == FIXED))

    def blends(self, coalitions: Coalitions) -> NDArray[np.float64]:
        """Shape (coalitions, stretches, contexts): the weights that stand in for each stretch's true keys.

        They are exact for the first player present, and for every stretch with nothing missing before it.
        """
        absent = ~coalitions[:, self.owners[self.played]]
        missing = np.pad(absent.cumsum(axis=1), ((0, 0), (1, 0)))[:, self._played_before]
        share = missing / np.maximum(self._played_before, 1)
        near = (absent @ self._nearness)[:, self._played_before]
        weights = np.empty((*near.shape, len(CONTEXTS)))
        weights[..., ALONE] = np.where(share == 1, 1, _ALONE_WEIGHT * near * share)
        weights[..., ALTERNATE] = np.minimum(_ALTERNATE_WEIGHT * near, 1 - weights[..., ALONE])
        weights[..., FULL] = 1 - weights[..., ALONE] - weights[..., ALTERNATE]
        return weights
