"""From recorded payoffs to values. Any change to the output is a new version of the estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from apportion.games.aggregators import Floats, ShapleyAggregator
from apportion.games.estimator import CONFIDENCE, Coalitions, Estimate, Evidence, Round, Task
from apportion.games.estimators.exact import top_k_shares
from apportion.games.ledger import pack
from apportion.games.surrogate.correction import corrected
from apportion.games.surrogate.frame import frame_of
from apportion.games.surrogate.guards import caution, crowding, noise_floor
from apportion.games.surrogate.pairs import crowd_index, strongest_pairs
from apportion.games.surrogate.posterior import Posterior
from apportion.games.surrogate.prior import Hyperparameters
from apportion.games.surrogate.ranking import REACH, top_k_confidence, top_k_probability
from apportion.games.surrogate.rounds import ends
from apportion.games.surrogate.separable import Separable, separate
from apportion.games.surrogate.threads import single_threaded
from apportion.games.surrogate.tuner import trained_layers, tune
from apportion.games.toolbox.interactions import strongest
from apportion.games.toolbox.least_squares import blocks

WEIGHTS = "tuner-1.npz"
"""Those of the newest version."""


def observations(n: int, total: float, rounds: Sequence[Round]) -> tuple[Coalitions, Floats]:
    """Each distinct coalition and its payoff, starting with the empty and the full one."""
    coalitions = np.vstack([ends(n), *(one.coalitions for one in rounds)])
    payoffs = np.concatenate([[0.0, total], *(one.payoffs for one in rounds)])
    keys = pack(coalitions)
    first = sorted(dict(zip(reversed(keys), reversed(range(len(keys))), strict=True)).values())
    return coalitions[first], payoffs[first]


@dataclass(frozen=True)
class Surrogate:
    """The process, fitted to the designed rounds. Its values and `errors` are in units of `scale`."""

    fit: Posterior
    errors: Floats
    centre: float
    scale: float
    tuned: Hyperparameters

    @classmethod
    def of(cls, task: Task, evidence: Evidence, weights: str = WEIGHTS) -> "Surrogate":
        designed = [one for one in evidence.rounds if not one.notes]
        coalitions, payoffs = observations(task.n, evidence.total, designed)
        centre, peak = float(payoffs.mean()), float(np.abs(payoffs).max())
        # Dividing by the peak first keeps the squares of tiny payoffs from vanishing.
        scale = peak * float((payoffs / peak).std()) if peak else 0.0
        standardized = (payoffs - centre) / (scale or 1.0)
        frame = frame_of(task.n, task.aggregator)
        fit, errors, tuned = tune(trained_layers(weights), frame, coalitions.astype(float), standardized)
        errors = errors * caution(coalitions, payoffs) * crowding(task.n)
        return cls(fit, np.maximum(errors, noise_floor(fit)), centre, scale, tuned)

    def mean(self, coalitions: Coalitions) -> Floats:
        fit = self.fit
        smooth = np.concatenate(
            [fit.prior.between(block, fit.rows) @ fit.weights for _, block in blocks(coalitions)]
        )
        rough = dict(zip(pack(fit.rows > 0), fit.roughness * fit.weights, strict=True))
        return np.asarray(smooth + [rough.get(key, 0.0) for key in pack(coalitions)])


@single_threaded()
def conclude(task: Task, evidence: Evidence, weights: str) -> Estimate:
    exact = separate(*observations(task.n, evidence.total, evidence.rounds))
    if exact and exact.certain:
        return from_separable(task, exact)
    return from_surrogate(task, evidence, Surrogate.of(task, evidence, weights))


def from_separable(task: Task, game: Separable) -> Estimate:
    values = game.slopes + task.aggregator.size_weights(task.n) @ np.diff(game.by_size)
    values[np.abs(values) <= game.error] = 0.0
    pairs = np.full((task.n, task.n), crowd_index(task.aggregator, game.by_size))
    return replace(
        _estimate(task, values, np.full(task.n, game.error)),
        top_k_probability=top_k_shares(values, task.top_k, game.error),
        interactions=strongest(pairs * (np.abs(pairs) > game.error), task.interactions)
        if task.interactions
        else None,
    )


def from_surrogate(task: Task, evidence: Evidence, surrogate: Surrogate) -> Estimate:
    values, errors, scale = surrogate.fit.values, surrogate.errors, surrogate.scale
    if sampled := [one for one in evidence.rounds if one.notes]:
        scale = scale or float(np.abs(evidence.payoffs).max())
        sampled = [replace(one, payoffs=(one.payoffs - surrogate.centre) / (scale or 1.0)) for one in sampled]
        shift, errors = corrected(task, sampled, surrogate.mean, errors)
        values = values + shift
    values, errors = scale * values, scale * errors
    if task.aggregator.estimand == ShapleyAggregator.estimand:
        values += (evidence.total - values.sum()) / task.n
    count = task.interactions
    return replace(
        _estimate(task, values, errors),
        top_k_probability=top_k_probability(values, errors, task.top_k)
        if scale
        else top_k_shares(values, task.top_k, 0),
        interactions=strongest_pairs(surrogate.fit, task.aggregator, count, scale) if count else None,
    )


def _estimate(task: Task, values: Floats, errors: Floats) -> Estimate:
    estimate = Estimate(values, errors, np.column_stack([values - REACH * errors, values + REACH * errors]))
    if not (stop := task.stop) or (stop.tolerance is None and stop.top_k is None):
        return estimate
    narrow = stop.tolerance is None or 2 * REACH * errors.max() <= stop.tolerance
    if narrow and (stop.top_k is None or top_k_confidence(values, errors, stop.top_k) >= CONFIDENCE):
        return replace(estimate, stopped_by="top_k" if stop.tolerance is None else "tolerance")
    return estimate
