"""A prompt's tokens in stretches of one owner: the contexts in which they are frozen, and their blends."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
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
Owned = tuple[Sequence[int], Sequence[int]]
"""A prompt's tokens, and the owner of each."""


class Run(NamedTuple):
    """A sequence to compute. The keys of its last tokens go to these rows of the bank."""

    tokens: list[int]
    rows: Indices


class Context(NamedTuple):
    """A coalition's frozen tokens. Each is a weighted sum of rows of the bank."""

    rows: Indices
    weights: NDArray[np.float64]


class Stretches:
    def __init__(
        self, tokens: list[int], owners: Indices, reopen: Reopen, most_rows: int, emptied: Owned = ((), ())
    ) -> None:
        """`owners` holds each token's player, or `FIXED`. Past `most_rows`, the bank does without `ALONE`.

        `emptied` is the prompt with no player, if fillers stand for absent ones. Their tokens follow
        the prompt's.
        """
        opens = np.diff(owners, prepend=FIXED - 1) != 0
        self._owners = owners[opens]
        fillers = _fillers(self._owners, emptied)
        self._filler_lengths = np.array(list(map(len, fillers)), dtype=int)
        self._tokens = np.array([*tokens, *(token for filler in fillers for token in filler)])
        self._of_token = np.append(opens.cumsum() - 1, np.arange(len(fillers)).repeat(self._filler_lengths))
        self._reading_order = np.argsort(self._of_token, kind="stable")
        self._bounds = np.append(np.flatnonzero(opens), len(tokens))
        self._played = np.flatnonzero(self._owners != FIXED)
        self._played_before = np.searchsorted(self._played, np.arange(len(self._owners)))
        distances = np.arange(1.0, len(self._played) + 1)
        # Column r weighs the played stretches that stand before the r-th, the nearest most.
        self._nearness = toeplitz(np.zeros(len(distances)), np.append(0.0, distances**-_DECAY))
        self._nearness[:, 1:] /= self._nearness[:, 1:].sum(axis=0)
        # In so long a prompt, few coalitions leave a stretch with next to nothing before it.
        count, filling = len(self._tokens), len(self._tokens) - len(tokens)
        self._last_context = ALONE if len(CONTEXTS) * count - filling <= most_rows else ALTERNATE
        self._rows = np.arange(count)[:, None] + count * np.minimum(CONTEXTS, self._last_context)
        # The full prompt holds no filler.
        self._rows[:, ALTERNATE:] -= filling
        self._rows[len(tokens) :, FULL] = self._rows[len(tokens) :, ALTERNATE]
        self.bank_rows = count * (self._last_context + 1) - filling
        self._reopens = not filling
        self._alone: dict[int, Run] = {}
        leader: list[int] = []
        for stretch in self._played.tolist() if self._last_context == ALONE else ():
            own = tokens[self._span(stretch)]
            leader = leader if self._reopens and stretch - 1 in self._alone else own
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
            shown = self._shown(kept)
            rows = self._rows[shown, context]
            yield Run(self._tokens[shown].tolist(), rows if context <= self._last_context else rows[:0])
        empty = self._shown(self._owners == FIXED)
        for stretch, (tokens, rows) in self._alone.items():
            yield Run(self._tokens[empty[self._of_token[empty] < stretch]].tolist() + tokens, rows)

    def lengths(self, coalitions: Coalitions) -> Indices:
        return np.asarray(
            np.where(self._present(coalitions), np.diff(self._bounds), self._filler_lengths).sum(1)
        )

    def contexts(self, coalitions: Coalitions) -> Iterator[Context]:
        for present, blend in zip(self._present(coalitions), self.blends(coalitions), strict=True):
            kept = self._shown(present)
            rows, weights = self._rows[kept], blend[self._of_token[kept]]
            if self._alone and self._reopens and present[self._played].any():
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

    def _shown(self, present: NDArray[np.bool_]) -> Indices:
        """The tokens of these stretches and of the others' fillers, in reading order."""
        order = self._reading_order
        return np.asarray(order[present[self._of_token[order]] == (order < self._bounds[-1])])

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


def _fillers(owners: Indices, emptied: Owned) -> list[list[int]]:
    """For each stretch, the tokens that stand for it. A player's come in the same order in both prompts."""
    found: dict[int, list[list[int]]] = defaultdict(list)
    for owner, run in groupby(zip(*emptied, strict=True), lambda token: token[1]):
        if owner != FIXED:
            found[owner].append([token for token, _ in run])
    return [found[owner].pop(0) if found[owner] else [] for owner in owners.tolist()]
