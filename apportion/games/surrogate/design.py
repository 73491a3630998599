"""Choosing the coalitions whose payoffs will say most about the values.

Alike players make many candidates equally good, and which of them rounding favours depends on the processor.
So every comparison here counts near as equal, and then takes the earlier candidate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from apportion.games.aggregators import Floats, Integers
from apportion.games.checkpoints import checkpointed
from apportion.games.estimator import Coalitions
from apportion.games.ledger import pack

# Relative. Far above rounding, and far below any difference that matters.
_TIE = 1e-6


class Belief(Protocol):
    """A Gaussian process over the payoffs of rows of zeros and ones."""

    def between(self, left: Floats, right: Floats) -> Floats: ...

    def with_values(self, rows: Floats) -> Floats: ...

    def own(self, rows: Floats) -> tuple[Floats, Floats]:
        """The variance that each row shares with no other, and that part's covariance with the values."""

    def canonical(self, coalitions: Coalitions) -> Coalitions:
        """One representative of the coalitions that count as the same observation."""


@dataclass
class _Knowledge:
    """The rows chosen so far, their Cholesky factor, and their whitened covariance with the values."""

    rows: Floats
    factor: Floats
    explained: Floats

    @classmethod
    def of(cls, belief: Belief, known: Coalitions) -> "_Knowledge":
        rows = known.astype(float)
        variances, direct = belief.own(rows)
        factor: Floats = cholesky(belief.between(rows, rows) + np.diag(variances), lower=True)
        return cls(rows, factor, solve_triangular(factor, belief.with_values(rows) + direct, lower=True))

    def whiten(self, columns: Floats, transposed: bool = False) -> Floats:
        return solve_triangular(
            self.factor, columns, lower=True, trans="T" if transposed else "N", check_finite=False
        )


def choose(
    belief: Belief, known: Coalitions, count: int, propose: Callable[[], Coalitions], batch: int
) -> Coalitions:
    """Greedily add the `count` coalitions that most reduce the summed variance of the values.

    Each batch is taken from fresh proposals, some of them also turned towards what is least known.
    """
    knowledge = _Knowledge.of(belief, known)
    taken = set(pack(belief.canonical(known)))
    while (missing := len(known) + count - len(knowledge.rows)) > 0:
        proposals = propose()
        pool = belief.canonical(np.vstack([proposals, _sharpened(belief, knowledge, proposals[::3])]))
        fresh = {key: row for row, key in enumerate(pack(pool)) if key not in taken}
        if fresh:
            size = min(missing, len(fresh), max(batch, len(knowledge.rows) // 12))
            knowledge = _extended(belief, knowledge, pool[list(fresh.values())].astype(float), size)
            taken.update(pack(knowledge.rows[-size:] > 0))
    return knowledge.rows[len(known) :] > 0


def choose_among(
    belief: Belief, known: Coalitions, pool: Coalitions, count: int, prices: Floats
) -> Coalitions:
    """The same from one pool of new coalitions, taking first those that reduce it most for their price."""
    knowledge = _extended(belief, _Knowledge.of(belief, known), pool.astype(float), count, prices)
    return knowledge.rows[len(known) :] > 0


def _sharpened(belief: Belief, knowledge: _Knowledge, coalitions: Coalitions) -> Coalitions:
    """Power iteration: keep each size, and take the players whose values the coalition would inform most.

    Among many players, random coalitions are far from orthogonal, and no pool of them is large enough.
    """
    sizes, slopes = (
        coalitions.sum(axis=1, keepdims=True),
        knowledge.whiten(knowledge.explained, transposed=True),
    )
    for _ in checkpointed(range(3)):
        rows = coalitions.astype(float)
        at_first = belief.with_values(rows)
        informed = at_first - belief.between(rows, knowledge.rows) @ slopes
        centred = rows - rows.mean(axis=1, keepdims=True)
        # Any coalition informs its own members most. Removing most of that lets the iteration move.
        informed -= 0.7 * centred * ((informed * centred).sum(axis=1) / (centred**2).sum(axis=1))[:, None]
        coalitions = _largest(informed, sizes, _TIE * np.abs(at_first).max(axis=1, keepdims=True))
    return coalitions


def _largest(scores: Floats, counts: Integers, tolerances: Floats) -> Coalitions:
    """In each row, that many players with the largest scores."""
    gaps = scores - np.take_along_axis(np.sort(scores, axis=1), -counts, axis=1)
    above, tied = gaps > tolerances, np.abs(gaps) <= tolerances
    return np.asarray(above | tied & (tied.cumsum(axis=1) <= counts - above.sum(axis=1, keepdims=True)))


def _extended(
    belief: Belief, knowledge: _Knowledge, pool: Floats, count: int, prices: Floats | float = 1.0
) -> _Knowledge:
    own, direct = belief.own(pool)
    shared = knowledge.whiten(belief.between(knowledge.rows, pool))
    covariance = belief.between(pool, pool) + np.diag(own) - shared.T @ shared
    informed = belief.with_values(pool) + direct - shared.T @ knowledge.explained
    variances, gains = covariance.diagonal().copy(), np.einsum("ij,ij->i", informed, informed)
    columns, explained = np.zeros((count, len(pool))), np.zeros((count, pool.shape[1]))
    picks: list[int] = []
    for k in checkpointed(range(count)):
        scores = gains / np.maximum(variances, own) / prices
        scores[picks] = -np.inf
        picks.append(pick := int(np.argmax(scores >= (best := scores.max()) - _TIE * abs(best))))
        spread = np.sqrt(max(variances[pick], own[pick]))
        columns[k] = (covariance[pick] - columns[:k, pick] @ columns[:k]) / spread
        explained[k] = (informed[pick] - columns[:k, pick] @ explained[:k]) / spread
        overlap = informed @ explained[k] - (explained[:k] @ explained[k]) @ columns[:k]
        gains += columns[k] * (columns[k] * (explained[k] @ explained[k]) - 2 * overlap)
        variances -= columns[k] ** 2
    corner = np.zeros((len(knowledge.rows), count))
    return _Knowledge(
        np.vstack([knowledge.rows, pool[picks]]),
        np.block([[knowledge.factor, corner], [shared[:, picks].T, np.tril(columns[:, picks].T)]]),
        np.vstack([knowledge.explained, explained]),
    )
