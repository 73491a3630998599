"""RQ's worker, cut down to waiting on queues. Leases, retries and results live in SQL."""

import socket
import threading
import uuid
from collections.abc import Callable
from typing import Any

from redis.client import Pipeline
from rq import Queue, SimpleWorker, worker_registration
from rq.exceptions import DequeueTimeout, StopRequested
from rq.job import Job
from rq.serializers import JSONSerializer

from apportion_store.chores import logged_failures
from apportion_store.core import Store
from apportion_store.queue.dispatch import dispatch

_PRESENCE_SECONDS = 10


class Listener(SimpleWorker):
    def __init__(
        self, store: Store, queues: list[Queue], stop: threading.Event, run_job: Callable[[int], None]
    ) -> None:
        name = f"{socket.gethostname()}-{uuid.uuid4().hex[:12]}"
        # A worker_ttl of 16 makes RQ wait 1 s for a job, and give up on a silent Redis after 11 s.
        super().__init__(queues, name, serializer=JSONSerializer, worker_ttl=16)
        self._store, self._stop, self._run_job = store, stop, run_job

    def dequeue_job_and_maintain_ttl(
        self, timeout: int | None, max_idle_time: int | None = None
    ) -> tuple[Job, Queue]:
        while not self._stop.is_set():
            with logged_failures("dispatching"):
                for queue in self.queues:
                    dispatch(self._store, queue)
            try:
                popped = Queue.dequeue_any(
                    self._ordered_queues, timeout, self.connection, serializer=JSONSerializer
                )
            except DequeueTimeout:
                continue
            if popped:
                self.reorder_queues(popped[1])
                return popped
        raise StopRequested

    def execute_job(self, job: Job, queue: Queue) -> None:
        """Only a job's number is taken from Redis, so nothing there can choose code to run."""
        with self.connection.pipeline(transaction=False) as pipeline:
            pipeline.delete(job.key)
            pipeline.lrem(queue.intermediate_queue_key, 0, job.id)
            pipeline.execute()
        self._run_job(int(job.args[0]))

    def announce(self) -> None:
        """Show in Redis that this worker lives, also in the middle of a job and after a flush."""
        with self.connection.pipeline() as pipeline:
            super().heartbeat(_PRESENCE_SECONDS, pipeline)
            worker_registration.register(self, pipeline)
            pipeline.execute()

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        """`announce` does this, from a thread."""

    def check_for_suspension(self, burst: bool) -> None:
        """To pause work, stop the worker: its job resumes where it was."""

    def subscribe(self) -> None:
        """Jobs are canceled through SQL, so RQ's commands have nothing to act on."""

    def _install_signal_handlers(self, *_: Any) -> None:
        """The process handles signals itself, to hand its job back rather than finish it."""
