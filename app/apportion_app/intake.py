"""Submissions that arrive together share one commit. Redis hears of them after the answer."""

import asyncio
import time
from collections.abc import Sequence
from queue import SimpleQueue

from anyio import to_thread
from redis import Redis

from apportion_store.core import Store
from apportion_store.jobs import Job
from apportion_store.queue.dispatch import FRONT_LENGTH, dispatch, model_queue
from apportion_store.queue.submission import Submission, submit


class Intake:
    def __init__(self, store: Store, redis: Redis) -> None:
        self._store = store
        self._queues = {one.name: model_queue(redis, one.name) for one in store.settings.declarations()}
        self._waiting: list[tuple[Submission, asyncio.Future[Job]]] = []
        self._committing: asyncio.Task[None] | None = None
        self._news: SimpleQueue[str] = SimpleQueue()

    async def accept(self, submission: Submission) -> Job:
        """The job, once it is on disk."""
        accepted: asyncio.Future[Job] = asyncio.get_running_loop().create_future()
        self._waiting.append((submission, accepted))
        if self._committing is None:
            self._committing = asyncio.create_task(self._commit_waiting())
        return await asyncio.shield(accepted)

    def dispatch_all(self) -> None:
        """For jobs that were committed elsewhere."""
        for model in self._queues:
            self._news.put(model)

    def dispatch_new_jobs(self) -> None:
        """Blocks until there is one. If this fails, workers find the job in SQL within a second."""
        models = {self._news.get()}
        while not self._news.empty():
            models.add(self._news.get())
        lengths = [dispatch(self._store, self._queues[model]) for model in models]
        if min(lengths) == FRONT_LENGTH:
            # Behind a backlog, new jobs rarely change the front.
            time.sleep(0.05)

    async def _commit_waiting(self) -> None:
        while self._waiting:
            submissions, futures = zip(*self._waiting, strict=True)
            self._waiting = []
            outcomes: Sequence[Job | Exception]
            try:
                outcomes = await to_thread.run_sync(submit, self._store, submissions)
            except Exception as error:
                outcomes = [error] * len(futures)
            for future, outcome in zip(futures, outcomes, strict=True):
                future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(
                    outcome
                )
            for model in {submission.queue for submission in submissions}:
                self._news.put(model)
        self._committing = None
