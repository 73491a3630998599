"""A semivalue as the slopes of a linear model of the game."""

from dataclasses import dataclass

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.estimator import Coalitions, Estimate, Task
from apportion.games.toolbox.intervals import with_intervals
from apportion.games.toolbox.least_squares import Features, blocks, fit
from apportion.games.toolbox.sizes import SizeSample


@dataclass(frozen=True)
class Rows:
    """A sample with the empty and the full coalition added, under the estimand's regression kernel."""

    coalitions: Coalitions
    targets: Floats
    log_weights: Floats
    unseen: Floats
    paired: bool

    @classmethod
    def of(cls, task: Task, sample: SizeSample, total: float) -> "Rows":
        ends, targets = ([task.n], [total / 2]) if sample.paired else ([0, task.n], [0.0, total])
        log_kernel = task.aggregator.log_kernel(task.n)
        return cls(
            np.vstack([sample.coalitions, np.arange(task.n) < np.array(ends)[:, None]]),
            np.append(sample.payoffs, targets),
            np.append(log_kernel[sample.sizes] - sample.log_chances, log_kernel[ends]),
            np.append(sample.unseen, np.zeros(len(ends))),
            sample.paired,
        )

    def signs(self) -> Features:
        """Membership as -1 and 1, and a last column for the intercept unless pairing has removed it."""
        signs = self.coalitions.view(np.int8) * np.int8(2) - np.int8(1)
        return signs if self.paired else np.pad(signs, ((0, 0), (0, 1)), constant_values=1)


def linear_estimate(rows: Rows) -> Estimate:
    """The slopes, with jackknife variances."""
    n, features = rows.coalitions.shape[1], rows.signs()
    model = fit(features, rows.targets, rows.log_weights)
    inverse = model.equations.solve(np.eye(features.shape[1]))
    # Payoffs of at most one keep fourth powers within range.
    scale = np.abs(rows.targets).max() or 1.0
    pressures = model.weights * model.residuals * np.sqrt(rows.unseen) / scale
    variances, fourth_powers = np.zeros(n), np.zeros(n)
    for part, block in blocks(features):
        pulls = block @ inverse
        slack = np.maximum(1 - model.weights[part] * np.einsum("ij,ij->i", pulls, block), 1e-6)
        squares = (pulls[:, :n] * (pressures[part] / slack)[:, None]) ** 2
        variances += squares.sum(axis=0)
        fourth_powers += np.einsum("ij,ij->j", squares, squares)
    freedom = 3 * variances**2 / np.maximum(fourth_powers, np.finfo(float).tiny)
    # Two players who were never seen apart could have any difference.
    undetermined = np.sum((model.equations.ridge * inverse[:n]) ** 2, axis=1)
    variances += undetermined * (undetermined > 1e-6)
    return with_intervals(2 * model.coefficients[:n], variances * (2 * scale) ** 2, freedom)
