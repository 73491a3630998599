"""What the values can be trusted to say, from the evidence alone."""

import numpy as np

from apportion.games.aggregators import Floats, ShapleyAggregator
from apportion.games.driver import anchor_keys
from apportion.games.estimator import Estimate, Estimator, Evidence, Task
from apportion.games.estimators.exact import exact_values
from apportion.games.ledger import Ledger
from apportion.schema.result import Audit

_ROUNDING = 1e-10


def audit(estimator: Estimator, task: Task, evidence: Evidence, estimate: Estimate) -> Audit:
    payoffs = np.concatenate([[0.0, evidence.total], *(one.payoffs for one in evidence.rounds)])
    tolerance = _ROUNDING * float(np.ptp(payoffs))
    full_table = estimator.name == "exact"
    unclear = None
    if estimate.intervals is not None:
        low, high = estimate.intervals.T
        unclear = np.flatnonzero((low <= tolerance) & (high >= -tolerance)).tolist()
    efficient = isinstance(task.aggregator, ShapleyAggregator)
    return Audit(
        exact=estimate.stopped_by == "exhausted",
        efficiency_residual=float(estimate.values.sum() - evidence.total) if efficient else None,
        constant=not payoffs.any(),
        indistinguishable_from_zero=unclear,
        dummy_players=_dummies(evidence.payoffs, task.n, tolerance) if full_table else None,
        symmetric_players=_symmetric(evidence.payoffs, task, estimate, tolerance) if full_table else None,
    )


def audit_notes(checks: Audit) -> list[str]:
    notes = []
    if checks.reproduction and not checks.reproduction.reproduces:
        notes.append("The full prompt now gives a different answer; see audit.reproduction.")
    if count := checks.refusals:
        notes.append(f"The server refused or filtered {count} coalitions, and their text was compared.")
    if checks.constant and checks.exact:
        notes.append("No coalition changes the payoff, so there is nothing to attribute.")
    elif checks.constant:
        notes.append(
            "No coalition that was evaluated changed the payoff, but a rarer combination of players may. "
            "The sample cannot say by how much, so any intervals assume 1. A larger budget may find it."
        )
    return notes


def distinct_evaluations(n: int, ledger: Ledger) -> int:
    """Those that the estimator drew. The ledger may hold more, for curves or from a parent job."""
    return len(ledger.drawn.union(anchor_keys(n)))


def _dummies(table: Floats, n: int, tolerance: float) -> list[int]:
    gains = (np.diff(table.reshape(-1, 2, 2**player), axis=1) for player in range(n))
    return [player for player, gain in enumerate(gains) if np.abs(gain).max() <= tolerance]


def _symmetric(table: Floats, task: Task, estimate: Estimate, tolerance: float) -> list[list[int]]:
    """Sets of players that can replace each other in every coalition."""
    # Unequal values rule a pair out cheaply. Owen's can differ between such players, by their unions.
    values = exact_values(table, ShapleyAggregator()) if task.aggregator.unions else estimate.values

    def interchangeable(low: int, high: int) -> bool:
        if abs(values[low] - values[high]) > 2 * tolerance:
            return False
        by_pair = table.reshape(-1, 2, 2 ** (high - low - 1), 2, 2**low)
        return bool(np.abs(by_pair[:, 0, :, 1] - by_pair[:, 1, :, 0]).max() <= tolerance)

    sets: list[list[int]] = []
    for player in range(len(values)):
        if found := next((members for members in sets if interchangeable(members[0], player)), None):
            found.append(player)
        else:
            sets.append([player])
    return [members for members in sets if len(members) > 1]
