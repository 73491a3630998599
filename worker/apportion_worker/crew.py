"""The other workers that a job's owner can count on, as far as Redis knows."""

import time
from contextlib import suppress

from redis import RedisError
from rq import Queue

from apportion_store.chores import logged_failures
from apportion_store.errors import Unavailable
from apportion_store.queue.attempts import Attempt
from apportion_store.queue.dispatch import dispatch, helpers_of, idle_workers
from apportion_store.queue.line import anyone_waits

_LOOK_SECONDS, _OUTAGE_SECONDS = 0.5, 5


class Crew:
    def __init__(self, attempt: Attempt, queue: Queue) -> None:
        self.attempt, self._queue = attempt, queue
        self._hands, self._next_look = 1, 0.0
        self.invited = False

    def hands(self) -> int:
        """With the owner. It only sizes pieces, so a wrong count costs no more than time."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _OUTAGE_SECONDS
            with suppress(RedisError, Unavailable):
                idle = idle_workers(self._queue)
                if idle and anyone_waits(self.attempt.store.database, [self._queue.name]):
                    idle = 0
                self._hands = 1 + idle + (helpers_of(self._queue, self.attempt.job.id) if self.invited else 0)
                self._next_look = time.monotonic() + _LOOK_SECONDS
        return self._hands

    def invite(self) -> None:
        """To the batch that has just been posted."""
        self.invited = True
        with logged_failures("asking for help"):
            dispatch(self.attempt.store, self._queue)
