"""From recorded payoffs to values. Any change to the output is a new version of the estimator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from apportion.games.aggregators import ESTIMANDS, SEMIVALUES, Floats, ShapleyAggregator
from apportion.games.estimator import CONFIDENCE, Coalitions, Estimate, Evidence, Interaction, Task
from apportion.games.estimators.exact import exhausted, top_k_shares
from apportion.games.ledger import pack
from apportion.games.surrogate.correction import corrected
from apportion.games.surrogate.frame import frame_of
from apportion.games.surrogate.guards import caution, crowding, noise_floor
from apportion.games.surrogate.pairs import crowd_index, strongest_pairs
from apportion.games.surrogate.posterior import Posterior
from apportion.games.surrogate.prior import Hyperparameters
from apportion.games.surrogate.ranking import top_k_confidence, top_k_probability
from apportion.games.surrogate.separable import Separable, separate
from apportion.games.surrogate.tuner import trained_layers, tune
from apportion.games.threads import single_threaded
from apportion.games.toolbox.interactions import strongest
from apportion.games.toolbox.intervals import REACH, with_errors
from apportion.games.toolbox.least_squares import blocks
from apportion.games.toolbox.observed import observations
from apportion.games.toolbox.unions import unions_of
from apportion.games.toolbox.unseen import Unseen

MOST_DESIGNED = 2048


@dataclass(frozen=True)
class Version:
    """All that differs between the released versions."""

    number: int
    weights: str
    wary: bool
    """Whether the intervals allow for jumps in the payoff that the sample has missed."""
    refined: bool
    """Whether the variances are computed in the way that rounding affects least."""
    estimands: tuple[str, ...]


VERSIONS = (
    Version(1, "tuner-1.npz", wary=False, refined=False, estimands=SEMIVALUES),
    Version(2, "tuner-1.npz", wary=True, refined=True, estimands=tuple(ESTIMANDS)),
)


@dataclass(frozen=True)
class Surrogate:
    """The process, fitted to the designed rounds. Its values and `errors` are in units of `scale`."""

    fit: Posterior
    errors: Floats
    centre: float
    scale: float
    tuned: Hyperparameters

    @classmethod
    def of(cls, task: Task, evidence: Evidence, version: Version = VERSIONS[-1]) -> "Surrogate":
        designed = [one for one in evidence.rounds if not one.notes]
        coalitions, payoffs = observations(task.n, evidence.total, designed)
        # Only the support of Owen values can be longer.
        coalitions, payoffs = coalitions[:MOST_DESIGNED], payoffs[:MOST_DESIGNED]
        centre, peak = float(payoffs.mean()), float(np.abs(payoffs).max())
        # Dividing by the peak first keeps the squares of tiny payoffs from vanishing.
        scale = peak * float((payoffs / peak).std()) if peak else 0.0
        standardized = (payoffs - centre) / (scale or 1.0)
        frame = frame_of(task.n, task.aggregator)
        fit, errors, tuned = tune(
            trained_layers(version.weights), frame, coalitions.astype(float), standardized, version.refined
        )
        errors = errors * caution(coalitions, payoffs) * crowding(task.n)
        return cls(fit, np.maximum(errors, noise_floor(fit)), centre, scale, tuned)

    def pairs(self, task: Task) -> tuple[Interaction, ...]:
        return strongest_pairs(self.fit, task.aggregator, task.interactions, self.scale)

    def mean(self, coalitions: Coalitions) -> Floats:
        fit = self.fit
        smooth = np.concatenate(
            [fit.prior.between(block, fit.rows) @ fit.weights for _, block in blocks(coalitions)]
        )
        rough = dict(zip(pack(fit.rows > 0), fit.roughness * fit.weights, strict=True))
        return np.asarray(smooth + [rough.get(key, 0.0) for key in pack(coalitions)])


@single_threaded()
def conclude(
    task: Task, evidence: Evidence, version: Version, fitted: Callable[[], Surrogate] | None = None
) -> Estimate:
    """`fitted` gives the process, where the caller may already have it."""
    coalitions, payoffs = observations(task.n, evidence.total, evidence.rounds)
    fitted = fitted or partial(Surrogate.of, task, evidence, version)
    unions = unions_of(task.aggregator.unions) if task.aggregator.unions else None
    if unions and unions.covered_by(coalitions):
        estimate = exhausted(task, evidence, unions.values(coalitions, payoffs))
        return replace(estimate, interactions=fitted().pairs(task) if task.interactions else None)
    if (game := separate(coalitions, payoffs)) and game.certain:
        unseen = Unseen.after(coalitions, payoffs) if version.wary else None
        estimate = _from_separable(task, game, unseen)
    else:
        surrogate = fitted()
        misses = surrogate.scale * surrogate.fit.misses
        unseen = Unseen.after(coalitions, payoffs, misses) if version.wary else None
        estimate = _from_surrogate(task, evidence, surrogate, unseen)
    # A game that never moved has shown no scale against which to judge a tolerance.
    return estimate if version.wary and not payoffs.any() else _stopped(task, estimate)


def _from_separable(task: Task, game: Separable, unseen: Unseen | None) -> Estimate:
    values = game.slopes + game.by_size @ frame_of(task.n, task.aggregator).size_values
    values[np.abs(values) <= game.error] = 0.0
    errors = np.full(task.n, np.hypot(game.error, unseen.error() if unseen else 0.0))
    pairs = np.full((task.n, task.n), crowd_index(task.aggregator, game.by_size))
    return replace(
        with_errors(values, errors),
        top_k_probability=_shared_by_equals(top_k_probability(values, errors, task.top_k), values, game.error)
        if unseen
        else top_k_shares(values, task.top_k, game.error),
        interactions=strongest(pairs * (np.abs(pairs) > game.error), task.interactions)
        if task.interactions
        else None,
    )


def _shared_by_equals(chances: Floats, values: Floats, tolerance: float) -> Floats:
    """Equal values have equal chances, which the draws behind them show only roughly."""
    equal = np.abs(values[:, None] - values) <= 2 * tolerance
    return np.asarray(equal @ (chances / equal.sum(axis=1)))


def _from_surrogate(task: Task, evidence: Evidence, surrogate: Surrogate, unseen: Unseen | None) -> Estimate:
    values, errors, scale = surrogate.fit.values, surrogate.errors, surrogate.scale
    if sampled := [one for one in evidence.rounds if one.notes]:
        scale = scale or float(np.abs(evidence.payoffs).max())
        sampled = [replace(one, payoffs=(one.payoffs - surrogate.centre) / (scale or 1.0)) for one in sampled]
        if unseen:
            # Or a jump that only the random sample met would be shrunk to nothing.
            doubt = replace(unseen, evaluations=len(surrogate.fit.rows)).error()
            errors = np.hypot(errors, doubt / (scale or 1.0))
        shift, errors = corrected(task, sampled, surrogate.mean, errors)
        values = values + shift
    values, errors = scale * values, np.hypot(scale * errors, unseen.error() if unseen else 0.0)
    estimate = ranked(task, evidence.total, values, errors)
    if not scale:
        estimate = replace(estimate, top_k_probability=top_k_shares(estimate.values, task.top_k, 0))
    return replace(estimate, interactions=surrogate.pairs(task) if task.interactions else None)


def ranked(task: Task, total: float, values: Floats, errors: Floats) -> Estimate:
    """A process's values with their intervals and ranks. Shapley values are shifted to sum to the total."""
    if isinstance(task.aggregator, ShapleyAggregator):
        values = values + (total - values.sum()) / task.n
    chances = top_k_probability(values, errors, task.top_k)
    return replace(with_errors(values, errors), top_k_probability=chances)


def _stopped(task: Task, estimate: Estimate) -> Estimate:
    """With the rule that it meets, if it meets all that the task sets."""
    stop, values, errors = task.stop, estimate.values, estimate.standard_errors
    if not stop or errors is None or (stop.tolerance is None and stop.top_k is None):
        return estimate
    narrow = stop.tolerance is None or 2 * REACH * errors.max() <= stop.tolerance
    if narrow and (stop.top_k is None or top_k_confidence(values, errors, stop.top_k) >= CONFIDENCE):
        return replace(estimate, stopped_by="top_k" if stop.tolerance is None else "tolerance")
    return estimate
