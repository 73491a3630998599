"""From the guide's and the real payoffs to values. Any change to the output is a new version."""

from dataclasses import dataclass

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.estimator import Coalitions, Estimate, Evidence, Task
from apportion.games.guided.discrepancy import Correction, FittedGuide, correct
from apportion.games.surrogate import conclusion as surrogate
from apportion.games.surrogate.conclusion import MOST_DESIGNED
from apportion.games.surrogate.frame import frame_of
from apportion.games.threads import single_threaded
from apportion.games.toolbox.observed import observations
from apportion.games.toolbox.unseen import Unseen

SURROGATE_VERSION = surrogate.VERSIONS[1]


def enough_alone(n: int) -> int:
    """The real evaluations past which a guide adds nothing, and `surrogate` takes over."""
    return min(max(n + 2, min(4 * n, 1024)), MOST_DESIGNED, 2**n)


def fit_guide(task: Task) -> FittedGuide:
    """Fewer players move a term than move the sum, so fitting each alone is more accurate."""
    moving = [term for term in task.guide if term.total or term.payoffs.any()]
    fits = [surrogate.Surrogate.of(task, term, SURROGATE_VERSION) for term in moving]
    return FittedGuide(
        lambda some: sum((one.scale * one.mean(some) for one in fits), np.zeros(len(some))),
        sum((one.scale * one.fit.values for one in fits), np.zeros(task.n)),
        np.sqrt(sum(((one.scale * one.errors) ** 2 for one in fits), np.zeros(task.n))),
    )


@dataclass(frozen=True)
class Guided:
    """The corrected guide. Its numbers are in units of `scale`."""

    known: Coalitions
    guide: FittedGuide
    correction: Correction
    scale: float

    @classmethod
    def of(cls, task: Task, guide: FittedGuide, evidence: Evidence) -> "Guided":
        known, payoffs = observations(task.n, evidence.total, evidence.rounds)
        scale = float(np.ptp(payoffs)) / 4
        # Payoffs that have never moved say that the guide is wrong, and leave the design its scale.
        unit = scale or float(np.abs(guide.values).max()) or 1.0
        scaled = FittedGuide(
            lambda some: guide.payoffs(some) / unit, guide.values / unit, guide.errors / unit
        )
        return cls(
            known, scaled, correct(frame_of(task.n, task.aggregator), scaled, known, payoffs / unit), scale
        )

    @property
    def errors(self) -> Floats:
        return np.hypot(self.correction.errors, self.correction.prior.slope * self.guide.errors)


@single_threaded()
def conclude(task: Task, evidence: Evidence) -> Estimate:
    known, _ = observations(task.n, evidence.total, evidence.rounds)
    if len(known) >= enough_alone(task.n):
        return surrogate.conclude(task, evidence, SURROGATE_VERSION)
    guided = Guided.of(task, fit_guide(task), evidence)
    values, errors = guided.scale * guided.correction.values, guided.scale * guided.errors
    if not guided.scale:
        errors = np.full(task.n, Unseen(1.0, *known.shape).error())
    return surrogate.ranked(task, evidence.total, values, errors)
