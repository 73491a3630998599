"""An explicit game: the snapshot holds every payoff."""

from typing import Any

import numpy as np

from apportion.backends.declarations import TableModel
from apportion.games.aggregators import Floats
from apportion.games.estimator import Coalitions


class Table:
    def __init__(self, declaration: TableModel) -> None:
        """There is nothing to load."""

    def describe(self) -> dict[str, Any]:
        return {"revision": "1", "dtype": "float64"}

    def usage(self) -> dict[str, int]:
        return {}

    def look_up(self, payoffs: Floats, coalitions: Coalitions) -> Floats:
        return payoffs[coalitions @ (1 << np.arange(coalitions.shape[1]))]
