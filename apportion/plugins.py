"""What other installed packages add through entry points."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal


@cache
def plugins(group: Literal["backends", "estimators", "partitions", "value_functions"]) -> dict[str, Any]:
    return {point.name: point.load() for point in entry_points(group=f"apportion.{group}")}
