"""A semivalue as the slopes of a linear model of the game."""

from dataclasses import dataclass

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.estimator import Coalitions, Estimate, Task
from apportion.games.toolbox.intervals import effective_count, with_intervals
from apportion.games.toolbox.least_squares import fit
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

    def linear_features(self) -> Floats:
        """Centred membership, and a last column for the intercept unless pairing has removed it."""
        n = self.coalitions.shape[1]
        features = np.ones((len(self.coalitions), n + (not self.paired)))
        np.subtract(self.coalitions, 0.5, out=features[:, :n])
        return features


def linear_estimate(rows: Rows) -> Estimate:
    """The slopes, with jackknife variances."""
    n, features = rows.coalitions.shape[1], rows.linear_features()
    model = fit(features, rows.targets, rows.log_weights)
    pulls = features @ model.inverse
    slack = np.maximum(1 - model.weights * np.einsum("ij,ij->i", pulls, features), 1e-6)
    residuals = (rows.targets - features @ model.coefficients) / slack
    terms = pulls[:, :n]
    terms *= (model.weights * residuals * np.sqrt(rows.unseen))[:, None]
    terms *= terms
    variances = terms.sum(axis=0) + model.undetermined[:n] * np.ptp(rows.targets) ** 2
    return with_intervals(model.coefficients[:n], variances, 3 * effective_count(terms))
