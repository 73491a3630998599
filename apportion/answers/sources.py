"""Which players clearly support a claim. Stored results are verified with it: a change needs new `RULES`."""

from collections.abc import Collection, Sequence

import numpy as np

from apportion.games.estimator import Estimate
from apportion.schema.result import Label

# Shares of the strongest value. Any text raises an answer a little, so one without its words needs more.
_WITH_WORDING, _WITHOUT_WORDING = 0.25, 0.6
_LEAST_NATS = 0.25
# Rounding keeps another machine's last digits from breaking a tie.
_DIGITS = 6


def sources(estimate: Estimate, wording: Collection[int], among: Sequence[int] | None = None) -> list[int]:
    """The strongest player, and those of a like size whose interval is above zero."""
    players = range(len(estimate.values)) if among is None else among
    strongest = max(estimate.values[player] for player in players)
    if strongest <= 0:
        return []
    shares = np.round(estimate.values / strongest, _DIGITS)
    lows = shares if estimate.intervals is None else np.round(estimate.intervals[:, 0] / strongest, _DIGITS)

    def supports(player: int) -> bool:
        least = _WITH_WORDING if player in wording else _WITHOUT_WORDING
        return bool(shares[player] == 1 or (shares[player] >= least and lows[player] > 0))

    return sorted(filter(supports, players), key=lambda player: -shares[player])


def reasons_to_call(
    tool: str, tokens: int, estimate: Estimate, wording: Collection[int], labels: Sequence[Label]
) -> list[int] | None:
    """The players that may be why a tool was called. None if there is only its definition.

    A definition spells the name of every call of its tool, right or wrong, and other definitions show how
    names look. So they yield to a text that has a share in the name and in the call's words.
    """
    values = estimate.values

    def asks(player: int, label: Label) -> bool:
        defines = any(span.message_index is None and span.syntax == "element" for span in label.spans or ())
        if defines and (label.name == tool or tool not in label.text):
            return False
        if player in wording:
            return bool(values[player] * tokens >= _LEAST_NATS)
        return bool(values[player] >= _WITHOUT_WORDING * values.max())

    return [player for player, label in enumerate(labels) if asks(player, label)] or None
