"""A job's second game: the parts of its strongest players, with all the other players as one."""

from functools import partial
from typing import Any, cast

import numpy as np

from apportion import facts
from apportion.games.aggregators import Floats
from apportion.games.ledger import Fact, Ledger
from apportion.method import recorded_method
from apportion.plan import Plan, plan_zoom
from apportion.schema.result import Label
from apportion.subjects.conversation import ConversationSubject

_DIGITS = 6
# Both games explain one answer with one model.
_SHARED: tuple[Fact[Any], ...] = (facts.MODEL, facts.ANSWER, facts.REPEATS, *facts.ENCODERS.values())


def record_zoom(plan: Plan, values: Floats, ledger: Ledger) -> None:
    """Chooses the players and their parts once, so that a resumed job goes on with the same game."""

    def choose() -> list[facts.Zoomed]:
        # Rounded, so that last digits break no tie.
        strengths = np.round(np.abs(values) / (np.abs(values).max() or 1), _DIGITS)
        settings = plan.config.explanation
        ranked = sorted(settings.zoomable(len(values)), key=lambda player: -strengths[player])
        strongest = ranked[: settings.zoom_count]
        return [
            {"player": player, "labels": [one.model_dump(exclude_none=True) for one in labels]}
            for player, labels in cast(ConversationSubject, plan.subject).parts(strongest).items()
        ]

    if ledger.once(facts.ZOOM, choose):
        for fact in filter(ledger.__contains__, _SHARED):
            ledger.part(facts.ZOOM_PART).once(fact, partial(ledger.__getitem__, fact))


def second_game(plan: Plan, ledger: Ledger) -> tuple[Plan, Ledger] | None:
    """Its plan and its part of the ledger, once `record_zoom` has found something to divide."""
    if not (zoomed := ledger.get(facts.ZOOM)):
        return None
    parts = {one["player"]: [Label(**label) for label in one["labels"]] for one in zoomed}
    part = ledger.part(facts.ZOOM_PART)
    pinned, task = recorded_method(part) if facts.METHOD in part else (None, None)
    return plan_zoom(plan, parts, pinned, task.budget if task else None), part
