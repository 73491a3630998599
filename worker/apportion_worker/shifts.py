"""The work that one worker has in hand. It runs on threads, so that a task can return while it goes on."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from rq import Queue

from apportion_store.chores import logged_failures
from apportion_store.core import Store
from apportion_store.errors import Fenced
from apportion_store.queue.attempts import Attempt, claim
from apportion_store.queue.dispatch import dispatch
from apportion_worker.shift import Shift

# The job in hand, and one whose long computation goes on aside.
SHIFTS_AT_ONCE = 2


class Shifts:
    def __init__(self, store: Store, queues: dict[str, Queue], stop: threading.Event) -> None:
        self._store, self._queues, self._stop = store, queues, stop
        self._threads = ThreadPoolExecutor(SHIFTS_AT_ONCE, "shift")
        self._under_way: set[threading.Event] = set()
        self._attempts: set[Attempt] = set()

    def explain(self, number: int) -> None:
        self._run(partial(self._explain, number))

    def renew(self) -> None:
        for attempt in list(self._attempts):
            with suppress(Fenced):
                attempt.renew()

    def hand_back(self) -> None:
        for attempt in list(self._attempts):
            with logged_failures("handing a job back"):
                attempt.release()

    def wait(self) -> None:
        self._threads.shutdown()

    def _run(self, work: Callable[[Callable[[], bool]], None]) -> None:
        """Returns when the work has ended, or has stepped aside."""
        free = threading.Event()

        def step_aside() -> bool:
            if len(self._under_way) < SHIFTS_AT_ONCE:
                free.set()
            return free.is_set()

        def run() -> None:
            """If this fails, the lease lapses and the job is recovered as after a crash."""
            pause = 1
            with logged_failures("running a job"):
                work(step_aside)
                pause = 0
            self._under_way.remove(free)
            time.sleep(pause)
            free.set()

        if not self._stop.is_set():
            self._under_way.add(free)
            self._threads.submit(run)
            free.wait()

    def _explain(self, number: int, step_aside: Callable[[], bool]) -> None:
        if not (attempt := claim(self._store, number)):
            return
        self._attempts.add(attempt)
        try:
            Shift(attempt, list(self._queues), self._stop, step_aside).work()
        finally:
            self._attempts.remove(attempt)
        self._dispatch(attempt.job.queue)

    def _dispatch(self, model: str) -> None:
        with logged_failures("dispatching"):
            dispatch(self._store, self._queues[model])
