"""Takes each unfinished study a step further. Any process may do this at any time, also after a crash."""

from collections.abc import Callable

from sqlalchemy import exists, select

from apportion_store.chores import logged_failures
from apportion_store.core import Store
from apportion_store.errors import Damaged, Erased, Unavailable
from apportion_store.jobs import JOBS, Job
from apportion_store.logs import log
from apportion_store.queue.ending import cancel
from apportion_store.queue.line import PARKED, unpark_next
from apportion_store.studies.acceptance import discard_some
from apportion_store.studies.checks import check_further
from apportion_store.studies.ending import end_study, has_unfinished_jobs
from apportion_store.studies.records import STUDIES, Study, tally
from apportion_store.tables import jobs, line, studies

ABANDONED_AFTER_SECONDS = 120
_CANCELS_A_STEP = 20
_WAITING = line.c.lease_until.is_(None)
# Left out in SQL, since a tenant may have thousands.
_AWAITS_ITS_TURN = (studies.c.status == "accepted") & exists().where(
    line.c.study_id == studies.c.id, line.c.turn < PARKED, _WAITING
)


def tend_studies(store: Store, stepped: Callable[[], object] = lambda: None) -> None:
    """Until every study waits for workers. `stepped` is called whenever there may be new jobs."""
    abandoned = studies.c.staged_at < store.database.now - ABANDONED_AFTER_SECONDS
    due = STUDIES.where(
        studies.c.finished_at.is_(None), (studies.c.status != "staging") | abandoned, ~_AWAITS_ITS_TURN
    )
    busy = True
    while busy:
        with store.database.read() as connection:
            unfinished = [Study._make(row) for row in connection.execute(due)]
        busy = False
        for study in unfinished:
            with logged_failures("tending a study"):
                busy |= _step(store, study)
        if busy:
            stepped()


def _step(store: Store, study: Study) -> bool:
    """Whether another may follow at once."""
    if study.staged_at is not None:
        discard_some(store, study)
        return True
    if study.status == "canceled":
        return _cancel_some(store, study)
    with store.database.read() as connection:
        working = has_unfinished_jobs(connection, study)
    if working:
        _keep_in_line(store, study)
        return False
    return _conclude(store, study)


def _cancel_some(store: Store, study: Study) -> bool:
    its = JOBS.join(line, line.c.number == jobs.c.number).where(line.c.study_id == study.id)
    with store.database.read() as connection:
        some = [Job._make(row) for row in connection.execute(its.limit(_CANCELS_A_STEP))]
    for job in some:
        cancel(store, job)
    if not some:
        end_study(store, study, "canceled")
    return bool(some)


def _keep_in_line(store: Store, study: Study) -> None:
    """The job that had the study's turn may have been canceled, or erased."""
    with store.database.read() as connection:
        parked = connection.scalar(select(exists().where(line.c.study_id == study.id, _WAITING)))
    if parked:
        with store.database.write() as connection:
            unpark_next(connection, study.id)


def _conclude(store: Store, study: Study) -> bool:
    members = tally(store, study).members
    if not members["succeeded"]:
        end_study(store, study, *(("failed", "no_result") if members["failed"] else ("canceled",)))
        return False
    try:
        if check_further(store, study):
            return True
        end_study(store, study, "succeeded")
    except Erased:
        end_study(store, study, "canceled")
    except Damaged:
        end_study(store, study, "failed", "damaged")
    except Unavailable:
        raise
    except Exception:
        log.exception("study failed unexpectedly", extra={"study_id": study.id})
        end_study(store, study, "failed", "internal_error")
    return False
