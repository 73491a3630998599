"""What the guide gets wrong, as a Gaussian process that a handful of real payoffs can inform.

    real(S) = slope * guide(S) + texture(S) + drift(S) + crowd(|S|) + effects(S) + roughness(S) + missed(S)

Every variance starts from what guides typically miss, and moves only as far as the payoffs demand. Released
versions conclude with every number here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from apportion.games.aggregators import Floats
from apportion.games.checkpoints import checkpointed
from apportion.games.estimator import Coalitions
from apportion.games.surrogate.frame import Frame
from apportion.games.surrogate.kernels import Additive, Crowd, Drift, Kernel, Product, size_index
from apportion.games.surrogate.posterior import invert
from apportion.games.surrogate.prior import direct_weights

# Starting variances, in units of the residuals' mean square.
_TEXTURE, _DRIFT, _CROWD, _ROUGHNESS = 0.4, 0.25, 0.6, 1.0
# The same for plain effects, times the share of the payoffs' variance that the guide leaves unexplained.
_EFFECTS = 1.5
_SLOPE_ERROR = 0.03
# How many observations each starting variance is worth.
_WEIGHT = 4.0
# The share of the discrepancy that falls on the players whom the guide finds strong.
_ON_THE_STRONG = 0.3
_INTERACTION_ORDER = 1.5
_FADING = 0.7
_DRIFT_LENGTH = 2.0
# How many strong players a guide is expected to miss outright.
_MISSED = 0.3
_LEAST_RESIDUAL = 0.02
# Standard errors by which the slope must differ from one to be half believed.
_CLEARLY = 4.0
_STEPS = 12


@dataclass(frozen=True)
class FittedGuide:
    """A game whose payoffs and values are both known. As a kernel: k(S, T) = guide(S) guide(T)."""

    payoffs: Callable[[Coalitions], Floats]
    values: Floats
    errors: Floats
    """From the values of the guide to which it was fitted."""

    def between(self, left: Floats, right: Floats) -> Floats:
        return np.outer(self.payoffs(left > 0), self.payoffs(right > 0))

    def with_values(self, rows: Floats) -> Floats:
        return np.outer(self.payoffs(rows > 0), self.values)

    def value_variances(self) -> Floats:
        return self.values**2


@dataclass(frozen=True)
class Discrepancy:
    """The prior of real(S) - slope * guide(S)."""

    frame: Frame
    slope: float
    kernels: tuple[Kernel, ...]
    by_size: Floats
    """Roughness, like each kernel, before its variance is applied."""
    variances: Floats
    """One for each kernel, and that of roughness last."""
    missed: Additive

    def between(self, left: Floats, right: Floats) -> Floats:
        return self._total(lambda kernel: kernel.between(left, right))

    def with_values(self, rows: Floats) -> Floats:
        return self._total(lambda kernel: kernel.with_values(rows))

    def value_variances(self) -> Floats:
        rough = self.variances[-1] * self.frame.unseen @ self.by_size
        return np.asarray(self._total(lambda kernel: kernel.value_variances()) + rough)

    def own(self, rows: Floats) -> tuple[Floats, Floats]:
        variances = self.variances[-1] * self.by_size[size_index(rows)]
        return variances, variances[:, None] * direct_weights(self.frame, rows)

    def canonical(self, coalitions: Coalitions) -> Coalitions:
        return coalitions

    def _total(self, of: Callable[[Kernel], Floats]) -> Floats:
        scaled = (
            variance * of(kernel) for variance, kernel in zip(self.variances, self.kernels, strict=False)
        )
        return np.asarray(sum(checkpointed(scaled), of(self.missed)))


@dataclass(frozen=True)
class Correction:
    prior: Discrepancy
    values: Floats
    """Of the real game."""
    errors: Floats
    """What the discrepancy leaves open. The guide's own errors come on top."""


