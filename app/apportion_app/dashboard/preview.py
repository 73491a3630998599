"""What the form's input would do and cost, shown before anything is spent."""

import json
from itertools import chain
from typing import NamedTuple

from apportion.display.transcript import Transcript, transcript
from apportion.media.inline import media_length
from apportion.schema.request import posted_snapshot
from apportion.schema.result import PlanSummary
from apportion.stored import read_stored
from apportion.studies.totals import StudyPlan, add_up
from apportion_app.bodies import JobRequest
from apportion_app.dashboard.trial_form import Json
from apportion_app.posted import Posted, too_much_text
from apportion_app.studying import PostedStudy
from apportion_app.submitting import plan_job
from apportion_store.core import Store
from apportion_store.keys import Caller
from apportion_store.measurements import refresh_rates

_NO_QUESTION = "The user's last message is empty, so the answer replies to nothing."


class Preview(NamedTuple):
    plan: PlanSummary
    """Of the job, or of a study's first conversation."""
    transcript: Transcript
    notes: list[str]
    study: StudyPlan | None = None


def job_body(store: Store, posted: PostedStudy) -> Posted[JobRequest]:
    """Of a file that holds one conversation."""
    [entry], limit = posted, store.settings.max_body_bytes
    request = entry.body | posted.settings | ({"config": posted.config} if posted.config else {})
    # Parsing refuses half a surrogate pair, and says where it stands.
    body = json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
    # Reading the file has limited its characters, which may be several bytes each.
    if len(body) - min(media_length(body), store.settings.max_media_bytes) > limit:
        raise too_much_text(limit)
    return Posted(JobRequest, body)


def preview_of(store: Store, caller: Caller, posted: PostedStudy) -> Preview:
    if posted.is_study:
        members = posted.members()
        first = next(members)
        study, plan = add_up(chain([first], members)), first.plan.summary()
        return Preview(plan, _divided(first.body["snapshot"], plan), list(study.notes), study)
    refresh_rates(store)
    body = job_body(store, posted)
    plan = plan_job(store, caller, body).plan
    shown = _divided(posted_snapshot(body.content), plan)
    asked = [turn.content for turn in shown.turns if turn.role == "user"]
    unasked = asked and not any(piece.medium or piece.text.strip() for piece in asked[-1])
    return Preview(plan, shown, [*plan.notes, *([_NO_QUESTION] if unasked else [])])


def _divided(snapshot: Json, plan: PlanSummary) -> Transcript:
    return transcript(*read_stored(snapshot, plan.rules), None, plan)
