"""Redis holds the front of each model's line as RQ jobs that carry an id. SQL holds the whole line.

The API and the workers keep rewriting the front, so a flush loses nothing and a backlog costs no memory.
"""

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq import Queue, Worker
from rq.serializers import JSONSerializer

from apportion_store.core import Store
from apportion_store.errors import SetupError
from apportion_store.queue.line import front
from apportion_store.settings import ServiceSettings

FRONT_LENGTH = 4
_FORGOTTEN_AFTER_SECONDS = 3600


def connect(settings: ServiceSettings) -> Redis:
    if settings.redis_url is None:
        raise SetupError(
            "set `redis_url` or APPORTION_REDIS_URL, or run `apportion serve`, which starts Redis"
        )
    url = settings.redis_url.get_secret_value()
    try:
        return Redis.from_url(url, socket_timeout=3, socket_connect_timeout=1, retry=Retry(NoBackoff(), 1))
    except ValueError as error:
        raise SetupError(f"`redis_url` is not valid: {error}") from None


def model_queue(redis: Redis, name: str) -> Queue:
    return Queue(name, connection=redis, serializer=JSONSerializer)


def dispatch(store: Store, queue: Queue) -> int:
    """Make the RQ queue equal the front of its line, and return that length.

    A job may be offered twice, but `claim` gives it to one worker.
    """
    numbers = front(store.database, queue.name, FRONT_LENGTH)
    if numbers and (offered := queue.get_job_ids()) != list(numbers):
        missing = [
            Queue.prepare_data("explain", args=[number], job_id=job_id, ttl=_FORGOTTEN_AFTER_SECONDS)
            for job_id, number in numbers.items()
            if job_id not in offered
        ]
        with queue.connection.pipeline() as pipeline:
            queue.enqueue_many(missing, pipeline=pipeline)
            pipeline.delete(queue.key)
            pipeline.rpush(queue.key, *numbers)
            pipeline.execute()
    return len(numbers)


def live_workers(redis: Redis) -> int:
    keys = Worker.all_keys(connection=redis)
    return redis.exists(*keys) if keys else 0
