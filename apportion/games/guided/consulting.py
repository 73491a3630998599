"""The guide plays first, as a game of its own."""

import math

from apportion.games.driver import Game, collect, drawn_keys
from apportion.games.estimator import Evidence, Task
from apportion.games.estimators.exact import EXACT
from apportion.games.ledger import Ledger
from apportion.games.surrogate import SURROGATE

MOST_GUIDE_EVALUATIONS = 1024
_PER_ROOT = 26


def usual_guide_evaluations(n: int) -> int:
    """They grow with the square root of the players, because few of many players matter."""
    return min(round(_PER_ROOT * math.sqrt(n)), MOST_GUIDE_EVALUATIONS, 2**n)


def consult(task: Task, evaluations: int, seed: int, guide: Game, ledger: Ledger) -> Evidence:
    """For `task.guide`. The ledger is the guide's own, and may hold a parent job's sample."""
    budget = min(max(evaluations, len(set(drawn_keys(task.n, ledger)))), 2**task.n)
    estimator = EXACT if budget == 2**task.n and not ledger.rounds else SURROGATE
    return collect(estimator, Task(task.n, budget, task.aggregator), seed, guide, ledger)
