"""The one weighted least-squares fit behind every regression estimator."""

from dataclasses import dataclass

import numpy as np

from apportion.games.aggregators import Floats

# Relative to the mean weight of a coefficient. It settles only what the sample leaves undetermined.
_RIDGE = 1e-10


@dataclass(frozen=True)
class Fit:
    coefficients: Floats
    inverse: Floats
    """Maps a row's weighted features to its pull on the coefficients."""
    weights: Floats
    """Zero for the rows that are constraints."""
    ridge: float

    @property
    def undetermined(self) -> Floats:
        """For each coefficient, the share of it that the rows say nothing about."""
        return np.asarray(np.sum((self.ridge * self.inverse) ** 2, axis=0))


def fit(features: Floats, targets: Floats, log_weights: Floats) -> Fit:
    """Minimize the weighted squared error. A row of infinite weight is met exactly."""
    binding = np.isposinf(log_weights)
    weights = np.zeros(len(targets))
    weights[~binding] = np.exp(log_weights[~binding] - log_weights[~binding].max())
    scaled = features * np.sqrt(weights)[:, None]
    gram = scaled.T @ scaled
    width, constraints = len(gram), features[binding]
    scale = float(np.trace(gram)) / width
    system = np.zeros((width + len(constraints),) * 2)
    system[:width, :width] = gram + _RIDGE * scale * np.eye(width)
    system[width:, :width] = scale * constraints
    system[:width, width:] = scale * constraints.T
    solver = np.linalg.inv(system)[:width]
    coefficients = np.zeros(width)
    for _ in range(2):  # The second pass removes the ridge's bias and the inverse's rounding.
        residuals = targets - features @ coefficients
        coefficients += solver @ np.append((weights * residuals) @ features, scale * residuals[binding])
    return Fit(coefficients, solver[:, :width], weights, _RIDGE * scale)
