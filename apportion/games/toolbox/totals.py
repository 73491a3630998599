"""Values as weighted sums of payoffs: a coalition counts for its members and against everyone else."""

import numpy as np

from apportion.games.aggregators import Aggregator, Floats
from apportion.games.checkpoints import checkpoint
from apportion.games.estimator import Estimate
from apportion.games.toolbox.intervals import effective_count, with_intervals
from apportion.games.toolbox.sizes import SizeSample


def value_terms(aggregator: Aggregator, sample: SizeSample) -> Floats:
    """Each unit's part in each player's value, divided by the unit's chance."""
    weights = aggregator.log_weights(sample.coalitions.shape[1])
    scale = (1 + sample.paired) * sample.payoffs
    inside = scale * np.exp(weights[sample.sizes - 1] - sample.log_chances)
    outside = scale * np.exp(weights[sample.sizes] - sample.log_chances)
    return np.where(sample.coalitions, inside[:, None], -outside[:, None])


def total_estimate(terms: Floats, known: Floats | float, sample: SizeSample) -> Estimate:
    """The sum of the terms and of what is known exactly, with the variance of a sample stratified by size."""
    checkpoint()
    _, starts, counts = np.unique(sample.sizes, return_index=True, return_counts=True)
    sums = np.add.reduceat(terms, starts)
    checkpoint()
    # Centring a size that has only a few units would cost more in certainty than it removes.
    centred = counts >= 8
    squares = terms - np.repeat(sums * (centred / counts)[:, None], counts, axis=0)
    checkpoint()
    squares *= squares
    squares *= (sample.unseen * np.repeat(counts / (counts - centred), counts))[:, None]
    checkpoint()
    return with_intervals(sums.sum(axis=0) + known, squares.sum(axis=0), 3 * effective_count(squares))
