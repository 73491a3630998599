"""A summary or a comparison as a table."""

from typing import Any

from apportion.schema.study import Change, Comparison, RecurringPlayer, Summary

_IDENTITY = ["key", "text", "name", "role", "conversations"]
_SUMMARY_COLUMNS = [
    *_IDENTITY,
    *("mean", "low", "high", "source_in", "tokens", "safe_to_cut", "kept_because"),
    *("example.member", "example.job_id", "example.value", "example.question", "example.answer"),
]
_COMPARISON_COLUMNS = [*_IDENTITY, "first", "second", "difference", "low", "high"]


def table_of(found: Summary | Comparison) -> tuple[list[str], list[dict[str, Any]]]:
    """Its columns and rows. A dotted column reaches into the strongest example."""
    if isinstance(found, Comparison):
        return _COMPARISON_COLUMNS, list(map(_row, found.players))
    return _SUMMARY_COLUMNS, [_row(one) | {"example": one.examples[0].model_dump()} for one in found.players]


def _row(player: RecurringPlayer | Change) -> dict[str, Any]:
    low, high = player.interval or (None, None)
    return player.model_dump() | {"low": low, "high": high}
