"""What a sample may have missed: a jump in the payoff that only a rare combination of players sets off.

A variance that is estimated from the sample knows nothing of it. After m draws without one, its chance may
still be 3 / m (the rule of three), and it then moves the values of its players by a few times that.
Released versions conclude with every number here.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.estimator import Coalitions, Estimate, Estimator, Evidence, Task
from apportion.games.toolbox.intervals import REACH
from apportion.games.toolbox.least_squares import fit, predict
from apportion.games.toolbox.observed import observations
from apportion.games.toolbox.subsets import sizes_of

# Half an interval, in jumps over draws. A coalition informs every player, a marginal contribution only one.
_PER_COALITION, _PER_CONTRIBUTION = 8.0, 3.0
# Shares of the payoffs' range: up to these, two payoffs are the same, and a fit is exact.
_SAME, _EXACT = 1e-9, 1e-3
# A miss of this many times the typical one is as likely a jump as not.
_OUTLYING = 12.0


@dataclass(frozen=True)
class Unseen:
    jump: float
    """In payoff units."""
    evaluations: int
    n: int

    @classmethod
    def after(cls, coalitions: Coalitions, payoffs: Floats, misses: Floats | None = None) -> "Unseen":
        """The coalitions are distinct. `misses` are the errors of a better fit than an additive one,
        on all of them or the first few.

        A game that varies smoothly gets next to no allowance. One that behaves like a set of rules gets the
        size of the rules that it has shown, and one that never moved gets one unit of payoff.
        """
        span = float(np.ptp(payoffs))
        if not span:
            return cls(1.0, *coalitions.shape)
        slopes, residuals, typical = _trimmed_fit(coalitions, payoffs / span)
        # The range of a sum grows with the number of players, and the size of a rule does not.
        effect = max(min(1.0, 4 * float(np.linalg.norm(slopes))), float(residuals.max()))
        if_additive = effect / (1 + (typical / _EXACT) ** 2)
        steps = np.diff(np.sort(payoffs)) / span
        if_stepped = steps.max() * np.mean(steps <= _SAME) ** 2
        if_outlying = _outlier(coalitions, residuals if misses is None else np.abs(misses) / span)
        return cls(span * float(max(if_additive, if_stepped, if_outlying)), *coalitions.shape)

    def error(self, by_contribution: bool = False) -> float:
        """What to add in quadrature to each standard error. Only a full table makes it zero."""
        reach = _PER_CONTRIBUTION * self.n if by_contribution else _PER_COALITION
        left = 1 - self.evaluations / 2**self.n
        return float(reach / REACH * self.jump / self.evaluations * np.sqrt(left))


def _trimmed_fit(coalitions: Coalitions, payoffs: Floats) -> tuple[Floats, Floats, float]:
    """Least trimmed squares: additive slopes that ignore a third of the rows, the size of every residual,
    and the largest among the rows that count."""
    m, n = coalitions.shape
    features = np.pad(coalitions.view(np.int8), ((0, 0), (0, 1)), constant_values=1)
    kept = rows = np.arange(0, m, max(1, m // (3 * n + 64)) | 1)
    rank = min(n + 1 + 2 * (len(rows) - n) // 3, len(rows) - 1)
    for _ in range(4):
        slopes = fit(features[kept], payoffs[kept], np.zeros(len(kept)), penalties=1e-6).coefficients
        residuals = np.abs(payoffs[rows] - predict(features[rows], slopes))
        typical = float(np.partition(residuals, rank)[rank])
        # The margin keeps rounding from choosing among rows that fit equally well.
        previous, kept = kept, rows[residuals <= typical + _EXACT / 10]
        if np.array_equal(kept, previous):
            break
    return slopes[:n], np.abs(payoffs - predict(features, slopes)), typical


def _outlier(coalitions: Coalitions, misses: Floats) -> float:
    """The largest miss, as far as it stands out. Next to the empty and the full coalition, any game jumps."""
    sizes = sizes_of(coalitions[: len(misses)])
    largest = float(misses[(sizes > 1) & (sizes < coalitions.shape[1] - 1)].max(initial=0.0))
    return largest**3 / (largest**2 + (_OUTLYING * float(np.median(misses))) ** 2 + _SAME**2)


def wary(first: Estimator) -> Estimator:
    """Version 2 of an estimator: the same draws and values, with intervals that allow for unseen jumps."""
    return replace(first, version=2, conclude=partial(_widened, first))


def _widened(first: Estimator, task: Task, evidence: Evidence) -> Estimate:
    found = first.conclude(task, evidence)
    if found.intervals is None or found.standard_errors is None:
        return found
    unseen = Unseen.after(*observations(task.n, evidence.total, evidence.rounds))
    error = unseen.error(by_contribution=first.family == "marginal")
    reach = np.hypot(np.ptp(found.intervals, axis=1) / 2, REACH * error)
    intervals = np.column_stack([found.values - reach, found.values + reach])
    return replace(found, standard_errors=np.hypot(found.standard_errors, error), intervals=intervals)
