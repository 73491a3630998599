"""Whether a run sits out a busy server's wait, or leaves that to a caller who has other work."""

import math
from contextlib import AbstractContextManager
from contextvars import ContextVar

from apportion.context import holding

patience: ContextVar[float] = ContextVar("patience", default=math.inf)
"""The longest wait, in seconds, that a run sits out."""


def impatient(seconds: float = 2) -> AbstractContextManager[None]:
    """A run in here raises `ServerBusy` rather than wait longer, once its calls in flight are saved."""
    return holding(patience, seconds)
