"""Whether a run sits out a busy server's wait, or leaves that to a caller who has other work."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

patience: ContextVar[float] = ContextVar("patience", default=math.inf)
"""The longest wait, in seconds, that a run sits out."""


@contextmanager
def impatient(seconds: float = 2) -> Iterator[None]:
    """A run in here raises `ServerBusy` rather than wait longer, once its calls in flight are saved."""
    token = patience.set(seconds)
    try:
        yield
    finally:
        patience.reset(token)
