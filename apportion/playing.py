"""Plays a planned game into a ledger: first its guide, if it has one, and then the model."""

from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from apportion import facts
from apportion.budgets import Pricing, allot, can_freeze
from apportion.games.driver import collect, revalue
from apportion.games.estimator import Task
from apportion.games.guided.consulting import consult
from apportion.plan import Plan
from apportion.sharing import game_of
from apportion.subjects.base import Evaluator
from apportion.subjects.conversation_evaluator import ConversationEvaluator
from apportion.subjects.guide_evaluator import GuideEvaluator


def play(plan: Plan, evaluator: Evaluator[Any]) -> None:
    closed, task = facts.CLOSED_SAMPLE in evaluator.ledger, plan.task
    with ExitStack() as stack:
        if (pricing := plan.guide_pricing) and isinstance(evaluator, ConversationEvaluator):
            may_freeze = can_freeze(plan.config.explanation.budget, task.n, pricing)
            # The guide stays open, because its keys spare the model every prefix of the full prompt.
            guide = stack.enter_context(closing(GuideEvaluator(evaluator, may_freeze)))
            with guide.turn():
                if closed:
                    revalue(task.n, guide.play, guide.ledger)
                else:
                    task = _guided_task(plan, pricing, guide)
        if closed:
            revalue(task.n, evaluator.play, evaluator.ledger)
        else:
            collect(
                plan.estimator, task, plan.config.explanation.seed, game_of(plan, evaluator), evaluator.ledger
            )


def _guided_task(plan: Plan, pricing: Pricing, guide: GuideEvaluator) -> Task:
    settings, task, ledger = plan.config.explanation, plan.task, guide.ledger
    frozen = guide.record["kind"] == "frozen_keys"
    allotment = ledger.once(facts.ALLOTMENT, lambda: allot(settings.budget, task.n, pricing, frozen))
    evidence = consult(task, allotment["guide_evaluations"], settings.seed, game_of(plan, guide), ledger)
    return replace(task, guide=(evidence,), passes=allotment["real_passes"])
