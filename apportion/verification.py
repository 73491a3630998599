"""Checks a stored result against its plan and ledger, and a stored ledger against its model."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from apportion import facts
from apportion.backends.loading import exclusive
from apportion.errors import NotInstalled
from apportion.games.driver import evaluate
from apportion.games.estimator import Estimate, Interaction
from apportion.games.ledger import Ledger
from apportion.method import conclude
from apportion.plan import Plan
from apportion.report.result import build_result
from apportion.schema.result import FIRST_RULES, RULES, PlanSummary, Result
from apportion.subjects.base import Evaluator
from apportion.subjects.conversation_evaluator import ConversationEvaluator
from apportion.subjects.guide_evaluator import GuideEvaluator
from apportion.zoom import second_game

TOLERANCE = 1e-6
"""Of the range of the payoffs. Another machine's linear algebra differs in the last digits."""
_PROBABILITY_TOLERANCE = 0.01
# A later release may word these otherwise.
_PROSE: dict[str, Any] = {"notes": True, "groups": {"method"}}
_UNITLESS = ("confidence", "top_k_probability", "normalized")
_PAIRS_AMONG_TIES = 4000


def recompute(plan: PlanSummary, ledger: Ledger, result: Result) -> list[str]:
    """What in the result does not follow from the plan and the ledger. Empty if all of it does.

    Raises `NotInstalled` where this installation cannot tell.
    """
    if plan.rules > RULES:
        raise NotInstalled("a later release made this record")
    if plan.rules == FIRST_RULES and (cited := result.citations) is not None:
        # 0.1.0 recorded where its sentences lie only in the result.
        ledger.once(facts.CLAIMS, lambda: [{"start": one.start, "end": one.end} for one in cited])
    try:
        method = ledger[facts.METHOD]
        planned = (plan.estimator, plan.config.explanation.estimand, len(plan.players))
        if (method["estimator"], method["estimand"], method["players"]) != planned:
            return ["the ledger was made for another plan"]
        zoomed = ledger.parts[facts.ZOOM_PART].payoffs.values() if ledger.get(facts.ZOOM) else ()
        tolerance = TOLERANCE * float(np.ptp([*ledger.payoffs.values(), *zoomed] or [0]))
        rebuilt = build_result(plan, ledger, _as_stored(conclude(ledger), result, ledger, tolerance))
    except KeyError:
        return ["the ledger lacks a record that the estimator needs"]
    except IndexError:
        return ["the ledger's rounds are not those of its estimator"]
    # Fields that the stored result lacks were added after the release that made it.
    stored = result.model_dump(mode="json", exclude_unset=True, exclude=_PROSE)
    wrong = dict.fromkeys(_differences(stored, rebuilt.model_dump(mode="json"), tolerance, ()))
    return [f"`{path}` in the result does not follow from the ledger" for path in wrong]


def replay(plan: Plan, ledger: Ledger, count: int) -> float:
    """The largest change in payoff when the model evaluates `count` stored coalitions of each game again."""
    games = filter(None, [(plan, ledger), second_game(plan, ledger)])
    return max(_replay(*game, count) for game in games)


def _replay(plan: Plan, ledger: Ledger, count: int) -> float:
    fresh = Ledger()
    if facts.ANSWER in ledger:
        fresh.once(facts.ANSWER, lambda: ledger[facts.ANSWER])
    with exclusive(plan.declaration):
        evaluator = plan.subject.open(fresh)
        drifts = _drifts(evaluator, ledger, plan.task.n, count)
        if (stored := ledger.parts.get(facts.GUIDE_PART)) and isinstance(evaluator, ConversationEvaluator):
            fresh.part(facts.GUIDE_PART).once(facts.GUIDE, lambda: stored[facts.GUIDE])
            with closing(GuideEvaluator(evaluator, may_freeze=True)) as guide, guide.turn():
                drifts += _drifts(guide, stored, plan.task.n, count)
    return max(drifts, default=0.0)


def _drifts(evaluator: Evaluator[Any], ledger: Ledger, n: int, count: int) -> list[float]:
    stored = list(ledger.payoffs)
    # Not seeded: whoever wrote the ledger must not know which coalitions an auditor will try.
    keys = [stored[index] for index in np.random.default_rng().permutation(len(stored))[:count]]
    evaluate(evaluator.play, keys, n, evaluator.ledger)
    return [abs(evaluator.ledger.payoffs[key] - ledger.payoffs[key]) for key in keys]


def _as_stored(estimate: Estimate, result: Result, ledger: Ledger, tolerance: float) -> Estimate:
    """The estimate, with the stored digits wherever they agree with it.

    What is derived from it then comes out as it did, however this machine rounds or breaks ties.
    """
    agreed: dict[str, Any] = {}
    for name in ("values", "intervals", "standard_errors"):
        stored, own = getattr(result, name), getattr(estimate, name)
        if stored and np.shape(stored) == np.shape(own) and np.all(np.abs(stored - own) <= tolerance):
            agreed[name] = np.array(stored)
    chances, own = result.top_k_probability, estimate.top_k_probability
    if chances and own is not None and len(chances) == len(own):
        # Players with equal values may split their chance in any way.
        tied = np.abs(estimate.values - estimate.values[:, None]) <= tolerance
        if np.all(np.abs(tied @ (np.clip(chances, 0, 1) - own)) <= _PROBABILITY_TOLERANCE):
            agreed["top_k_probability"] = np.clip(chances, 0, 1)
    pairs = tuple(Interaction(one.players, one.value) for one in result.interactions or ())
    if pairs and _equally_strong(pairs, estimate.interactions or (), ledger, tolerance):
        agreed["interactions"] = pairs
    return replace(estimate, **agreed)


def _equally_strong(
    stored: tuple[Interaction, ...], own: tuple[Interaction, ...], ledger: Ledger, tolerance: float
) -> bool:
    """Whether two lists of the strongest pairs differ only in their choice among ties."""
    if not len({one.players for one in stored}) == len(stored) == len(own):
        return False
    if any(abs(abs(a.value) - abs(b.value)) > tolerance for a, b in zip(stored, own, strict=True)):
        return False
    if {one.players for one in stored} != {one.players for one in own}:
        own = conclude(ledger, interactions=_PAIRS_AMONG_TIES).interactions or ()
    known = {one.players: one.value for one in own}
    unlisted = own[-1].value if len(own) == _PAIRS_AMONG_TIES else np.inf
    return all(abs(known.get(one.players, unlisted) - one.value) <= tolerance for one in stored)


def _differences(stored: Any, rebuilt: Any, tolerance: float, path: tuple[str, ...]) -> Iterator[str]:
    """Paths of keys without indices, so that they hold no text of the caller's and few of them differ."""
    if isinstance(stored, dict) and isinstance(rebuilt, dict):
        for key, value in stored.items():
            yield from _differences(value, rebuilt.get(key), tolerance, (*path, key))
    elif isinstance(stored, list) and isinstance(rebuilt, list) and len(stored) == len(rebuilt):
        for left, right in zip(stored, rebuilt, strict=True):
            if left != right:
                yield from _differences(left, right, tolerance, path)
    elif isinstance(stored, float) and isinstance(rebuilt, float):
        if not abs(stored - rebuilt) <= (tolerance if path[0] not in _UNITLESS else TOLERANCE):
            yield ".".join(path)
    elif stored != rebuilt:
        yield ".".join(path)
