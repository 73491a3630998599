"""How much a job may spend, and how a budget in passes is shared between the guide and the real game."""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import TypedDict

from apportion.errors import RequestError
from apportion.games.guided import GUIDED
from apportion.games.guided.conclusion import enough_alone
from apportion.games.guided.consulting import MOST_GUIDE_EVALUATIONS, usual_guide_evaluations
from apportion.games.prices import Prices
from apportion.games.registry import AUTO
from apportion.schema.config import Budget, Explanation

FIELD = "config.explanation"
DEFAULT_PER_PLAYER = 16
LONG_PROMPT_TOKENS = 400
UNGUIDED_PASSES = 25.0
"""The default where the model's own keys cannot stand in for it."""

# Of the guide's evaluations. Past six a player, its own error outweighs that of estimating it.
_GUIDE_LEAST, _GUIDE_PER_PLAYER, _WORD_GUIDE_MOST = 24, 6, 256
# By default it gets more evaluations than these only within this many passes.
_GUIDE_SURE, _GUIDE_PASSES = 180, 3.2
# The real game gets this many passes or this share of a budget, whichever is more.
_REAL_PASSES, _REAL_SHARE = 1.0, 0.12
# A long answer makes the guide dear. The default then stops at this many passes or tokens, whichever is more.
_MOST_PASSES, _MOST_TOKENS = 17.0, 20_000
_EVALUATIONS_PER_PASS = 4
# The least that tells the parts of a zoomed player apart.
_ZOOM_PER_PLAYER, _ZOOM_PASSES = 3, 6.0


@dataclass(frozen=True)
class Pricing:
    """A prompt's costs in passes, estimated from the length of its text."""

    tokens: float
    """In one pass."""
    prices: Prices
    freezing: float
    guide_evaluation: float
    """Both are zero if the job's model freezes no keys."""
    faithful: bool
    """Whether the guide computes the job's own payoff."""


class Allotment(TypedDict):
    guide_evaluations: int
    real_passes: float | None
    """Beyond the empty and the full coalition. None if only evaluations are counted."""


def may_be_guided(asked: Explanation, tokens: float) -> bool:
    if asked.estimator != AUTO:
        return asked.estimator == GUIDED.name
    return not (asked.stop or asked.interactions) and bool(asked.budget.passes or tokens > LONG_PROMPT_TOKENS)


def resolved_budget(asked: Explanation, n: int, limit: int, guidable: Pricing | None) -> Budget:
    if asked.estimator == "exact" and 2**n > limit:
        raise RequestError(
            f"{FIELD}.estimator",
            f"exact needs 2^{n} evaluations for {n} players, over the limit of {limit}; "
            f"use 'auto', or at most {limit.bit_length() - 1} players",
        )
    if asked.budget != Budget():
        return asked.budget
    if asked.estimator == "exact":
        return Budget(fraction=1.0)
    usual = min(DEFAULT_PER_PLAYER * n, 2**n)
    if guidable:
        passes = _default_passes(guidable, n)
        # A game smaller than a guide's least sample is played whole.
        if asked.estimator != AUTO or (usual > _GUIDE_LEAST and usual * guidable.prices.typical > passes):
            # With fillers no prompt is short, and too few real ones are affordable to show the guide's error.
            if asked.estimator == AUTO and asked.absence_policy != "delete":
                return Budget(evaluations=min(enough_alone(n), limit))
            return Budget(passes=passes, reserve=passes if guidable.faithful else None)
    return Budget(per_player=DEFAULT_PER_PLAYER) if usual <= limit else Budget(evaluations=limit)


def zoom_budget(usual: Budget, n: int, first: Budget, first_evaluations: int, pricing: Pricing) -> Budget:
    """The `usual` budget of n parts, cut to that of the first game as far as it can be."""
    if usual.passes is None:
        evaluations = min(DEFAULT_PER_PLAYER * n, max(first_evaluations, _ZOOM_PER_PLAYER * n))
        return Budget(evaluations=min(usual.evaluations or evaluations, evaluations))
    passes = min(usual.passes, max(first.passes or first_evaluations * pricing.prices.typical, _ZOOM_PASSES))
    return Budget(passes=passes, reserve=min(usual.reserve or 0, first.reserve or 0) or None)


