"""A prompt's tokens in stretches of one owner: the contexts in which they are frozen, and their blends."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import toeplitz

from apportion.backends.local.attention import Indices
from apportion.backends.local.tree import shared_length
from apportion.backends.marks import FIXED
from apportion.games.estimator import Coalitions

CONTEXTS = FULL, ALTERNATE, ALONE = range(3)
"""What stood before a stretch when its keys were frozen: everything, every other stretch, or no player."""

# Read off a regression of random coalitions' keys on those of the three contexts. The optimum is flat.
_DECAY, _ALTERNATE_WEIGHT, _ALONE_WEIGHT = 1.5, 0.7, 0.5

Reopen = Callable[[list[int], list[int]], list[int]]
"""A stretch's tokens when it takes the place of another, and so loses its separator."""


class Run(NamedTuple):
    """A sequence to compute. The keys of its last tokens go to these rows of the bank."""

    tokens: list[int]
    rows: Indices


class Context(NamedTuple):
    """A coalition's frozen tokens. Each is a weighted sum of rows of the bank."""

    rows: Indices
    weights: NDArray[np.float64]


class Stretches:
    def __init__(self, tokens: list[int], owners: Indices, reopen: Reopen, most_rows: int) -> None:
        """`owners` holds each token's player, or `FIXED`. Past `most_rows`, the bank does without `ALONE`."""
        opens = np.diff(owners, prepend=FIXED - 1) != 0
        self._tokens, self._of_token, self._owners = np.array(tokens), opens.cumsum() - 1, owners[opens]
        self._bounds = np.append(np.flatnonzero(opens), len(tokens))
        self._played = np.flatnonzero(self._owners != FIXED)
        self._played_before = np.searchsorted(self._played, np.arange(len(self._owners)))
        distances = np.arange(1.0, len(self._played) + 1)
        # Column r weighs the played stretches that stand before the r-th, the nearest most.
        self._nearness = toeplitz(np.zeros(len(distances)), np.append(0.0, distances**-_DECAY))
        self._nearness[:, 1:] /= self._nearness[:, 1:].sum(axis=0)
        # In so long a prompt, few coalitions leave a stretch with next to nothing before it.
        self._last_context = ALONE if len(CONTEXTS) * len(tokens) <= most_rows else ALTERNATE
        self._rows = np.arange(len(tokens))[:, None] + len(tokens) * np.minimum(CONTEXTS, self._last_context)
        self.bank_rows = len(tokens) * (self._last_context + 1)
        self._alone: dict[int, Run] = {}
        leader: list[int] = []
        for stretch in self._played.tolist() if self._last_context == ALONE else ():
            own = tokens[self._span(stretch)]
            leader = leader if stretch - 1 in self._alone else own
            self._alone[stretch] = self._as_first(stretch, own if leader is own else reopen(own, leader))

    def runs(self) -> Iterator[Run]:
        """The full prompt, the one with no player, and then the rest of what the bank holds."""
        played = self._played
        for context, present in (
            (FULL, played),
            (ALONE, played[:0]),
            (ALTERNATE, played[::2]),
            (ALTERNATE, played[1::2]),
        ):
            kept = self._owners == FIXED
            kept[present] = True
            rows = self._rows[kept[self._of_token], context]
            yield Run(
                self._tokens[kept[self._of_token]].tolist(),
                rows if context <= self._last_context else rows[:0],
            )
        fixed = np.flatnonzero(self._owners[self._of_token] == FIXED)
        for stretch, (tokens, rows) in self._alone.items():
            yield Run(self._tokens[fixed[fixed < self._bounds[stretch]]].tolist() + tokens, rows)

    def lengths(self, coalitions: Coalitions) -> Indices:
        return np.asarray(self._present(coalitions) @ np.diff(self._bounds))

    def contexts(self, coalitions: Coalitions) -> Iterator[Context]:
        for present, blend in zip(self._present(coalitions), self.blends(coalitions), strict=True):
            kept = np.flatnonzero(present[self._of_token])
            rows, weights = self._rows[kept], blend[self._of_token[kept]]
            if self._alone and present[self._played].any():
                first = int(self._played[present[self._played].argmax()])
                start, end = np.searchsorted(kept, self._bounds[first : first + 2])
                alone = self._alone[first].rows[:, None].repeat(len(CONTEXTS), axis=1)
                rows = np.vstack([rows[:start], alone, rows[end:]])
                weights = np.vstack([weights[:start], weights[[start] * len(alone)], weights[end:]])
            yield Context(rows, weights)

    def blends(self, coalitions: Coalitions) -> NDArray[np.float64]:
        """Shape (coalitions, stretches, contexts): the weights that stand in for each stretch's true keys.

        They are exact for the first player present, and for every stretch with nothing missing before it.
        """
        absent = ~coalitions[:, self._owners[self._played]]
        missing = np.pad(absent.cumsum(axis=1), ((0, 0), (1, 0)))[:, self._played_before]
        share = missing / np.maximum(self._played_before, 1)
        near = (absent @ self._nearness)[:, self._played_before]
        weights = np.empty((*near.shape, len(CONTEXTS)))
        weights[..., ALONE] = np.where(share == 1, 1, _ALONE_WEIGHT * near * share)
        weights[..., ALTERNATE] = np.minimum(_ALTERNATE_WEIGHT * near, 1 - weights[..., ALONE])
        weights[..., FULL] = 1 - weights[..., ALONE] - weights[..., ALTERNATE]
        return weights

    def _present(self, coalitions: Coalitions) -> Coalitions:
        return np.asarray(coalitions[:, self._owners] | (self._owners == FIXED))

    def _span(self, stretch: int) -> slice:
        return slice(*self._bounds[stretch : stretch + 2])

    def _as_first(self, stretch: int, tokens: list[int]) -> Run:
        """Where it then begins with other tokens, those get rows of their own, and blends do without them."""
        rows = self._rows[self._span(stretch)]
        same = shared_length(tokens[::-1], self._tokens[self._span(stretch)][::-1].tolist())
        own = self.bank_rows + np.arange(len(tokens) - same)
        self.bank_rows += len(own)
        rows[: len(rows) - same, ALONE] = rows[: len(rows) - same, ALTERNATE]
        return Run(tokens, np.concatenate([own, rows[len(rows) - same :, ALONE]]))
