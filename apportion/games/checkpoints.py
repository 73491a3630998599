"""Long computations call `checkpoint()` as they go, so that whoever runs them can stop them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

SECONDS = 0.25


@dataclass
class _Watcher:
    look: Callable[[], object]
    due: float


_watchers: ContextVar[tuple[_Watcher, ...]] = ContextVar("watchers", default=())


def checkpoint() -> None:
    """Call it at least once a second, in any loop whose length a request decides. It costs next to nothing.

    It may raise anything, and changes no result. Never call it while a model's stream is open: the model
    may go to another job here.
    """
    for watcher in _watchers.get():
        if time.monotonic() >= watcher.due:
            watcher.look()
            watcher.due = time.monotonic() + SECONDS


@contextmanager
def watched(look: Callable[[], object]) -> Iterator[None]:
    """Have this thread's checkpoints call `look`, a few times a second at most. Raise from it to stop."""
    token = _watchers.set((_Watcher(look, time.monotonic() + SECONDS), *_watchers.get()))
    try:
        yield
    finally:
        _watchers.reset(token)
