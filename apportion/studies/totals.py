"""What a whole study would do and cost."""

from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel, Field

from apportion.schema.result import PlanSummary, TokenEstimate

_MOST_NOTES = 20


class StudyPlan(BaseModel):
    """Sums over the members' plans. The jobs that check the cut come on top."""

    conversations: int
    models: dict[str, int] = Field(description="How many members each one explains.")
    estimators: dict[str, int] = Field(description="How many members each one runs.")
    players: int
    evaluations: int = Field(description="At most.")
    guide_evaluations: int = Field(description="At most. They cost little, and are not in `evaluations`.")
    model_calls: int = Field(description="At most.")
    estimated_tokens: TokenEstimate | None
    notes: dict[str, int] = Field(description=f"The first {_MOST_NOTES}, with how many members have each.")


def add_up(members: Iterable[PlanSummary]) -> StudyPlan:
    sums, tokens, models, estimators, notes = (Counter[str]() for _ in range(5))
    for plan in members:
        sums.update(conversations=1, players=len(plan.players))
        sums.update(plan.model_dump(include={"evaluations", "guide_evaluations", "model_calls"}))
        tokens.update(dict(plan.estimated_tokens or ()))
        models[f"{plan.config.backend.kind}:{plan.config.backend.model_id}"] += 1
        estimators[plan.estimator] += 1
        notes.update(note for note in plan.notes if note in notes or len(notes) < _MOST_NOTES)
    counted = {"models": models, "estimators": estimators, "notes": notes, "estimated_tokens": tokens or None}
    return StudyPlan.model_validate({**sums, **counted})
