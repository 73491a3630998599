"""The coalitions of each round: first for a typical game, then for the one that has been fitted."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from apportion.games.aggregators import Aggregator, Floats
from apportion.games.estimator import Coalitions
from apportion.games.ledger import pack, unpack
from apportion.games.surrogate.design import choose
from apportion.games.surrogate.frame import frame_of
from apportion.games.surrogate.kernels import Product, size_index
from apportion.games.surrogate.posterior import Posterior
from apportion.games.surrogate.prior import Hyperparameters, Prior, direct_weights, prior_of
from apportion.games.toolbox.observed import ends
from apportion.games.toolbox.sizes import log_importance, with_complements
from apportion.games.toolbox.subsets import random_subsets
from apportion.games.toolbox.unions import unions_of

_PROPOSALS = 256
_GRID = 0.25


@dataclass(frozen=True)
class _Typical:
    """All players equally relevant. If paired, only a payoff less its complement's is modelled."""

    kernel: Product
    paired: bool

    def between(self, left: Floats, right: Floats) -> Floats:
        alike = self.kernel.between(left, right)
        return (alike - np.exp(-2 * self.kernel.relevance.sum()) / alike) / 2 if self.paired else alike

    def with_values(self, rows: Floats) -> Floats:
        return self.kernel.with_values(rows)

    def own(self, rows: Floats) -> tuple[Floats, Floats]:
        return np.full(len(rows), 0.01), np.zeros_like(rows)

    def canonical(self, coalitions: Coalitions) -> Coalitions:
        return coalitions ^ coalitions[:, :1] if self.paired else coalitions


@dataclass(frozen=True)
class _Fitted:
    prior: Prior
    roughness: Floats
    """By size."""

    @classmethod
    def coarse(cls, fit: Posterior, tuned: Hyperparameters) -> "_Fitted":
        """With every number rounded. Payoffs from another processor differ in their last digits, and one
        different pick would change all the later ones."""
        importance = _rounded(np.sqrt(tuned.importance), _GRID / 4) ** 2
        rounded = Hyperparameters(_rounded(tuned.players), _rounded(tuned.shared), tuned.rows, importance)
        prior = prior_of(fit.prior.frame, rounded, fit.rows)
        level = np.log(fit.roughness / fit.prior.roughness[size_index(fit.rows)]).mean()
        level, least = np.exp(_rounded(np.array([level, np.log(fit.roughness.min())])))
        return cls(prior, level * prior.roughness + least)

    def between(self, left: Floats, right: Floats) -> Floats:
        return self.prior.between(left, right)

    def with_values(self, rows: Floats) -> Floats:
        return self.prior.with_values(rows)

    def own(self, rows: Floats) -> tuple[Floats, Floats]:
        variances = self.roughness[size_index(rows)]
        return variances, variances[:, None] * direct_weights(self.prior.frame, rows)

    def canonical(self, coalitions: Coalitions) -> Coalitions:
        return coalitions


def _rounded(numbers: Floats, step: float = _GRID) -> Floats:
    return np.asarray(step * np.round(numbers / step))


def _proposals(n: int, aggregator: Aggregator, rng: np.random.Generator) -> Coalitions:
    """Sizes that matter to the estimand, a few of any size, and some with one player alone in or out."""
    mass = np.exp((logs := log_importance(aggregator, n)) - logs.max())
    sizes = 1 + rng.choice(n - 1, _PROPOSALS, p=0.6 * mass / mass.sum() + 0.4 / (n - 1))
    drawn = random_subsets(n, sizes, rng)
    if aggregator.unions:
        # Owen values weigh only coalitions that split at most one union, but the others inform more players.
        drawn[::2] = unions_of(aggregator.unions).orders(len(sizes[::2]), rng) < sizes[::2, None]
    return np.vstack([drawn, with_complements(np.eye(n, dtype=bool)[rng.permutation(n)[:48]])])


@lru_cache(maxsize=32)
def opening(
    n: int, count: int, aggregator: Aggregator, relevance: float, seed: int = 0, alone_first: bool = False
) -> Coalitions:
    """At most `count` coalitions. No payoff is needed, so jobs share them, each shuffling the players."""
    rng, paired = np.random.default_rng(seed), aggregator.symmetric and count >= 2 * n
    kernel = Product(frame_of(n, aggregator), np.full(n, relevance), np.zeros(n), np.ones(n + 1))
    alone = np.eye(n if paired and alone_first else 0, n, dtype=bool)
    known, units = (np.vstack([ends(n)[:1], alone]), count // 2 - len(alone)) if paired else (ends(n), count)
    propose = partial(_proposals, n, aggregator, rng)
    chosen = np.vstack([alone, choose(_Typical(kernel, paired), known, units, propose, max(8, n // 8))])
    return with_complements(chosen) if paired else chosen


def follow_up(
    fit: Posterior, tuned: Hyperparameters, count: int, aggregator: Aggregator, rng: np.random.Generator
) -> Coalitions:
    """Pairs are offered but not required: the fit knows where the game is rough, and may favour one side."""
    n, known, belief = fit.rows.shape[1], fit.rows > 0, _Fitted.coarse(fit, tuned)
    return choose(
        belief, known, count, lambda: with_complements(_proposals(n, aggregator, rng)), max(32, n // 2)
    )


def probes(known: Coalitions, count: int, rng: np.random.Generator) -> Coalitions:
    """For a game that has looked separable: each player alone out, then alone in, then any size."""
    n, wanted = known.shape[1], len(known) + count
    alone = np.eye(n, dtype=bool)[rng.permutation(n)]
    keys = dict.fromkeys(pack(np.vstack([known, ~alone, alone])))
    while len(keys) < wanted:
        keys.update(dict.fromkeys(pack(random_subsets(n, rng.integers(1, n, 2 * count + _PROPOSALS), rng))))
    return unpack(list(keys)[len(known) : wanted], n)
