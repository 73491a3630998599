"""RQ's worker, made to show within seconds whether it lives. Leases, retries and results are in SQL."""

import socket
import threading
import uuid
from types import FrameType

from redis import Redis
from redis.client import Pipeline
from rq import SimpleWorker, worker_registration
from rq.job import Job
from rq.serializers import JSONSerializer

from apportion_worker.tasks import Task

_PRESENCE_SECONDS = 10


class Listener(SimpleWorker):
    max_connection_wait_time = 1

    def __init__(self, redis: Redis, models: list[str], stop: threading.Event) -> None:
        name = f"{socket.gethostname()}-{uuid.uuid4().hex[:12]}"
        # A worker_ttl of 16 makes RQ wait 1 s for a task, and give up on a silent Redis after 11 s.
        super().__init__(
            models, name, connection=redis, job_class=Task, serializer=JSONSerializer, worker_ttl=16
        )
        self._stop = stop

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        """The job in hand is handed back, not finished."""
        self._stop.set()
        super().request_stop(signum, frame)  # type: ignore[no-untyped-call]

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        super().heartbeat(_PRESENCE_SECONDS, pipeline)

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0.0) -> int:
        return _PRESENCE_SECONDS

    def announce(self) -> None:
        """From a thread, because RQ sends no heartbeat during a task, and does not mend a flush."""
        if self.birth_date is None:
            return
        with self.connection.pipeline() as pipeline:
            pipeline.hset(self.key, mapping=self.serialize())
            pipeline.hsetnx(self.key, "state", self.get_state())
            worker_registration.register(self, pipeline)
            self.heartbeat(pipeline=pipeline)
            for execution in list(self.executions.values()):
                execution.heartbeat(execution.job.started_job_registry, _PRESENCE_SECONDS, pipeline)
            pipeline.execute()
