"""Pairwise interaction indices: what two players add together beyond what they add apart."""

import numpy as np

from apportion.games.aggregators import Aggregator, Floats
from apportion.games.estimator import Coalitions, Interaction
from apportion.games.toolbox.least_squares import blocks
from apportion.games.toolbox.subsets import sizes_of


def pair_totals(
    aggregator: Aggregator, coalitions: Coalitions, payoffs: Floats, log_chances: Floats
) -> Floats:
    """The part of each pair's index that these coalitions stand for, as an (n, n) matrix."""
    n, sizes = coalitions.shape[1], sizes_of(coalitions)
    weights = np.pad(aggregator.log_weights(n - 1), 2, constant_values=-np.inf)
    both, one, neither = (payoffs * np.exp(weights[sizes + shift] - log_chances) for shift in range(3))
    products, singles = np.zeros((n, n)), np.zeros(n)
    for rows, block in blocks(coalitions):
        products += (block.T * (both[rows] + 2 * one[rows] + neither[rows])) @ block
        singles += (one[rows] + neither[rows]) @ block
    return np.asarray(products - singles - singles[:, None] + neither.sum())


def strongest(indices: Floats, count: int) -> tuple[Interaction, ...]:
    """The pairs with the largest magnitude, strongest first."""
    first, second = np.triu_indices(len(indices), 1)
    values = indices[first, second]
    # Rounding keeps tied pairs in the same order on every machine.
    ranking = np.argsort(
        -np.round(np.abs(values) / (np.abs(values).max(initial=0.0) or 1.0), 9), kind="stable"
    )
    return tuple(Interaction((int(first[k]), int(second[k])), float(values[k])) for k in ranking[:count])
