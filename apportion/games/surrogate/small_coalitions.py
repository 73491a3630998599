"""A design for games in which a coalition costs by its size, and small ones say much: a classifier's words.

Its log-odds level off once a few telling words are present, so half a text rarely shows what one word does.
"""

import numpy as np

from apportion.games.estimator import Coalitions
from apportion.games.ledger import pack, unpack
from apportion.games.toolbox.subsets import random_subsets

_SKEW = 3
MEAN_SHARE = 1 / (_SKEW + 1)
"""Of the players, in a coalition of more than one."""
# With fewer players or more evaluations each, the usual design is affordable and more accurate.
FEWEST_PLAYERS, _MOST_PER_PLAYER = 40, 16


def suits(n: int, budget: int) -> bool:
    return n >= FEWEST_PLAYERS and 2 * n <= budget <= _MOST_PER_PLAYER * n


def mostly_small(n: int, count: int, rng: np.random.Generator) -> Coalitions:
    """Each player alone, then distinct coalitions whose share of the players is a uniform number cubed."""
    keys = dict.fromkeys(pack(np.eye(n, dtype=bool)))
    while (missing := count - len(keys)) > 0:
        evenly = (np.arange(missing) + rng.random(missing)) / missing
        sizes = 2 + ((n - 2) * evenly**_SKEW).astype(int)
        keys.update(dict.fromkeys(pack(random_subsets(n, sizes, rng))))
    return unpack(list(keys), n)
