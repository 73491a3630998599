"""What coalitions cost. The unit is a pass: the work of playing the full coalition once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from apportion.games.aggregators import Floats, Integers


@dataclass(frozen=True)
class Prices:
    fixed: float
    """Of the empty coalition."""
    players: Floats
    """What each player adds."""
    documents: Integers
    """Equal for players that are best kept together."""

    def of(self, coalitions: NDArray[np.bool_]) -> Floats:
        return np.asarray(self.fixed + coalitions @ self.players)

    @property
    def typical(self) -> float:
        """Of a coalition with half of the players."""
        return self.fixed + float(self.players.sum()) / 2
