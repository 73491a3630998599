"""Checks a stored result against its ledger, and a stored ledger against its model."""

from typing import Any

import numpy as np

from apportion.backends.loading import exclusive
from apportion.games.driver import anchor_keys, evaluate
from apportion.games.ledger import Ledger
from apportion.method import conclude, recorded_method
from apportion.plan import Plan
from apportion.report.audit import distinct_evaluations
from apportion.schema.result import Result

TOLERANCE = 1e-6
"""Of the range of the payoffs. Another machine's linear algebra differs in the last digits."""


def recompute(ledger: Ledger, result: Result) -> list[str]:
    """What in the result does not follow from the ledger. Empty if all of it does.

    Raises `NotInstalled` where this installation cannot tell.
    """
    try:
        estimator, task = recorded_method(ledger)
        estimate = conclude(ledger)
    except KeyError:
        return ["the ledger lacks a record that the estimator needs"]
    except IndexError:
        return ["the ledger's rounds are not those of its estimator"]
    base_value, grand_value = (ledger.payoffs[key] for key in anchor_keys(task.n))
    tolerance = TOLERANCE * float(np.ptp(list(ledger.payoffs.values())))
    numbers = {
        "values": estimate.values,
        "intervals": estimate.intervals,
        "standard_errors": estimate.standard_errors,
        "base_value": base_value,
        "grand_value": grand_value,
    }
    names = {
        "estimand": task.aggregator.estimand,
        "estimator": estimator.name,
        "evaluations": distinct_evaluations(task.n, ledger),
        "answer": ledger.facts.get("answer", {}).get("text"),
    }
    wrong = [key for key, value in numbers.items() if not _close(getattr(result, key), value, tolerance)]
    wrong += [key for key, value in names.items() if getattr(result, key) != value]
    return [f"`{key}` in the result does not follow from the ledger" for key in wrong]


def replay(plan: Plan, ledger: Ledger, count: int) -> float:
    """The largest change in payoff when the model evaluates `count` stored coalitions again."""
    stored = list(ledger.payoffs)
    # Not seeded: whoever wrote the ledger must not know which coalitions an auditor will try.
    keys = [stored[index] for index in np.random.default_rng().permutation(len(stored))[:count]]
    fresh = Ledger()
    if "answer" in ledger.facts:
        fresh.facts["answer"] = ledger.facts["answer"]
    with exclusive(plan.declaration):
        evaluate(plan.subject.open(fresh).play, keys, plan.task.n, fresh)
    return max((abs(fresh.payoffs[key] - ledger.payoffs[key]) for key in keys), default=0.0)


def _close(stored: Any, recomputed: Any, tolerance: float) -> bool:
    if stored is None or recomputed is None or np.shape(stored) != np.shape(recomputed):
        return stored is None and recomputed is None
    return bool(np.all(np.abs(np.subtract(stored, recomputed)) <= tolerance))
