"""Intervals from estimated variances."""

import numpy as np
from scipy.special import stdtrit

from apportion.games.aggregators import Floats
from apportion.games.checkpoints import checkpoint
from apportion.games.estimator import CONFIDENCE, Estimate

REACH = 1.96
"""Standard errors in half an interval, where they were not estimated from a few samples."""


def with_errors(values: Floats, errors: Floats) -> Estimate:
    return Estimate(values, errors, np.column_stack([values - REACH * errors, values + REACH * errors]))


def with_intervals(values: Floats, variances: Floats, freedom: Floats | float) -> Estimate:
    """Student intervals, for variances that were estimated with these degrees of freedom."""
    errors = np.sqrt(np.maximum(variances, 0.0))
    reach = errors * stdtrit(np.maximum(freedom, 1.0), (1 + CONFIDENCE) / 2)
    return Estimate(values, errors, np.column_stack([values - reach, values + reach]))


def effective_count(terms: Floats) -> Floats:
    """For each column of non-negative terms, how many equal terms would be as concentrated."""
    shares = terms / np.maximum(terms.sum(axis=0), np.finfo(float).tiny)
    checkpoint()
    return np.asarray(1 / np.maximum(np.einsum("ij,ij->j", shares, shares), 1 / max(len(terms), 1)))
