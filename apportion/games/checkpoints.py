"""Long computations call `checkpoint()` as they go, so that whoever runs them can stop them."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from apportion.context import holding

T = TypeVar("T")
SECONDS = 0.25


@dataclass
class _Watcher:
    look: Callable[[], object]
    due: float


_watchers: ContextVar[tuple[_Watcher, ...]] = ContextVar("watchers", default=())


def checkpoint() -> None:
    """Call it at least once a second, in any loop whose length a request decides. It costs next to nothing.

    It may raise anything, and changes no result. Meanwhile the run's model may serve another job.
    """
    for watcher in _watchers.get():
        if time.monotonic() >= watcher.due:
            watcher.look()
            watcher.due = time.monotonic() + SECONDS


def checkpointed(steps: Iterable[T]) -> Iterator[T]:
    """The steps, with a checkpoint before each."""
    for step in steps:
        checkpoint()
        yield step


def watched(look: Callable[[], object]) -> AbstractContextManager[None]:
    """Have this thread's checkpoints call `look`, a few times a second at most. Raise from it to stop."""
    return holding(_watchers, (_Watcher(look, time.monotonic() + SECONDS), *_watchers.get()))
