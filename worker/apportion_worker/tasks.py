"""The functions that RQ runs. Each takes a job's number, and finds all else in SQL."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from rq.job import Job

from apportion_store.chores import logged_failures
from apportion_store.logs import log
from apportion_store.queue.dispatch import ASSIST, EXPLAIN, FORGOTTEN_AFTER_SECONDS
from apportion_worker.shifts import Shifts

shifts: ContextVar[Shifts] = ContextVar("shifts")
"""Of this worker."""


def explain(number: int) -> None:
    """Run the job for a turn or to its end, unless another worker has it."""
    shifts.get().explain(number)


def assist(number: int) -> None:
    """Play pieces of a job that another worker has, until it ends or another job waits."""
    with logged_failures("helping a job"):
        shifts.get().assist(number)


_FUNCTIONS = {EXPLAIN: explain, ASSIST: assist}
_FIELDS = (b"data", b"origin", b"status", b"created_at", b"enqueued_at", b"description")


class Task(Job):
    """An entry in Redis is not trusted. RQ alone would call any function, callback or webhook in it."""

    def restore(self, raw_data: dict[bytes, bytes]) -> Any:
        super().restore({field: raw_data[field] for field in _FIELDS if field in raw_data})
        # Deadlines and outcomes are in SQL.
        self.timeout, self.result_ttl, self.failure_ttl = -1, 0, FORGOTTEN_AFTER_SECONDS

    @property
    def func(self) -> Callable[[int], None]:
        if self.func_name not in _FUNCTIONS or [type(one) for one in self.args] != [int]:
            log.warning("an entry in Redis is no task of this service, and was not run")
            raise PermissionError("this is no task of Apportion's")
        return _FUNCTIONS[self.func_name]
