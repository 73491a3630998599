"""Lets whoever runs a job see its usage as it happens, and time its work."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from apportion.bill.tariff import Tariff
from apportion.context import holding

UNCOUNTED = "uncounted_prompts"
"""In usage that a meter is told: prompts answered by a model that reports no tokens."""
Meter = Callable[[Mapping[str, int], Tariff | None], None]

meter: ContextVar[Meter | None] = ContextVar("meter", default=None)


def metered(by: Meter) -> AbstractContextManager[None]:
    """A run in here also keeps few of a server's replies unsaved, so that it can be stopped in time."""
    return holding(meter, by)


class Stopwatch:
    def __init__(self, seconds: float = 0) -> None:
        self.started = time.monotonic() - seconds

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def timing(self) -> AbstractContextManager[None]:
        """What is `untimed` in here does not count."""
        return holding(_stopwatch, self)


_stopwatch: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextmanager
def untimed() -> Iterator[None]:
    """Around what says nothing of the next job's time, such as loading a model."""
    begun = time.monotonic()
    try:
        yield
    finally:
        if stopwatch := _stopwatch.get():
            stopwatch.started += time.monotonic() - begun
