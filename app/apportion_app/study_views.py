"""A study as callers see it."""

from collections import Counter
from typing import NotRequired

from typing_extensions import TypedDict

from apportion.schema.snapshot import Scalar
from apportion_app.filters import Paging
from apportion_app.views import JobError, Progress
from apportion_store.core import Store
from apportion_store.errors import Damaged, Erased
from apportion_store.jobs import FINAL, Status
from apportion_store.keys import Caller
from apportion_store.studies.records import Study, newest_studies, tally
from apportion_store.times import timestamp

_ERRORS = {
    "no_result": "no member succeeded; list the study's jobs for their errors",
    "damaged": "this study's stored data has been changed, so its cut is not checked",
    "internal_error": "summarizing the members or checking the cut failed; the API's log has the details",
}


class Counts(TypedDict):
    total: int
    queued: int
    running: int
    succeeded: int
    failed: int
    canceled: int


class StudyView(TypedDict):
    """`jobs` counts the members, and `checks` the further jobs that check the cut. `progress` sums both.

    `model` is the declared one. `metadata` is null without the scope `read`, and where `damage` says why.
    """

    id: str
    status: Status
    jobs: Counts
    checks: Counts
    erased_members: int
    progress: Progress
    model: str | None
    created_at: str | None
    started_at: str | None
    finished_at: str | None
    deadline_at: str | None
    erased_at: str | None
    error: JobError | None
    metadata: dict[str, Scalar] | None
    damage: NotRequired[str]


def study_view(store: Store, study: Study, caller: Caller) -> StudyView:
    total, code = tally(store, study), study.error_code
    unfinished: Status = "running" if total.started_at else "queued"
    shown: StudyView = {
        "id": study.id,
        "status": study.status if study.status in FINAL else unfinished,
        "jobs": _counts(total.members),
        "checks": _counts(total.checks),
        "erased_members": total.members.total() - study.kept,
        "progress": {"evaluated": total.evaluated, "planned": total.planned},
        "model": total.model,
        "created_at": timestamp(study.created_at),
        "started_at": timestamp(total.started_at),
        "finished_at": timestamp(study.finished_at),
        "deadline_at": timestamp(study.deadline_at),
        "erased_at": timestamp(study.erased_at),
        "error": {"code": code, "message": _ERRORS[code]} if code else None,
        "metadata": None,
    }
    try:
        return {**shown, "metadata": study.read_metadata()} if "read" in caller.scopes else shown
    except (Damaged, Erased) as error:
        return {**shown, "damage": str(error)}


def page_of_studies(store: Store, caller: Caller, page: Paging) -> tuple[list[StudyView], str | None]:
    """Newest first, with the cursor of the next page."""
    found = newest_studies(store, caller.tenant, page.cursor, page.limit + 1)
    items = [study_view(store, study, caller) for study in found[: page.limit]]
    return items, items[-1]["id"] if len(found) > page.limit else None


def _counts(by_status: Counter[str]) -> Counts:
    return Counts(
        total=by_status.total(),
        queued=by_status["queued"],
        running=by_status["running"],
        succeeded=by_status["succeeded"],
        failed=by_status["failed"],
        canceled=by_status["canceled"],
    )
