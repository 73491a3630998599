"""Redis holds the front of each model's line as RQ tasks that carry a number. SQL holds the whole line.

The API and the workers keep rewriting the front, so a flush loses nothing and a backlog costs no memory.
"""

import secrets

from redis import Redis
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.retry import Retry
from rq import Queue, Worker
from rq.job import Job
from rq.queue import EnqueueData
from rq.serializers import JSONSerializer
from rq.worker import WorkerStatus

from apportion_store.core import Store
from apportion_store.errors import SetupError
from apportion_store.queue.line import front
from apportion_store.queue.shares import wanting_help
from apportion_store.settings import ServiceSettings

FRONT_LENGTH = 100
EXPLAIN = "apportion_worker.tasks.explain"
ASSIST = "apportion_worker.tasks.assist"
_HELP = "help-"
FORGOTTEN_AFTER_SECONDS = 86_400


def connect(settings: ServiceSettings, seconds: float = 3) -> Redis:
    if settings.redis_url is None:
        raise SetupError(
            "set `redis_url` or APPORTION_REDIS_URL, or run `apportion serve`, which starts Redis"
        )
    url = settings.redis_url.get_secret_value()
    try:
        return Redis.from_url(
            url, socket_timeout=seconds, socket_connect_timeout=min(seconds, 1), retry=Retry(NoBackoff(), 1)
        )
    except ValueError as error:
        raise SetupError(f"`redis_url` is not valid: {error}") from None


def model_queue(redis: Redis, name: str) -> Queue:
    return Queue(name, connection=redis, serializer=JSONSerializer)


def dispatch(store: Store, queue: Queue) -> int:
    """Make the RQ queue equal the front of its line, and return that length.

    If no job waits, it holds one call for help for each job that has a piece to give. A job may be offered
    twice, but `claim` gives it to one worker.
    """
    waiting: dict[str, int] = {}

    def rewrite(pipeline: Pipeline) -> None:
        nonlocal waiting
        offered = queue.get_job_ids()
        waiting = front(store.database, queue.name, FRONT_LENGTH)
        function, numbers = EXPLAIN, waiting
        if not waiting:
            sharing = wanting_help(store.database, queue.name)
            function, numbers = ASSIST, {_HELP + job_id: number for job_id, number in sharing.items()}
        ids = {_subject(task_id): task_id for task_id in offered}
        new = [_task(subject, function, number) for subject, number in numbers.items() if subject not in ids]
        ids |= {_subject(str(task.job_id)): str(task.job_id) for task in new}
        if (wanted := [ids[subject] for subject in numbers]) != offered:
            pipeline.multi()
            queue.enqueue_many(new, pipeline=pipeline)
            pipeline.delete(queue.key, *map(Job.key_for, set(offered) - set(wanted)))
            if wanted:
                pipeline.rpush(queue.key, *wanted)

    # It starts again if a worker takes a task meanwhile.
    queue.connection.transaction(rewrite, queue.key)
    return len(waiting)


def live_workers(redis: Redis) -> int:
    keys = Worker.all_keys(connection=redis)
    return redis.exists(*keys) if keys else 0


def idle_workers(queue: Queue) -> int:
    with queue.connection.pipeline(transaction=False) as pipeline:
        for key in Worker.all_keys(queue=queue):
            pipeline.hget(key, "state")
        return pipeline.execute().count(WorkerStatus.IDLE.encode())


def helpers_of(queue: Queue, job_id: str) -> int:
    started = queue.started_job_registry
    live = set(started.get_job_ids(cleanup=False)) - set(started.get_expired_job_ids())
    return sum(_subject(task_id) == _HELP + job_id for task_id in live)


def _task(subject: str, function: str, number: int) -> EnqueueData:
    """Each has an id of its own, because RQ forgets an id when a task that bears it ends."""
    task_id = f"{subject}-{secrets.token_hex(4)}"
    return Queue.prepare_data(function, args=[number], job_id=task_id, ttl=FORGOTTEN_AFTER_SECONDS)


def _subject(task_id: str) -> str:
    return task_id.rpartition("-")[0]
