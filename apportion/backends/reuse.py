"""What a model may keep of one job for the next, and for whom."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

from apportion.context import holding

owner: ContextVar[str | None] = ContextVar("owner", default=None)
recurring = ContextVar("recurring", default=False)


def on_behalf_of(tenant: str) -> AbstractContextManager[None]:
    """Keys serve only the tenant whose job computed them, or time and usage would show what others sent."""
    return holding(owner, tenant)


def openings_recur(recur: bool = True) -> AbstractContextManager[None]:
    """Later jobs will send the same openings: a prompt's tools and its leading system messages."""
    return holding(recurring, recur)
