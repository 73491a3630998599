"""A result as pandas tables."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from apportion.schema.result import Citation, Interval, Result

_OF_A_LABEL = ["text", "name", "role", "message_index", "start", "end", "document", "document_name"]
_OF_A_PLAYER = [*_OF_A_LABEL, "value", "low", "high"]
_OF_A_CLAIM = ["claim", "claim_text", "kind", "tool", "argument", "support"]
# pandas would turn a column of whole numbers with a gap into floats.
_TYPES = dict.fromkeys(["player", "message_index", "start", "end", "document"], "Int64") | dict.fromkeys(
    ["value", "low", "high"], "float64"
)


def players_frame(result: Result) -> pd.DataFrame:
    rows = [_player(result, result, player) for player in range(len(result.labels))]
    return _frame(rows, ["player", *_OF_A_PLAYER]).set_index("player")


def citations_frame(result: Result) -> pd.DataFrame:
    rows = []
    for number, one in enumerate(result.citations or ()):
        claim = {"claim": number, "claim_text": one.text, **one.model_dump(include=set(_OF_A_CLAIM))}
        rows += [claim | _player(result, one, player) for player in one.sources or ()] or [claim]
    return _frame(rows, [*_OF_A_CLAIM, "player", *_OF_A_PLAYER])


def _player(result: Result, valued: Result | Citation, player: int) -> dict[str, Any]:
    interval: Interval | tuple[None, None] = valued.intervals[player] if valued.intervals else (None, None)
    numbers = {"player": player, "value": valued.values[player], "low": interval[0], "high": interval[1]}
    return result.labels[player].model_dump(include=set(_OF_A_LABEL)) | numbers


def _frame(rows: Sequence[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=columns).astype(_TYPES)
