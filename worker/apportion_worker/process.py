"""One worker process. Its models stay loaded through any number of jobs and Redis outages."""

import logging
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from rq.worker import DequeueStrategy

from apportion_store.chores import logged_failures, repeat
from apportion_store.core import Store
from apportion_store.errors import Fenced, SetupError
from apportion_store.queue.attempts import Attempt, claim
from apportion_store.queue.dispatch import connect, model_queue
from apportion_store.queue.recovery import recover
from apportion_worker.listener import Listener
from apportion_worker.shift import Shift

log = logging.getLogger("apportion")

# After SIGTERM, the chunk in flight has this long to be committed.
GRACE_SECONDS = 3
# The job in hand, and one whose long computation goes on aside.
SHIFTS_AT_ONCE = 2


class WorkerProcess:
    def __init__(self, store: Store, models: list[str]) -> None:
        self._store = store
        self._redis = connect(store.settings)
        self._models = _queue_names(store, models)
        self._stop = threading.Event()
        self._attempts: set[Attempt] = set()
        self._shifts = ThreadPoolExecutor(SHIFTS_AT_ONCE, "shift")
        self._listener: Listener | None = None

    def run(self) -> None:
        for signum in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signum, lambda *_: self._stop.set())
        threading.Thread(target=self._leave_in_time, daemon=True).start()
        # Threads run while the model does: PyTorch and HTTP calls release the GIL.
        repeat("renewing the lease", self._renew, self._store.settings.lease_seconds / 4, threading.Event())
        repeat("recovering jobs", lambda: recover(self._store), 1, self._stop)
        repeat("announcing", self._announce, 1, self._stop)
        log.info("worker started", extra={"models": self._models})
        while not self._stop.is_set():
            with logged_failures("waiting for jobs"):
                queues = [model_queue(self._redis, name) for name in self._models]
                self._listener = Listener(self._store, queues, self._stop, self._run_job)
                self._listener.work(logging_level="CRITICAL", dequeue_strategy=DequeueStrategy.ROUND_ROBIN)
            self._listener = None
            time.sleep(0.25)
        self._shifts.shutdown()

    def _run_job(self, number: int) -> None:
        """Returns when the job's shift has ended, or goes on aside."""
        free = threading.Event()
        self._shifts.submit(self._work, number, free)
        free.wait()

    def _work(self, number: int, free: threading.Event) -> None:
        """If this fails, the lease lapses and the job is recovered as after a crash."""

        def step_aside() -> bool:
            if len(self._attempts) < SHIFTS_AT_ONCE:
                free.set()
            return free.is_set()

        pause = 1
        with logged_failures("running a job"):
            if attempt := claim(self._store, number):
                self._attempts.add(attempt)
                try:
                    Shift(attempt, self._models, self._stop, step_aside).work()
                finally:
                    self._attempts.remove(attempt)
            pause = 0
        time.sleep(pause)
        free.set()

    def _announce(self) -> None:
        if listener := self._listener:
            listener.announce()

    def _renew(self) -> None:
        for attempt in list(self._attempts):
            with suppress(Fenced):
                attempt.renew()

    def _leave_in_time(self) -> None:
        """A model that is loading, or a server that hangs, offers no chunk to stop at."""
        self._stop.wait()
        time.sleep(GRACE_SECONDS)
        for attempt in list(self._attempts):
            with logged_failures("handing a job back"):
                attempt.release()
        os._exit(0)


def _queue_names(store: Store, wanted: list[str]) -> list[str]:
    declared = store.settings.declarations()
    for name in wanted:
        if all(name not in (one.name, one.model_id) for one in declared):
            raise SetupError(f"{name} is not declared; choose from {', '.join(one.name for one in declared)}")
    return [one.name for one in declared if not wanted or {one.name, one.model_id} & set(wanted)]
