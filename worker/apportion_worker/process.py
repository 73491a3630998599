"""One worker process. Its models stay loaded through any number of jobs and Redis outages."""

import logging
import os
import signal
import threading
import time
from contextlib import suppress

from rq.exceptions import StopRequested
from rq.worker import DequeueStrategy

from apportion_store.chores import logged_failures, repeat
from apportion_store.core import Store
from apportion_store.errors import SetupError
from apportion_store.queue.dispatch import connect, dispatch, model_queue
from apportion_store.queue.recovery import recover
from apportion_worker import tasks
from apportion_worker.listener import Listener
from apportion_worker.shifts import Shifts

log = logging.getLogger("apportion")

# After SIGTERM, the chunk in flight has this long to be committed.
GRACE_SECONDS = 3


class WorkerProcess:
    def __init__(self, store: Store, models: list[str]) -> None:
        self._store = store
        # A running job asks Redis for help, and must not be held up by a silent one.
        redis = connect(store.settings, seconds=0.5)
        self._queues = {name: model_queue(redis, name) for name in _queue_names(store, models)}
        # RQ lengthens the time-outs of its connection.
        self._listening = connect(store.settings)
        self._stop = threading.Event()
        self._shifts = Shifts(store, self._queues, self._stop)
        self._listener: Listener | None = None

    def run(self) -> None:
        self._catch_signals()
        tasks.shifts.set(self._shifts)
        threading.Thread(target=self._leave_in_time, daemon=True).start()
        # Threads run while the model does: PyTorch and HTTP calls release the GIL.
        renewal_seconds = self._store.settings.lease_seconds / 4
        repeat("renewing the lease", self._shifts.renew, renewal_seconds, threading.Event())
        repeat("recovering jobs", lambda: recover(self._store), 1, self._stop)
        repeat("dispatching", self._dispatch, 1, self._stop)
        repeat("announcing", self._announce, 1, self._stop)
        log.info("worker started", extra={"models": list(self._queues)})
        while not self._stop.is_set():
            with logged_failures("waiting for jobs"), suppress(StopRequested):
                self._listen()
            time.sleep(0.25)
        self._shifts.wait()

    def _listen(self) -> None:
        """Until the worker is stopped, or Redis fails during a task."""
        listener = self._listener = Listener(self._listening, list(self._queues), self._stop)
        try:
            listener.work(logging_level="CRITICAL", dequeue_strategy=DequeueStrategy.ROUND_ROBIN)
        finally:
            self._catch_signals()
            self._listener = None
            # Without Redis, RQ does not get as far as this.
            if listener.pubsub_thread:
                listener.pubsub_thread.stop()

    def _catch_signals(self) -> None:
        """RQ's worker puts its own handlers in their place."""
        for signum in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signum, lambda *_: self._stop.set())

    def _dispatch(self) -> None:
        for queue in self._queues.values():
            dispatch(self._store, queue)

    def _announce(self) -> None:
        if listener := self._listener:
            listener.announce()

    def _leave_in_time(self) -> None:
        """A model that is loading, or a server that hangs, offers no chunk to stop at."""
        self._stop.wait()
        time.sleep(GRACE_SECONDS)
        self._shifts.hand_back()
        os._exit(0)


def _queue_names(store: Store, wanted: list[str]) -> list[str]:
    declared = store.settings.declarations()
    for name in wanted:
        if all(name not in (one.name, one.model_id) for one in declared):
            raise SetupError(f"{name} is not declared; choose from {', '.join(one.name for one in declared)}")
    return [one.name for one in declared if not wanted or {one.name, one.model_id} & set(wanted)]
