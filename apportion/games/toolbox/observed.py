"""A sample without its repeats."""

from collections.abc import Sequence

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.estimator import Coalitions, Round
from apportion.games.ledger import pack


def ends(n: int) -> Coalitions:
    """The empty and the full coalition."""
    return np.repeat([[False], [True]], n, axis=1)


def observations(n: int, total: float, rounds: Sequence[Round]) -> tuple[Coalitions, Floats]:
    """Each distinct coalition and its payoff, starting with the empty and the full one."""
    coalitions = np.vstack([ends(n), *(one.coalitions for one in rounds)])
    payoffs = np.concatenate([[0.0, total], *(one.payoffs for one in rounds)])
    keys = pack(coalitions)
    first = sorted(dict(zip(reversed(keys), reversed(range(len(keys))), strict=True)).values())
    return coalitions[first], payoffs[first]
