"""How fast this worker plays a game: a guess from the plan, until it has been measured."""

import time
from collections.abc import Callable
from math import ceil
from typing import Any

from apportion.backends.declarations import Ability, PredictionModel, RemoteModel, TransformersModel
from apportion.plan import Plan
from apportion.subjects.base import Evaluator
from apportion.subjects.conversation_evaluator import ConversationEvaluator
from apportion.subjects.guide_evaluator import GuideEvaluator
from apportion.subjects.rows import RowsSubject

# The least piece must outweigh what it costs to hand over, and the largest is what a death may lose.
_LEAST_SECONDS, _MOST_SECONDS, _MOST_GRAINS = 0.15, 4, 8
_CALL_SECONDS, _TOKEN_SECONDS = 0.125, 0.001
# Fewer tokens in a pass, or answers in a step of decoding, leave a processor waiting for the weights.
_PASS_TOKENS, _DECODED_ROWS = 192, 16
_GUIDE_TOKENS = 24
_UNKNOWN_GRAIN = 8


class Pace:
    def __init__(self, plan: Plan, evaluator: Evaluator[Any]) -> None:
        self._grain, self._grain_seconds = _guess(plan, evaluator)

    def seconds(self, count: int) -> float:
        return ceil(count / self._grain) * self._grain_seconds

    def stopwatch(self) -> Callable[[int], None]:
        """Tell the function how many coalitions have been played since."""
        started = time.monotonic()

        def note(count: int) -> None:
            if count:
                self._grain_seconds = (time.monotonic() - started) / ceil(count / self._grain)

        return note

    def piece(self, left: int, hands: int) -> int:
        """Half of an even share of what is left, so that pieces shrink and all hands end together."""
        seconds = max(self._grain_seconds, 1e-4)
        least, most = ceil(_LEAST_SECONDS / seconds), max(int(_MOST_SECONDS / seconds), _MOST_GRAINS)
        even = ceil(left / (2 * hands * self._grain))
        return self._grain * min(max(even, least if self._grain_seconds else 1), most)


def _guess(plan: Plan, evaluator: Evaluator[Any]) -> tuple[int, float]:
    """The grain, which is the fewest coalitions that keep the model busy, and its seconds."""
    declared, subject = evaluator.declaration, plan.subject
    if isinstance(evaluator, GuideEvaluator):
        if evaluator.record["kind"] == "frozen_keys" and (pricing := subject.pricing):
            return _local(max(pricing.guide_evaluation * pricing.tokens, _GUIDE_TOKENS))
    elif isinstance(declared, PredictionModel) and isinstance(subject, RowsSubject):
        return ceil(declared.concurrency * declared.batch_rows / len(subject.background)), _CALL_SECONDS
    elif isinstance(declared, RemoteModel):
        return declared.concurrency, _CALL_SECONDS
    elif isinstance(declared, TransformersModel) and (pricing := subject.pricing):
        decodes = (
            isinstance(evaluator, ConversationEvaluator)
            and Ability.GENERATE in evaluator.game.valuation.needs
        )
        return _local(pricing.prices.typical * pricing.tokens, _DECODED_ROWS if decodes else 1)
    return _UNKNOWN_GRAIN, 0


def _local(tokens: float, least: int = 1) -> tuple[int, float]:
    grain = max(ceil(_PASS_TOKENS / max(tokens, 1)), least)
    return grain, grain * tokens * _TOKEN_SECONDS
