"""What the guide gets wrong, as a Gaussian process that a handful of real payoffs can inform.

    real(S) = slope * guide(S) + sum of missed effects in S + texture(S) + crowd(|S|) + roughness(S)

Every variance starts from what guides typically miss, and moves only as far as the payoffs demand. Released
versions conclude with every number here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.checkpoints import checkpointed
from apportion.games.estimator import Coalitions
from apportion.games.surrogate.frame import Frame
from apportion.games.surrogate.kernels import Additive, Crowd, Product, size_index
from apportion.games.surrogate.posterior import invert
from apportion.games.surrogate.prior import direct_weights

SLOPE, TEXTURE, CROWD, ROUGHNESS = range(4)
# In units of the residuals' mean square.
_TEXTURE, _CROWD, _ROUGHNESS, _EFFECTS = 0.6, 1.0, 0.15, 0.6
_SLOPE_ERROR = 0.05
# How many observations each starting variance is worth. Few, for effects: a guide may miss one outright.
_SHARED_WEIGHT, _EFFECT_WEIGHT = 2.0, 0.3
# The share of the discrepancy that falls on the players whom the guide finds strong.
_ON_THE_STRONG = 0.3
_INTERACTION_ORDER = 1.5
_LEAST_RESIDUAL = 0.02
_STEPS = 12


@dataclass(frozen=True)
class FittedGuide:
    """A game whose payoffs and values are both known. `errors` are those of the guide that it stands for."""

    payoffs: Callable[[Coalitions], Floats]
    values: Floats
    errors: Floats


@dataclass(frozen=True)
class Discrepancy:
    """The prior of real(S) - slope * guide(S), in payoff units."""

    frame: Frame
    guide: FittedGuide
    slope: float
    texture: Product
    crowd: Crowd
    shared: Floats
    """The variances of `SLOPE`, `TEXTURE`, `CROWD` and `ROUGHNESS`."""
    effects: Floats
    """The variance of each player's missed effect."""

    def between(self, left: Floats, right: Floats) -> Floats:
        smooth = np.tensordot(self.shared[:ROUGHNESS], self.unit_covariances(left, right), 1)
        return smooth + Additive(self.effects).between(left, right)

    def unit_covariances(self, left: Floats, right: Floats) -> Floats:
        """Of the shared parts before `ROUGHNESS`, at variance one."""
        guided = np.outer(self.guide.payoffs(left > 0), self.guide.payoffs(right > 0))
        return np.stack([guided, self.texture.between(left, right), self.crowd.between(left, right)])

    def with_values(self, rows: Floats) -> Floats:
        return np.asarray(
            self.shared[SLOPE] * np.outer(self.guide.payoffs(rows > 0), self.guide.values)
            + self.shared[TEXTURE] * self.texture.with_values(rows)
            + self.shared[CROWD] * self.crowd.with_values(rows)
            + Additive(self.effects).with_values(rows)
        )

    def value_variances(self) -> Floats:
        return np.asarray(
            self.shared[SLOPE] * self.guide.values**2
            + self.shared[TEXTURE] * self.texture.value_variances()
            + self.shared[CROWD] * self.crowd.value_variances()
            + self.shared[ROUGHNESS] * self.frame.unseen @ self.unit_roughness
            + self.effects
        )

    @property
    def unit_roughness(self) -> Floats:
        """By size. A prompt with no player is unlike any other."""
        return np.append(10.0, self.texture.by_size[1:] ** 2)

    def own(self, rows: Floats) -> tuple[Floats, Floats]:
        variances = self.shared[ROUGHNESS] * self.unit_roughness[size_index(rows)]
        return variances, variances[:, None] * direct_weights(self.frame, rows)

    def canonical(self, coalitions: Coalitions) -> Coalitions:
        return coalitions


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
    start = _starting_prior(frame, guide, guided, payoffs)
    residuals = payoffs - start.slope * guided
    residuals -= residuals.mean()
    units = [*start.unit_covariances(rows, rows), np.diag(start.unit_roughness[size_index(rows)])]
    features, prior = rows - 0.5, start

    def conditioned() -> tuple[Floats, Floats]:
        effects = Additive(prior.effects).between(rows, rows)
        return invert(np.tensordot(prior.shared, units, 1) + effects, residuals)

    for _ in checkpointed(range(_STEPS)):
        precision, weights = conditioned()
        found = np.array([weights @ unit @ weights for unit in units])
        expected = np.array([np.vdot(precision, unit) for unit in units])
        by_player = (weights @ features) ** 2, np.einsum("ij,ij->j", features, precision @ features)
        prior = replace(
            prior,
            shared=_mackay(prior.shared, found, expected, start.shared, _SHARED_WEIGHT),
            effects=_mackay(prior.effects, *by_player, start.effects, _EFFECT_WEIGHT),
        )
    precision, weights = conditioned()
    with_values = prior.with_values(rows) + prior.own(rows)[1]
    before = prior.value_variances()
    variances = np.maximum(
        before - np.einsum("ij,ij->j", with_values, precision @ with_values), 1e-6 * before
    )
    return Correction(prior, prior.slope * guide.values + weights @ with_values, np.sqrt(variances))


def _mackay(variances: Floats, found: Floats, expected: Floats, start: Floats, weight: float) -> Floats:
    """v <- (v^2 found + weight * start) / (v expected + weight): the energy seen per degree of freedom."""
    return (variances**2 * found + weight * start) / (variances * expected + weight)


def _starting_prior(frame: Frame, guide: FittedGuide, guided: Floats, payoffs: Floats) -> Discrepancy:
    n, guided, payoffs = len(guide.values), guided - guided.mean(), payoffs - payoffs.mean()
    slope, slope_variance = _slope(guided, payoffs)
    misses = payoffs - slope * guided
    mean_square = misses @ misses / max(len(misses) - 2, 1) + _LEAST_RESIDUAL**2
    squares = guide.values**2 + 1e-12
    shares = (1 - _ON_THE_STRONG) / n + _ON_THE_STRONG * squares / squares.sum()
    # One more player changes a short prompt most, and a guide is right about the full one.
    amplitude = frame.smooth(1.6 * (1.05 - np.arange(n + 1) / n) ** 0.7)
    texture = Product(frame, np.minimum(_INTERACTION_ORDER * shares, 0.5), np.zeros(n), amplitude)
    crowd = Crowd(frame, 1 + np.exp(-((frame.odds[:, None] - frame.odds) ** 2) / 4.5))
    shared = np.append(slope_variance, mean_square * np.array([_TEXTURE, _CROWD, _ROUGHNESS]))
    return Discrepancy(frame, guide, slope, texture, crowd, shared, _EFFECTS * mean_square * shares)


def _slope(guided: Floats, payoffs: Floats) -> tuple[float, float]:
    """One, until least squares on these centred payoffs clearly say otherwise. And its variance."""
    spread = guided @ guided + 1e-12
    fitted = guided @ payoffs / spread
    variance = np.sum((payoffs - fitted * guided) ** 2) / max(len(payoffs) - 2, 1) / spread + 1e-12
    doubt = (fitted - 1) ** 4 / ((fitted - 1) ** 4 + (9 * variance) ** 2)
    slope = 1 + doubt * (fitted - 1)
    return float(slope), float((_SLOPE_ERROR * slope) ** 2 + doubt * variance + 1e-12)
