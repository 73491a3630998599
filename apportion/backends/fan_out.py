"""Runs a fixed number of calls at a time, and streams their replies back without losing one.

The calls are coroutines on a thread of their own. Unlike a thread that reads a socket, one can be cut off.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import cycle, islice
from queue import Empty, SimpleQueue
from threading import Thread
from typing import TypeVar

from apportion.backends.base import Stream
from apportion.bill.metering import meter
from apportion.errors import BackendError

Item = TypeVar("Item")
Reply = TypeVar("Reply")

_CHUNK_SECONDS = 0.25


class FanOut:
    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._loop = asyncio.new_event_loop()
        Thread(target=self._loop.run_forever, name="model-server", daemon=True).start()
        self._halt: Callable[[BaseException], None] | None = None

    def wind_down(self, reason: BaseException) -> bool:
        if self._halt:
            self._halt(reason)
        return self._halt is not None

    def map(
        self,
        call: Callable[[Item, asyncio.Event], Awaitable[Reply]],
        items: Sequence[Item],
        slots: int | None = None,
    ) -> Stream[Reply]:
        """Start the calls in order. Closing the stream cuts off those in flight.

        The event tells a call that is waiting to give up. `slots` is for a server that keeps one prompt in
        each of so many: as many calls run at once, and each works through neighbouring items.
        """
        stopped = asyncio.Event()
        failures: list[BaseException] = []
        finished: SimpleQueue[tuple[int, Reply] | None] = SimpleQueue()
        working = min(self._concurrency, slots or len(items), len(items))
        lanes = _lanes(len(items), working if slots else 1)
        # Replies that nobody has saved yet are lost with the process, so few may pile up.
        unsaved = 2 * self._concurrency if meter.get() else max(256, 4 * self._concurrency)
        room = asyncio.Semaphore(unsaved)

        def halt(reason: BaseException) -> None:
            failures.append(reason)
            self._loop.call_soon_threadsafe(stopped.set)

        def make_room(saved: int) -> None:
            for _ in range(saved):
                room.release()

        async def work(lane: deque[int]) -> None:
            try:
                while await room.acquire() and not failures and (lane or any(lanes)):
                    index = lane.popleft() if lane else max(lanes, key=len).pop()
                    finished.put((index, await call(items[index], stopped)))
            except asyncio.CancelledError:
                # If the stream is still read, its call must not go missing.
                halt(BackendError("a call to the server was cut off"))
                raise
            except Exception as error:
                halt(error)
            finally:
                room.release()
                finished.put(None)

        workers = [
            asyncio.run_coroutine_threadsafe(work(lane), self._loop) for lane in islice(cycle(lanes), working)
        ]
        self._halt = halt
        try:
            while working:
                chunk, deadline = list[tuple[int, Reply]](), time.monotonic() + _CHUNK_SECONDS
                with suppress(Empty):
                    while working and len(chunk) < unsaved // 2:
                        if reply := finished.get(timeout=max(0, deadline - time.monotonic())):
                            chunk.append(reply)
                        else:
                            working -= 1
                yield chunk
                self._loop.call_soon_threadsafe(make_room, len(chunk))
        finally:
            if self._halt is halt:
                self._halt = None
            for worker in workers:
                worker.cancel()
        if failures:
            raise failures[0]


def _lanes(items: int, count: int) -> list[deque[int]]:
    return [deque(range(items * lane // count, items * (lane + 1) // count)) for lane in range(count)]
