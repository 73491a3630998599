"""What a model may keep of one job for the next, and for whom."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

owner: ContextVar[str | None] = ContextVar("owner", default=None)
recurring = ContextVar("recurring", default=False)


def on_behalf_of(tenant: str) -> AbstractContextManager[None]:
    """Keys serve only the tenant whose job computed them, or time and usage would show what others sent."""
    return _holding(owner, tenant)


def openings_recur(recur: bool = True) -> AbstractContextManager[None]:
    """Later jobs will send the same openings: a prompt's tools and its leading system messages."""
    return _holding(recurring, recur)


@contextmanager
def _holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
