"""Threads for work that grows with its input. Few run at once, which bounds their memory."""

from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, Lock, from_thread, to_thread
from starlette.requests import ClientDisconnect, Request

from apportion.games.checkpoints import watched

T = TypeVar("T")


class SharedThreads:
    """A tenant has one of them at a time, so however much it asks for, another tenant gets the other."""

    def __init__(self) -> None:
        self._threads = CapacityLimiter(2)
        self._turns: defaultdict[str, Lock] = defaultdict(Lock)

    async def run(self, request: Request, tenant: str, work: Callable[[], T]) -> T:
        """Work whose caller has left is never started, or stops at its next checkpoint."""

        def stop_if_abandoned() -> None:
            if from_thread.run(request.is_disconnected):
                raise ClientDisconnect

        def while_wanted() -> T:
            stop_if_abandoned()
            with watched(stop_if_abandoned):
                return work()

        async with self._turns[tenant], self._threads:
            return await to_thread.run_sync(while_wanted)
