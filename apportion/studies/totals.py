"""What a whole study would do and cost."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from apportion.bill.forecast import Forecast, rounded
from apportion.plan import Plan
from apportion.schema.result import TokenEstimate
from apportion.studies.check_costs import CheckCost

_MOST_NOTES = 20


class StudyPlan(BaseModel):
    """Sums over the members' plans and the jobs that check the cut."""

    conversations: int
    models: dict[str, int] = Field(description="How many members each one explains.")
    estimators: dict[str, int] = Field(description="How many members each one runs.")
    players: int
    evaluations: int = Field(description="At most for the members, and `check_evaluations`.")
    check_evaluations: int = Field(description="Enough for three proposed cuts. The first usually passes.")
    guide_evaluations: int = Field(description="At most. They cost little, and are not in `evaluations`.")
    model_calls: int = Field(description="At most.")
    estimated_tokens: TokenEstimate | None
    estimated_price: float | None = Field(description="Null if any member's is.")
    estimated_seconds: float | None = Field(description="Of one worker. Null if any member's are.")
    notes: dict[str, int] = Field(description=f"The first {_MOST_NOTES}, with how many members have each.")


class PlannedMember(NamedTuple):
    body: dict[str, Any]
    plan: Plan
    forecast: Forecast
    checks: CheckCost


def add_up(members: Iterable[PlannedMember]) -> StudyPlan:
    sums, tokens, models, estimators, notes = (Counter[str]() for _ in range(5))
    price: float | None = 0
    seconds: float | None = 0
    for member in members:
        plan, expected, checks = member.plan.summary(), member.forecast, member.checks
        sums.update(conversations=1, players=len(plan.players), check_evaluations=checks.evaluations)
        sums.update(plan.model_dump(include={"evaluations", "guide_evaluations", "model_calls"}))
        sums.update(evaluations=checks.evaluations, model_calls=checks.most.model_calls)
        for estimate in (plan.estimated_tokens, checks.most.all_tokens):
            tokens.update(dict(estimate or ()))
        price = _sum(price, expected.price, checks.spend.price)
        seconds = _sum(seconds, expected.seconds, checks.seconds)
        models[f"{plan.config.backend.kind}:{plan.config.backend.model_id}"] += 1
        estimators[plan.estimator] += 1
        notes.update(note for note in plan.notes if note in notes or len(notes) < _MOST_NOTES)
    counted = {"models": models, "estimators": estimators, "notes": notes, "estimated_tokens": tokens or None}
    likely = {"estimated_price": rounded(price), "estimated_seconds": rounded(seconds)}
    return StudyPlan.model_validate({**sums, **counted, **likely})


def _sum(total: float | None, own: float | None, checks: float) -> float | None:
    return None if total is None or own is None else total + own + checks
