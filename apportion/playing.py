"""Plays a planned game into a ledger: first its guide, if it has one, and then the model."""

from contextlib import closing
from dataclasses import replace
from typing import Any

from apportion import facts
from apportion.budgets import Pricing, allot, can_freeze
from apportion.games.driver import collect, revalue
from apportion.games.estimator import Task
from apportion.games.guided.consulting import consult
from apportion.plan import Plan
from apportion.subjects.base import Evaluator
from apportion.subjects.conversation_evaluator import ConversationEvaluator
from apportion.subjects.guide_evaluator import GuideEvaluator


def play(plan: Plan, evaluator: Evaluator[Any]) -> None:
    if (pricing := plan.guide_pricing) and isinstance(evaluator, ConversationEvaluator):
        # The guide stays open, because its keys spare the model every prefix of the full prompt.
        with closing(
            GuideEvaluator(evaluator, can_freeze(plan.config.explanation.budget, plan.task.n, pricing))
        ) as guide:
            _sample(plan, _guided_task(plan, pricing, guide, _closed(evaluator)), evaluator)
    else:
        _sample(plan, plan.task, evaluator)


def _sample(plan: Plan, task: Task, evaluator: Evaluator[Any]) -> None:
    if _closed(evaluator):
        revalue(task.n, evaluator.play, evaluator.ledger)
    else:
        collect(plan.estimator, task, plan.config.explanation.seed, evaluator.play, evaluator.ledger)


def _guided_task(plan: Plan, pricing: Pricing, guide: GuideEvaluator, closed: bool) -> Task:
    settings, task, ledger = plan.config.explanation, plan.task, guide.ledger
    with guide.turn():
        if closed:
            return replace(task, guide=(revalue(task.n, guide.play, ledger),))
        frozen = guide.record["kind"] == "frozen_keys"
        allotment = ledger.once(facts.ALLOTMENT, lambda: allot(settings.budget, task.n, pricing, frozen))
        evidence = consult(task, allotment["guide_evaluations"], settings.seed, guide.play, ledger)
    return replace(task, guide=(evidence,), passes=allotment["real_passes"])


def _closed(evaluator: Evaluator[Any]) -> bool:
    return facts.CLOSED_SAMPLE in evaluator.ledger
