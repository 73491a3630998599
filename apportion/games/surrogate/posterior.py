"""The prior conditioned on the observed payoffs."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack

from apportion.games.aggregators import Floats
from apportion.games.checkpoints import checkpointed
from apportion.games.surrogate.kernels import size_index
from apportion.games.surrogate.prior import Prior, direct_weights

# Relative to the mean variance. It bounds the condition number, and so what rounding can change.
_JITTER = 1e-8


@dataclass(frozen=True)
class Posterior:
    prior: Prior
    rows: Floats
    payoffs: Floats
    roughness: Floats
    grams: tuple[Floats, ...]
    """One for each of the prior's kernels."""
    precision: Floats
    weights: Floats
    """The posterior mean is the prior's covariance with the rows, times these."""
    with_values: Floats

    @property
    def values(self) -> Floats:
        return self.weights @ self.with_values

    @property
    def misses(self) -> Floats:
        """Each payoff less its prediction from all the others."""
        return self.weights / self.precision.diagonal()

    def refined(self, influence: Floats) -> Floats:
        """After a step of iterative refinement. Where the fit is nearly exact, a variance is a small
        difference of large numbers, and the explicit inverse leaves it to the processor's rounding."""
        covariance = sum(self.grams, np.diag(self.roughness))
        return influence + self.precision @ (self.with_values - covariance @ influence)

    def value_variances(self, influence: Floats) -> Floats:
        """`influence` is `precision @ with_values`: what each payoff counts for in each estimate."""
        frame, sizes = self.prior.frame, size_index(self.rows)
        of_size = (sizes[:, None] == np.arange(len(frame.share))) * 1.0
        counts = of_size.sum(axis=0)
        typical = (self.roughness @ of_size + 0.1 * self.prior.roughness) / (counts + 0.1)
        if frame.owen:
            left = frame.owen.unions.squared_weights - (direct_weights(frame, self.rows) ** 2).sum(axis=0)
            unseen = left * np.average(typical, weights=frame.unseen)
        else:
            unseen = frame.unseen * (1 - counts * frame.share) @ typical
        before = self.prior.value_variances() + self.seen_roughness() + unseen
        return np.asarray(np.maximum(before - (self.with_values * influence).sum(axis=0), 1e-9 * before))

    def seen_roughness(self) -> Floats:
        """The variance that the values would have if the rows' roughness were measurement noise."""
        return self.roughness @ direct_weights(self.prior.frame, self.rows) ** 2


def condition(prior: Prior, rows: Floats, payoffs: Floats, log_roughness: Floats) -> Posterior:
    grams = tuple(kernel.between(rows, rows) for kernel in checkpointed(prior.kernels))
    smooth = sum(grams[1:], grams[0])
    roughness = prior.roughness[size_index(rows)] * np.exp(log_roughness) + _JITTER * smooth.diagonal().mean()
    precision, weights = invert(smooth + np.diag(roughness), payoffs)
    with_values = prior.with_values(rows) + roughness[:, None] * direct_weights(prior.frame, rows)
    return Posterior(prior, rows, payoffs, roughness, grams, precision, weights, with_values)


def invert(covariance: Floats, payoffs: Floats) -> tuple[Floats, Floats]:
    """The inverse, and its product with the payoffs."""
    factor = cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    weights = cho_solve((factor, True), payoffs, check_finite=False)
    half, _ = lapack.dpotri(factor, lower=1, overwrite_c=1)
    return half.T + np.tril(half, -1), weights
