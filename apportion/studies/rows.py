"""A summary or a comparison as a table."""

from typing import Any

from apportion.schema.study import Change, Comparison, RecurringPlayer, Summary

_IDENTITY = ["key", "text", "name", "role", "conversations"]
SUMMARY_COLUMNS = [
    *_IDENTITY,
    *("mean", "low", "high", "source_in", "tokens", "safe_to_cut", "kept_because"),
    *("example.member", "example.job_id", "example.value", "example.question", "example.answer"),
]
COMPARISON_COLUMNS = [*_IDENTITY, "first", "second", "difference", "low", "high"]


def summary_rows(summary: Summary) -> list[dict[str, Any]]:
    """A dotted column reaches into the strongest example."""
    return [_row(one) | {"example": one.examples[0].model_dump()} for one in summary.players]


def comparison_rows(comparison: Comparison) -> list[dict[str, Any]]:
    return list(map(_row, comparison.players))


def _row(player: RecurringPlayer | Change) -> dict[str, Any]:
    low, high = player.interval or (None, None)
    return player.model_dump() | {"low": low, "high": high}
