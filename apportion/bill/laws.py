"""A quantity as a sum of amounts times rates, and how each measured job corrects the rates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_ITERATIONS = 8
_FURTHEST = 12
# This share of the first guess's doubt comes back with each job, so that rates follow a change.
_FORGETTING = 0.02


class Guess(NamedTuple):
    rate: float
    spread: float
    """The standard deviation of its logarithm."""
    joint: bool = True
    """Whether it moves with the law's other rates, as when the whole model is slower."""


@dataclass(frozen=True)
class Fit:
    logs: dict[str, float]
    """Of each rate over its guess."""
    covariance: list[list[float]]


@dataclass(frozen=True)
class Law:
    guesses: dict[str, Guess]
    joint_spread: float
    noise: float
    """Of the logarithm of one measurement."""

    def predict(self, fit: Fit | None, amounts: Mapping[str, float]) -> float:
        logs = fit.logs if fit else {}
        return sum(
            amount * self.guesses[name].rate * math.exp(logs.get(name, 0)) for name, amount in amounts.items()
        )

    def learn(self, fit: Fit | None, amounts: Mapping[str, float], measured: float) -> Fit | None:
        """A step of the iterated extended Kalman filter, for log(measured) = log Σ amount · rate + noise.

        Errors are relative, so a large job weighs no more than a small one. A rate that no job has used yet
        keeps its ratio to the others.
        """
        rates, spreads, joint = map(np.array, zip(*self.guesses.values(), strict=True))
        terms = rates * [amounts.get(name, 0) for name in self.guesses]
        if measured <= 0 or not terms.any():
            return fit
        covariance = np.diag(spreads**2) + self.joint_spread**2 * np.outer(joint, joint)
        before = np.zeros(len(terms))
        # Another release may have had other rates.
        if fit and list(fit.logs) == list(self.guesses):
            covariance = _FORGETTING * covariance + (1 - _FORGETTING) * np.array(fit.covariance)
            before = np.array(list(fit.logs.values()))
        logs = before
        for _ in range(_ITERATIONS):
            parts = terms * np.exp(logs)
            slope = parts / parts.sum()
            gain = covariance @ slope / (slope @ covariance @ slope + self.noise**2)
            logs = before + gain * (math.log(measured / parts.sum()) + slope @ (logs - before))
            logs = logs.clip(-_FURTHEST, _FURTHEST)
        covariance -= np.outer(gain, slope @ covariance)
        return Fit(dict(zip(self.guesses, logs.tolist(), strict=True)), covariance.tolist())
