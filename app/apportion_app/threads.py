"""Threads for work that grows with its input. Few run at once, which bounds their memory."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, Lock, to_thread
from starlette.requests import ClientDisconnect, Request

from apportion.games.checkpoints import SECONDS, watched

T = TypeVar("T")


class SharedThreads:
    """A tenant has one of them at a time, so however much it asks for, another tenant gets the other."""

    def __init__(self) -> None:
        self._threads = CapacityLimiter(2)
        self._turns: defaultdict[str, Lock] = defaultdict(Lock)

    async def run(self, request: Request, tenant: str, work: Callable[[], T]) -> T:
        """Work whose caller has left is never started, or stops at its next checkpoint."""
        abandoned = threading.Event()

        async def watch_caller() -> None:
            while not (abandoned.is_set() or await request.is_disconnected()):
                await asyncio.sleep(SECONDS)
            abandoned.set()

        def stop_if_abandoned() -> None:
            """Never waits for the event loop, which may be waiting for a lock that the work holds."""
            if abandoned.is_set():
                raise ClientDisconnect

        def while_wanted() -> T:
            with watched(stop_if_abandoned):
                return work()

        async with self._turns[tenant], self._threads:
            if await request.is_disconnected():
                raise ClientDisconnect
            watching = asyncio.create_task(watch_caller())
            try:
                return await to_thread.run_sync(while_wanted)
            finally:
                # `is_disconnected` can swallow a cancellation, so the flag ends the watch as well.
                abandoned.set()
                watching.cancel()
