"""The work that one worker has in hand. It runs on threads, so that a task can return while it goes on."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from rq import Queue

from apportion_store.chores import logged_failures
from apportion_store.core import Store
from apportion_store.errors import Erased, Fenced, Unavailable
from apportion_store.jobs import job_by_number
from apportion_store.logs import log
from apportion_store.queue.attempts import Attempt, claim
from apportion_store.queue.dispatch import dispatch
from apportion_store.queue.line import anyone_waits
from apportion_store.queue.shares import Share, find_share
from apportion_worker.crew import Crew
from apportion_worker.helper import Helper
from apportion_worker.shift import Shift

# The job in hand, and one whose long computation goes on aside.
SHIFTS_AT_ONCE = 2
_WATCH_SECONDS = 0.05


class Shifts:
    def __init__(self, store: Store, queues: dict[str, Queue], stop: threading.Event) -> None:
        self._store, self._queues, self._stop = store, queues, stop
        self._models = list(queues)
        self._threads = ThreadPoolExecutor(SHIFTS_AT_ONCE, "shift")
        self._under_way: set[threading.Event] = set()
        self._attempts: set[Attempt] = set()
        # Attempts that this worker failed to help, perhaps because its model is not the owner's.
        self._declined: deque[tuple[int, int]] = deque(maxlen=64)

    def explain(self, number: int) -> None:
        self._start(partial(self._explain, number)).wait()

    def assist(self, number: int) -> None:
        share = find_share(self._store, number)
        if self._under_way or not (share and share.open) or (number, share.attempt) in self._declined:
            return
        with self._store.database.read() as connection:
            job = job_by_number(connection, number)
        if job.queue not in self._queues or self._job_waits():
            return
        # The next idle worker gets a call of its own.
        self._dispatch(job.queue)
        helper = Helper(self._store, job)
        free = self._start(partial(self._assist, helper, share))
        try:
            while not (self._stop.is_set() or self._job_waits() or free.wait(_WATCH_SECONDS)):
                pass
        finally:
            # It ends aside, because a model that is loading, or a call in flight, cannot be left at once.
            helper.wanted_elsewhere = True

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

    def _start(self, work: Callable[[Callable[[], bool]], None]) -> threading.Event:
        """The event is set when the work has ended, or has stepped aside."""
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

        self._under_way.add(free)
        self._threads.submit(run)
        return free

    def _explain(self, number: int, step_aside: Callable[[], bool]) -> None:
        if self._stop.is_set() or not (attempt := claim(self._store, number, self._models)):
            return
        self._attempts.add(attempt)
        try:
            crew = Crew(attempt, self._queues[attempt.job.queue])
            Shift(attempt, self._models, self._stop, step_aside, crew).work()
        finally:
            self._attempts.remove(attempt)
        self._dispatch(attempt.job.queue)

    def _assist(self, helper: Helper, share: Share, _: object) -> None:
        about = {"job_id": helper.job.id}
        try:
            helper.work()
        except (Erased, Unavailable):
            pass
        except Exception as error:
            self._declined.append((share.number, share.attempt))
            log.warning("this worker cannot help a job", extra=about, exc_info=error)
        if helper.evaluations:
            log.info("helped a job", extra=about | {"evaluations": helper.evaluations})

    def _job_waits(self) -> bool:
        with suppress(Unavailable):
            return anyone_waits(self._store.database, self._models)
        return False

    def _dispatch(self, model: str) -> None:
        with logged_failures("dispatching"):
            dispatch(self._store, self._queues[model])