def correct(frame: Frame, guide: FittedGuide, coalitions: Coalitions, payoffs: Floats) -> Correction:
    """The payoffs have a spread of about one."""
    rows, guided = coalitions.astype(float), guide.payoffs(coalitions)
    prior = start = _starting_prior(frame, guide, guided, payoffs)
    residuals = payoffs - start.slope * guided
    residuals -= residuals.mean()
    grams = [*(one.between(rows, rows) for one in start.kernels), np.diag(start.by_size[size_index(rows)])]
    features = start.missed.features(rows)
    for step in checkpointed(range(_STEPS + 1)):
        covariance = np.tensordot(prior.variances, grams, 1) + prior.missed.between(rows, rows)
        precision, weights = invert(covariance, residuals)
        information = np.einsum("ij,ij->j", features, precision @ features)
        missed, undecided = _spike_and_slab(prior.missed.variances, weights @ features, information)
        if step < _STEPS:
            found, expected = np.array(
                [[weights @ one @ weights, np.vdot(precision, one)] for one in grams]
            ).T
            variances = _mackay(prior.variances, found, expected, start.variances)
            prior = replace(
                prior, variances=variances, missed=Additive((prior.missed.variances + missed) / 2)
            )
    with_values, before = prior.with_values(rows) + prior.own(rows)[1], prior.value_variances()
    after = np.maximum(before - np.einsum("ij,ij->j", with_values, precision @ with_values), 1e-6 * before)
    # The variances themselves are known only roughly from few payoffs.
    caution = 1 + 2 / max(len(rows) - 2, 1)
    return Correction(
        replace(prior, missed=Additive(prior.missed.variances + undecided)),
        prior.slope * guide.values + weights @ with_values,
        np.sqrt((after + undecided) * caution),
    )


def _mackay(variances: Floats, found: Floats, expected: Floats, start: Floats) -> Floats:
    """v <- (v^2 found + weight start) / (v expected + weight): the energy seen per degree of freedom."""
    return (variances**2 * found + _WEIGHT * start) / (variances * expected + _WEIGHT)


def _spike_and_slab(variances: Floats, pulls: Floats, information: Floats) -> tuple[Floats, Floats]:
    """Each missed effect is zero, or else has variance one. With pull q and information s apart from its own
    variance, the odds that it is not zero are prior odds * exp(q^2 / 2(1 + s)) / sqrt(1 + s).

    Returns the Gaussian variance that gives the same posterior mean, and the variance that this leaves out.
    """
    free = np.maximum(1 - variances * information, 1e-9)
    q, s = pulls / free, information / free
    chance = expit(np.log(_MISSED / len(q)) + (q**2 / (1 + s) - np.log1p(s)) / 2)
    return chance / (1 + s * (1 - chance)), chance * (1 - chance) * (q / (1 + s)) ** 2


def _starting_prior(frame: Frame, guide: FittedGuide, guided: Floats, payoffs: Floats) -> Discrepancy:
    n, guided, payoffs = len(guide.values), guided - guided.mean(), payoffs - payoffs.mean()
    slope, slope_variance = _slope(guided, payoffs)
    misses = payoffs - slope * guided
    mean_square = misses @ misses / max(len(misses) - 2, 1) + _LEAST_RESIDUAL**2
    squares = guide.values**2 + 1e-12
    shares = (1 - _ON_THE_STRONG) / n + _ON_THE_STRONG * squares / squares.sum()
    # One more player changes a short prompt most, and a guide is right about the full one.
    amplitude = (1.05 - np.arange(n + 1) / n) ** _FADING
    alike = np.exp(-(((frame.odds[:, None] - frame.odds) / _DRIFT_LENGTH) ** 2))
    kernels = (
        guide,
        Product(frame, np.minimum(_INTERACTION_ORDER * shares, 0.5), np.zeros(n), frame.smooth(amplitude)),
        Drift(frame, 4 * shares, frame.smooth(alike * np.outer(amplitude, amplitude))),
        Crowd(frame, 1 + alike),
        Additive(4 * shares),
    )
    # A prompt with no player is unlike any other.
    by_size = np.append(10.0, amplitude[1:] ** 2)
    effects = _EFFECTS * min(mean_square / (payoffs.var() + 1e-12), 1.0)
    variances = np.append(
        slope_variance, mean_square * np.array([_TEXTURE, _DRIFT, _CROWD, effects, _ROUGHNESS])
    )
    return Discrepancy(frame, slope, kernels, by_size, variances, Additive(np.zeros(n)))


def _slope(guided: Floats, payoffs: Floats) -> tuple[float, float]:
    """One, until least squares on these centred payoffs clearly say otherwise. And its variance."""
    spread = guided @ guided + 1e-12
    fitted = guided @ payoffs / spread
    variance = np.sum((payoffs - fitted * guided) ** 2) / max(len(payoffs) - 2, 1) / spread + 1e-12
    doubt = (fitted - 1) ** 4 / ((fitted - 1) ** 4 + (_CLEARLY**2 * variance) ** 2)
    slope = 1 + doubt * (fitted - 1)
    return float(slope), float((_SLOPE_ERROR * slope) ** 2 + doubt * variance + 1e-12)
