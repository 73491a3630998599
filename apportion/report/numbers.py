"""Arrays as JSON."""

from typing import Any

from apportion.games.aggregators import Floats


def as_list(array: Floats | None) -> list[Any] | None:
    return None if array is None else list(array.tolist())
