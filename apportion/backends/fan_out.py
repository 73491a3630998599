"""Runs calls on a fixed number of threads, and streams their replies back without losing one."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Semaphore
from typing import TypeVar

from apportion.backends.base import Stream

Item = TypeVar("Item")
Reply = TypeVar("Reply")

_CHUNK_SECONDS = 0.25


class FanOut:
    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._threads = ThreadPoolExecutor(concurrency, "model-server")
        self._halt: Callable[[BaseException], None] | None = None

    def wind_down(self, reason: BaseException) -> bool:
        """Make the open stream raise `reason` once its calls in flight are yielded. False if none is open."""
        if self._halt:
            self._halt(reason)
        return self._halt is not None

    def map(self, call: Callable[[Item, Event], Reply], items: Sequence[Item]) -> Stream[Reply]:
        """Start the calls in order. The event tells a call that is waiting to give up."""
        stopped = Event()
        failures: list[BaseException] = []
        finished: SimpleQueue[tuple[int, Reply] | None] = SimpleQueue()
        queue = iter(enumerate(items))
        # Replies that nobody has saved yet are lost with the process, so few may pile up.
        room = Semaphore(max(256, 4 * self._concurrency))

        def halt(reason: BaseException) -> None:
            failures.append(reason)
            stopped.set()

        def work() -> None:
            try:
                while room.acquire() and not stopped.is_set() and (entry := next(queue, None)):
                    finished.put((entry[0], call(entry[1], stopped)))
            except Exception as error:
                halt(error)
            finally:
                room.release()
                finished.put(None)

        working = min(self._concurrency, len(items))
        for _ in range(working):
            self._threads.submit(work)
        self._halt = halt
        try:
            while working:
                chunk, deadline = [], time.monotonic() + _CHUNK_SECONDS
                with suppress(Empty):
                    while working:
                        if reply := finished.get(timeout=max(0, deadline - time.monotonic())):
                            chunk.append(reply)
                        else:
                            working -= 1
                yield chunk
                if chunk:
                    room.release(len(chunk))
        finally:
            if self._halt is halt:
                self._halt = None
            stopped.set()
            room.release()
        if failures:
            raise failures[0]
