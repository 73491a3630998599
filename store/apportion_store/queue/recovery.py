"""Jobs whose worker has gone silent, or whose deadline has passed. Any process may run this at any time."""

import logging
import time

from sqlalchemy import select

from apportion_store.chores import logged_failures
from apportion_store.core import Store
from apportion_store.queue.attempts import leasing, seize
from apportion_store.queue.ending import failure, finish_seized
from apportion_store.tables import line

log = logging.getLogger("apportion")

MAX_CRASHES = 3
CRASHED = failure(
    "worker_crashed",
    f"the job's worker died {MAX_CRASHES} times in a row without progress, perhaps for lack of memory; "
    "shorten the conversation, or ask the operator to check the worker",
)
TOO_LATE = failure(
    "deadline_exceeded", "the job did not end in time; raise `deadline_seconds`, or lower the budget"
)


def recover(store: Store) -> None:
    lapsed = line.c.lease_until < store.database.now
    # A worker ends its own job at the deadline, unless it is stuck inside a chunk.
    overdue = line.c.deadline_at < time.time()
    with store.database.read() as connection:
        abandoned = connection.execute(
            select(line.c.number, line.c.attempt, line.c.crashes, line.c.suspected).where(lapsed)
        ).all()
        late = connection.scalars(select(line.c.number).where(overdue).limit(200)).all()
    for number, held, crashes, suspected in abandoned:
        with logged_failures("recovering a job"):
            if not suspected:
                # After an outage of the database every lease has lapsed, so a live worker gets time to renew.
                with store.database.write() as connection:
                    connection.execute(
                        leasing(store).where(line.c.number == number, lapsed).values(suspected=True)
                    )
            elif attempt := seize(store, number, lapsed, line.c.suspected, line.c.attempt == held):
                log.warning("a worker lost its job", extra={"job_id": attempt.job.id})
                if crashes + 1 < MAX_CRASHES:
                    attempt.release(crashes=crashes + 1)
                else:
                    finish_seized(attempt, CRASHED)
    for number in late:
        with logged_failures("ending a late job"):
            # Moving the deadline keeps other processes from seizing the job in turn.
            if attempt := seize(
                store, number, overdue, deadline_at=time.time() + store.settings.lease_seconds
            ):
                finish_seized(attempt, TOO_LATE)
