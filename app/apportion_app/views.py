"""A job as callers see it."""

from contextlib import suppress
from typing import Any, NotRequired

from typing_extensions import TypedDict

from apportion.schema.snapshot import Scalar
from apportion.stages import Stage
from apportion_store.errors import Damaged, Erased
from apportion_store.jobs import Job, Status
from apportion_store.keys import Caller
from apportion_store.times import timestamp


class Progress(TypedDict):
    """Coalitions committed to the ledger, and the most that the job may evaluate."""

    evaluated: int
    planned: int


class JobError(TypedDict):
    """`message` may quote the conversation, so it needs the scope `read`, and goes with erasure."""

    code: str
    message: str | None


class Membership(TypedDict):
    """`index` counts the study's snapshots from 0. `round` is 0 for a member; later ones check the cut."""

    id: str
    index: int
    round: int


class JobView(TypedDict):
    """`metadata` is null without the scope `read`. Times are RFC 3339, in UTC.

    `stage` is null unless the job is running. `seconds_left` is of work, as of the last progress, and null if
    it is unknown or the job has ended.

    In a list, a job whose stored data was changed has `damage`, and null for what cannot be read.
    """

    id: str
    status: Status
    progress: Progress
    stage: Stage | None
    seconds_left: float | None
    model: str
    estimand: str
    estimator: str
    created_at: str | None
    started_at: str | None
    finished_at: str | None
    deadline_at: str | None
    erased_at: str | None
    error: JobError | None
    parent_id: str | None
    study: Membership | None
    on_hold: bool
    metadata: dict[str, Scalar] | None
    damage: NotRequired[str]


def view(job: Job, caller: Caller) -> JobView:
    sees_text = "read" in caller.scopes
    error: JobError | None = None
    if job.error_code:
        error = {"code": job.error_code, "message": job.read_error() if sees_text else None}
    study: Membership | None = None
    if job.study_id:
        study = {"id": job.study_id, "index": job.study_index or 0, "round": job.study_round or 0}
    return {
        "id": job.id,
        "status": job.status,
        "progress": {"evaluated": job.evaluated, "planned": job.planned},
        "stage": (job.stage or "starting") if job.status == "running" else None,
        "seconds_left": None if job.finished else _seconds_left(job),
        "model": job.model,
        "estimand": job.estimand,
        "estimator": job.estimator,
        "created_at": timestamp(job.created_at),
        "started_at": timestamp(job.started_at),
        "finished_at": timestamp(job.finished_at),
        "deadline_at": timestamp(job.deadline_at),
        "erased_at": timestamp(job.erased_at),
        "error": error,
        "parent_id": job.parent_id,
        "study": study,
        "on_hold": bool(job.on_hold),
        "metadata": job.read_metadata() if sees_text else None,
    }


def _seconds_left(job: Job) -> float | None:
    """By the plan at first, and then more and more by the job's own pace."""
    done, worked = min(job.evaluated / max(job.planned, 1), 1), job.worked_seconds or 0
    by_pace = worked * (1 - done) / done if done and worked else None
    if job.expected_seconds is None:
        return by_pace and round(by_pace, 1)
    # A guided job's evaluations differ too much for its pace to say much.
    trust = done / (done + (1 if job.estimator == "guided" else 0.1))
    return round((1 - trust) * max(job.expected_seconds - worked, 0) + trust * (by_pace or 0), 1)


class DamagedRecord(TypedDict):
    """Stands in a list or an export for what cannot be read of this job."""

    job_id: str
    damage: str


def listed(job: Job, caller: Caller) -> JobView:
    """As much of the job as can be read, so that one damaged job hides no other."""
    try:
        return view(job, caller)
    except (Damaged, Erased) as error:
        times: dict[str, Any] = {
            name: _if_a_time(getattr(job, name)) for name in Job._fields if name.endswith("_at")
        }
        shown = view(job._replace(metadata=None, error_message=None, **times), caller)
        return {**shown, "metadata": None, "damage": str(error)}


def _if_a_time(seconds: float | None) -> float | None:
    with suppress(Damaged):
        timestamp(seconds)
        return seconds
    return None
