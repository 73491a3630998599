"""What the checks of a study's cut add to its cost, before any member has a result."""

from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil

from apportion.bill.forecast import Known, forecast_games
from apportion.bill.games import NEARLY_WHOLE, Game
from apportion.bill.tariff import Spend
from apportion.errors import RequestError
from apportion.plan import Plan
from apportion.studies import cut
from apportion.studies.members import Design
from apportion.subjects.base import Cost

_PRICED_MEMBERS = 100
_ENDS = 2
# Of the recurring players, about half are proposed. Of those, about half are suspected enough to try alone.
_PROPOSED = 0.5


@dataclass(frozen=True)
class CheckCost:
    """One member's part of it."""

    evaluations: int = 0
    most: Cost = field(default_factory=lambda: Cost(0))
    spend: Spend = field(default_factory=Spend)
    seconds: float = 0


def check_cost(plan: Plan, index: int, design: Design, known: Known) -> CheckCost:
    """In a large study, some members stand for the rest."""
    size = design.conversations
    stride = ceil(size / _PRICED_MEMBERS)
    if index % stride or size < cut.LEAST_CONVERSATIONS or not design.recurring:
        return CheckCost()
    part, players = min(stride, size - index) / size, min(len(design.recurring), cut.MOST_CANDIDATES)
    jobs, steps = _checks(size, players * _PROPOSED, _PROPOSED, attempts=1)
    prompts = _ENDS + steps / jobs
    usual = forecast_games([Game(plan, prompts, 1 + NEARLY_WHOLE * steps / jobs, prompts)], known)
    most_jobs, most_steps = _checks(size, players, 1, cut.MOST_ATTEMPTS)
    evaluations, most = ceil(part * (_ENDS * most_jobs + most_steps)), Cost(0)
    # A check that is past the operator's limits is not made.
    with suppress(RequestError):
        each = ceil(evaluations / (times := ceil(part * most_jobs)))
        one = plan.subject.cost(each, passes=each)
        most = sum([one] * (times - 1), one)
    return CheckCost(evaluations, most, usual.spend * (part * jobs), (usual.seconds or 0) * part * jobs)


def _checks(size: int, candidates: float, suspected: float, attempts: int) -> tuple[float, float]:
    """The jobs of all rounds, and the steps in them."""
    alone = cut.ALONE_IN * candidates * suspected
    in_turn = min(size, cut.IN_TURN_IN)
    together = min(size, cut.SAMPLE + cut.SUSPECTS * candidates)
    steps = in_turn * min(candidates, cut.MOST_STEPS + 1) + together
    return min(size, alone) + attempts * (in_turn + together), alone + attempts * steps
