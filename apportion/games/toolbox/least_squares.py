"""The one weighted least-squares fit behind every regression estimator."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.blas import dsyrk

from apportion.games.aggregators import Floats
from apportion.games.checkpoints import checkpoint

Features = NDArray[np.int8]
"""Small whole numbers, which keeps a long sample at one byte per cell."""

# Relative to the weight of all rows. It settles only what the sample leaves undetermined.
_RIDGE = 1e-9
_BINDING = np.log(1e6)


def blocks(features: Features | NDArray[np.bool_]) -> Iterator[tuple[slice, Floats]]:
    """The rows as floats, a few hundred at a time."""
    for start in range(0, len(features), 512):
        checkpoint()
        rows = slice(start, start + 512)
        yield rows, features[rows].astype(float)


@dataclass(frozen=True)
class NormalEquations:
    factor: Floats
    constraints: Floats
    ridge: float

    def solve(self, right: Floats, bound: Floats | float = 0.0) -> Floats:
        """The solution at which the constrained rows take the values `bound`."""
        free, pulls = (
            cho_solve((self.factor, False), b, check_finite=False) for b in (right, self.constraints.T)
        )
        return np.asarray(
            free + pulls @ np.linalg.solve(self.constraints @ pulls, bound - self.constraints @ free)
        )


@dataclass(frozen=True)
class Fit:
    coefficients: Floats
    residuals: Floats
    weights: Floats
    """Zero for the rows that are constraints."""
    equations: NormalEquations


def fit(features: Features, targets: Floats, log_weights: Floats, penalties: Floats | float = 0.0) -> Fit:
    """Minimize the weighted squared error. A row of overwhelming weight is met exactly.

    A penalty on a squared coefficient is counted in rows of average weight.
    """
    # The empty and the full coalition can outweigh the rest by any factor, so neither sets the scale.
    relative, width = log_weights - np.partition(log_weights, -3)[-3], features.shape[1]
    binding = relative > _BINDING
    weights = np.exp(np.where(binding, -np.inf, relative)) / np.exp(np.minimum(relative, 0.0)).mean()
    # Constrained rows have no residual, so weighting them too changes nothing but the conditioning.
    roots = np.sqrt(weights + binding)
    gram, right = np.zeros((width, width), order="F"), np.zeros(width)
    for rows, block in blocks(features):
        block *= roots[rows, None]
        gram = dsyrk(1.0, block.T, beta=1.0, c=gram, overwrite_c=True)
        right += (roots[rows] * targets[rows]) @ block
    ridge = _RIDGE * len(targets)
    gram[np.diag_indices(width)] += ridge + penalties
    factor, _ = cho_factor(gram, overwrite_a=True, check_finite=False)
    equations = NormalEquations(factor, features[binding].astype(float), ridge)
    coefficients = equations.solve(right, targets[binding])
    coefficients = equations.solve(right + ridge * coefficients, targets[binding])  # Undoes the ridge's bias.
    return Fit(coefficients, targets - predict(features, coefficients), weights, equations)


def predict(features: Features | NDArray[np.bool_], coefficients: Floats) -> Floats:
    return np.concatenate([block @ coefficients for _, block in blocks(features)])