def most_evaluations(budget: Budget, n: int, limit: int, pricing: Pricing | None, guidable: bool) -> int:
    """Of the real game."""
    if budget.passes is None:
        share, of = (budget.fraction, 2**n) if budget.fraction else (budget.per_player, n)
        # As written, so that 0.29 per player is 29 evaluations at 100 players, not 28.
        if (evaluations := int(min(budget.evaluations or Decimal(str(share)) * of, 2**n))) > limit:
            raise RequestError(f"{FIELD}.budget", f"this is over the limit of {limit} evaluations; lower it")
        return evaluations
    if pricing is None:
        raise RequestError(f"{FIELD}.budget.passes", "this applies to conversations; give `evaluations`")
    affordable = min(2 + int(_after_the_ends(budget.passes, pricing) / pricing.prices.typical), 2**n, limit)
    if not guidable or affordable >= enough_alone(n):
        return affordable
    if affordable == 2:
        # Two payoffs fit any guide, so nothing would show how wrong it is.
        cause = "this pays for no more than the empty and the full prompt"
        raise RequestError(f"{FIELD}.budget.passes", f"{cause}; raise it to 3 or more")
    # A guided job prefers short prompts, so it plays more coalitions than typical ones would allow.
    short = 2 + math.ceil(_EVALUATIONS_PER_PASS * (budget.passes + (budget.reserve or 0)))
    return min(max(short, affordable), enough_alone(n) - 1, limit)


def can_freeze(budget: Budget, n: int, pricing: Pricing) -> bool:
    least = pricing.freezing + min(_GUIDE_LEAST, 2**n) * pricing.guide_evaluation + _REAL_PASSES
    return budget.passes is None or not pricing.freezing or budget.passes >= least


def allot(budget: Budget, n: int, pricing: Pricing, frozen: bool) -> Allotment:
    """`frozen` says whether the guide is a model's frozen keys."""
    if not (frozen and pricing.freezing and budget.passes):
        count = min(usual_guide_evaluations(n), MOST_GUIDE_EVALUATIONS if frozen else _WORD_GUIDE_MOST)
        return {
            "guide_evaluations": count,
            "real_passes": budget.passes and _after_the_ends(budget.passes, pricing),
        }
    # The frozen keys make the full coalition cost as little as the empty one.
    left = budget.passes - pricing.freezing - 2 * pricing.prices.fixed
    useful = usual_guide_evaluations(n)
    if pricing.faithful:
        useful = min(max(_GUIDE_PER_PLAYER * n, useful), MOST_GUIDE_EVALUATIONS, 2**n)
    affordable = (left - max(_REAL_PASSES, _REAL_SHARE * left)) / pricing.guide_evaluation
    count = min(max(round(affordable), _GUIDE_LEAST), useful)
    return {
        "guide_evaluations": count,
        "real_passes": max(left - count * pricing.guide_evaluation, _REAL_PASSES),
    }


def _default_passes(pricing: Pricing, n: int) -> float:
    if not pricing.faithful:
        return UNGUIDED_PASSES
    within_reach = max(_GUIDE_SURE * pricing.guide_evaluation, _GUIDE_PASSES)
    guide = min(usual_guide_evaluations(n) * pricing.guide_evaluation, within_reach)
    real = max(_REAL_PASSES, guide * _REAL_SHARE / (1 - _REAL_SHARE)) + 2 * pricing.prices.fixed
    return round(min(pricing.freezing + guide + real, max(_MOST_PASSES, _MOST_TOKENS / pricing.tokens)), 1)


def _after_the_ends(passes: float, pricing: Pricing) -> float:
    return max(passes - 1 - pricing.prices.fixed, 0.0)
