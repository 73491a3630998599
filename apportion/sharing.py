"""Lets whoever runs a job have its coalitions played elsewhere too. The ledger keeps its one writer."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np

from apportion import facts
from apportion.backends.reuse import openings_recur
from apportion.context import holding
from apportion.games.driver import Game, evaluate
from apportion.games.ledger import Ledger
from apportion.plan import Plan
from apportion.subjects.base import Evaluator
from apportion.subjects.conversation_evaluator import ConversationEvaluator
from apportion.subjects.guide_evaluator import GuideEvaluator
from apportion.zoom import second_game

Divider = Callable[[Plan, Evaluator[Any]], Game]
"""Returns the game to play in place of the evaluator's own. It must give the same payoffs."""
_divider: ContextVar[Divider | None] = ContextVar("divider", default=None)


def divided_by(divider: Divider | None) -> AbstractContextManager[None]:
    return holding(_divider, divider)


def game_of(plan: Plan, evaluator: Evaluator[Any]) -> Game:
    divider = _divider.get()
    return divider(plan, evaluator) if divider else evaluator.play


def is_adoptable(line: bytes) -> bool:
    """Whether the ledger's writer can take over this line of a copy. Only it may settle what a job means."""
    record = json.loads(line)
    judged = record.get("part", "").endswith(facts.JUDGE_PART) or record.get("name") == facts.UNDECIDED.name
    return bool(record["type"] != "fact" or judged)


class Understudy:
    """Plays one of a job's games into a copy of its ledger. Use it within `exclusive`, as a run is.

    Raises `BackendError` if this process's models are not those that the ledger names.
    """

    def __init__(self, plan: Plan, ledger: Ledger, name: str) -> None:
        """`name` is that of the game's part of the ledger."""
        path = name.split("/")
        if facts.ZOOM_PART in path and (second := second_game(plan, ledger)):
            plan, ledger = second
        self.plan, self.evaluator = plan, plan.subject.open(ledger)
        if facts.GUIDE_PART in path and isinstance(self.evaluator, ConversationEvaluator):
            self.evaluator = GuideEvaluator(self.evaluator, may_freeze=True)

    def prepare(self) -> None:
        """Do what is slow only once, before anyone waits for a result."""
        with self.evaluator.turn():
            self.evaluator.prepare()
            if isinstance(self.evaluator, GuideEvaluator):
                # The first coalition freezes the keys.
                list(self.evaluator.play(np.zeros((1, self.plan.task.n), dtype=bool)))
        self.evaluator.ledger.checkpoint()

    def play(self, keys: list[bytes]) -> None:
        with self.evaluator.turn(), openings_recur(self.plan.config.explanation.share_opening):
            evaluate(self.evaluator.play, keys, self.plan.task.n, self.evaluator.ledger)
