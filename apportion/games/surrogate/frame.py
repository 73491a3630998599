"""Everything that depends only on the number of players and the estimand."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from apportion.games.aggregators import Aggregator, Floats, log_binomial
from apportion.games.surrogate.owen import OwenFrame
from apportion.games.toolbox.unions import size_values, unions_of


class Frame(NamedTuple):
    """Arrays over the sizes 0 to n, unless stated."""

    nodes: Floats
    """Joining probabilities."""
    mixing: Floats
    """Shape (n, nodes). `h @ mixing` weighs the nodes so that they draw size s with h(s) times its weight."""
    joining: Floats
    """The estimand's weight on reaching each size by joining."""
    leaving: Floats
    """Its weight on each size before joining."""
    member: Floats
    """What one coalition's payoff counts for in a member's value."""
    outsider: Floats
    """The same for a player outside it, negated."""
    unseen: Floats
    """The variance of one value if all coalitions of a size had independent unit noise."""
    share: Floats
    """One coalition's share of its size."""
    odds: Floats
    """The log odds of being present."""
    profile: Floats
    """Shape (n + 1, 4): a tilt, a bend and a peak at each end, from which amplitudes by size are built."""
    position: Floats
    """Shape (n, 4): how close each player is to either end of the text."""
    owen: OwenFrame | None
    """Set where players form unions. The values are then Owen's, and the arrays above are Shapley's."""

    @property
    def size_values(self) -> Floats:
        """The values of the game that pays 1 at each size: a column for each player, or one for all."""
        return size_values(self.owen.unions) if self.owen else (self.joining - self.leaving)[:, None]

    def smooth(self, by_size: Floats) -> Floats:
        """The nearest amplitudes by size, or covariances between sizes, that the closed forms can take."""
        if not self.owen:
            return by_size
        once = self.owen.smooth(by_size)
        return once if once.ndim == 1 else self.owen.smooth(once.T)


@lru_cache(maxsize=16)
def frame_of(n: int, aggregator: Aggregator) -> Frame:
    sizes, order = np.arange(n + 1.0), np.arange(n)
    tilt, log_counts = 2 * sizes / n - 1, log_binomial(n, sizes)
    weights, log_weights = aggregator.size_weights(n), aggregator.log_weights(n)
    joining, leaving = np.append(0.0, weights), np.append(weights, 0.0)
    member, outsider = np.append(0.0, np.exp(log_weights)), np.append(np.exp(log_weights), 0.0)
    nodes, plain = _nodes(n, aggregator)
    return Frame(
        nodes=nodes,
        mixing=mixing(weights, nodes, plain),
        joining=joining,
        leaving=leaving,
        member=member,
        outsider=outsider,
        unseen=joining * member + leaving * outsider,
        share=np.exp(-log_counts),
        odds=np.log((sizes + 0.5) / (n - sizes + 0.5)),
        profile=np.column_stack([tilt, tilt**2 - 1 / 3, 2 / (2 + sizes), 2 / (2 + n - sizes)]),
        position=np.column_stack([order == 0, order == n - 1, 1 / (1 + order), 1 / (n - order)]),
        owen=OwenFrame(unions_of(aggregator.unions)) if aggregator.unions else None,
    )


def _nodes(n: int, aggregator: Aggregator) -> tuple[Floats, Floats]:
    """Probabilities about one binomial spread apart, and the weights that give the estimand itself."""
    count = int(2.5 * n**0.5) + 2
    nodes, weights = aggregator.quadrature(count)
    if len(nodes) > 1:
        return nodes, weights
    steps = np.arange(count) - count // 2
    spread = min(1 / np.sqrt(n * nodes[0] * (1 - nodes[0])), 1.0)
    return expit(logit(nodes[0]) + 8 * spread * steps / count), (steps == 0).astype(float)


def mixing(size_weights: Floats, nodes: Floats, plain: Floats) -> Floats:
    """Least-squares weights on binomials, corrected so that a constant amplitude gives `plain` exactly."""
    others = len(size_weights) - 1
    sizes = np.arange(others + 1.0)[:, None]
    binomials = np.exp(
        log_binomial(others, sizes) + sizes * np.log(nodes) + (others - sizes) * np.log1p(-nodes)
    )
    normal = binomials.T @ binomials + 1e-7 * np.eye(len(nodes))
    fitted = size_weights[:, None] * np.linalg.solve(normal, binomials.T).T
    return np.asarray(fitted + np.outer(size_weights, plain - fitted.sum(axis=0)))
