"""How many coalitions a planned job is likely to play, and how full. A plan itself gives upper bounds."""

from typing import NamedTuple

from apportion import facts
from apportion.budgets import allot, can_freeze
from apportion.games.ledger import Ledger
from apportion.games.registry import AUTO
from apportion.games.surrogate.small_coalitions import MEAN_SHARE, suits
from apportion.plan import Plan

# The mean share of the players in a coalition, where it is not a half.
_GUIDED_SHARE = 0.3
NEARLY_WHOLE = 0.85
_NEARLY_WHOLE_ESTIMATORS = ("ablation", "loo")


class Game(NamedTuple):
    plan: Plan
    prompts: float
    """That the model is sent."""
    wholes: float
    """The sum of their shares of the players."""
    valued: float
    """Outputs that get a payoff, a parent job's among them."""
    guide_evaluations: float = 0
    fitted: bool = False


def games_of(plan: Plan, start: Ledger | None = None) -> list[Game]:
    """`start` is what a reanalysis inherits."""
    return [_game(plan, start), *([_game(plan.zoom, None)] if plan.zoom else [])]


def _game(plan: Plan, start: Ledger | None) -> Game:
    count, share = _sample(plan)
    guide, inherited = plan.guide_evaluations, 0
    if start:
        inherited = len(start.get(facts.INHERITED) or ())
        closed = facts.CLOSED_SAMPLE in start
        count = 0 if closed else max(count - len(start.payoffs) - inherited, 0)
        guide = 0 if closed else guide
    curves = plan.evaluations - plan.task.budget
    prompts, fitted = count + curves, plan.estimator.name == "surrogate"
    return Game(plan, prompts, count * share + curves / 2, prompts + inherited, guide, fitted)


def _sample(plan: Plan) -> tuple[float, float]:
    task, settings = plan.task, plan.config.explanation
    if pricing := plan.guide_pricing:
        frozen = bool(plan.declaration.guide_model) and can_freeze(settings.budget, task.n, pricing)
        count: float = task.budget - 2
        if passes := allot(settings.budget, task.n, pricing, frozen)["real_passes"]:
            prices = pricing.prices
            count = min(count, passes / (prices.fixed + _GUIDED_SHARE * float(prices.players.sum())))
        return count + 2, (count * _GUIDED_SHARE + 1) / (count + 2)
    if plan.estimator.name in _NEARLY_WHOLE_ESTIMATORS:
        return task.budget, (1 + (task.budget - 2) * NEARLY_WHOLE) / task.budget
    if task.favours_small and settings.estimator == AUTO and suits(task.n, task.budget):
        return task.budget, (1 + (task.budget - task.n) * MEAN_SHARE) / task.budget
    return task.budget, 0.5
