"""Spending a budget of distinct coalitions on samples that may repeat."""

from collections.abc import Callable

import numpy as np

from apportion.games.checkpoints import checkpoint
from apportion.games.driver import anchor_keys
from apportion.games.estimator import Coalitions
from apportion.games.ledger import pack

# Close to 2^n nearly every draw is a repeat. This many rows per evaluation bounds time and ledger size.
_ROWS_PER_EVALUATION = 8


class Purse:
    """The coalitions paid for so far."""

    def __init__(self, n: int, paid: Coalitions | None = None) -> None:
        self._known = {*anchor_keys(n), *(pack(paid) if paid is not None else ())}

    @property
    def spent(self) -> int:
        return len(self._known)

    def buy(self, draw: Callable[[int, int], Coalitions], available: int, allowance: int) -> Coalitions:
        """The longest run of units that adds at most `allowance` coalitions, as (units, rows, n).

        `draw(start, stop)` makes those units of a sequence of `available`. The first that does not fit ends
        the run and is dropped. The rest would have fitted in any order, so they stay exchangeable and
        their mean is unbiased, although their number depends on what was drawn.
        """
        known, cap = self._known.copy(), self.spent + allowance
        batches: list[Coalitions] = []
        start, wanted = 0, 1
        while start < available:
            batch = draw(start, min(start + wanted, available))
            checkpoint()
            units, rows, n = batch.shape
            keys = pack(batch.reshape(-1, n))
            for unit in range(units):
                known.update(keys[unit * rows : (unit + 1) * rows])
                if len(known) > cap:
                    return np.concatenate([*batches, batch[:unit]])
            batches.append(batch)
            start += units
            wanted = (cap - len(known)) // rows + start // 8 + 2
        return np.concatenate(batches)


def unit_limit(allowance: int, rows: int) -> int:
    """How many units of this many rows are worth drawing."""
    return _ROWS_PER_EVALUATION * allowance // rows
