"""Erasure in two steps: a page says what will go, and its form names just those jobs."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NamedTuple

from anyio import to_thread
from fastapi import Response

from apportion.errors import RequestError
from apportion_app.auth import Call
from apportion_app.dashboard.asking import Asked, as_query, id_in, link, read_filters
from apportion_app.dashboard.pages import attachment, page_router, render
from apportion_app.dashboard.sessions import session_of, signed_in
from apportion_app.filters import FilterQuery
from apportion_app.responses import JSON_LINES, streamed
from apportion_app.views import listed
from apportion_store.archive import erasure
from apportion_store.archive.access import log_access
from apportion_store.archive.manifests import read_erasure
from apportion_store.archive.search import jobs_with_ids
from apportion_store.errors import NotFound, OnHold
from apportion_store.jobs import Job, may_be_id
from apportion_store.studies.records import Study, get_study

router = page_router()
Eraser = Annotated[Call, signed_in("erase")]
_MOST_LISTED = 50
# The ids of half a million jobs.
_LONGEST_FORM = 2**24


class Target(NamedTuple):
    kind: str
    roots: Callable[[], Iterable[Job]]
    erase: Callable[[erasure.Confirmed], object]
    labelled: Callable[[], Iterable[Study]] = tuple
    """Studies that lose their own metadata."""


@router.get("/erase")
def show_erasure(call: Eraser) -> Response:
    return _page(call)


@router.post("/erase")
async def erase(call: Eraser) -> Response:
    return await to_thread.run_sync(_page, call, await _posted_ids(call))


@router.post("/erasures.jsonl")
async def download_records(call: Annotated[Call, signed_in("manifests")]) -> Response:
    """Once a customer's metadata is gone, only the ids say which jobs were theirs."""
    erased = await to_thread.run_sync(_erased, call, await _posted_ids(call))
    lines = (read_erasure(call.store, job) + b"\n" for job in erased)
    return attachment(streamed(call, lines, JSON_LINES), "erasures.jsonl")


async def _posted_ids(call: Call) -> list[str]:
    form = await session_of(call.request).read_form(_LONGEST_FORM)
    return list(filter(may_be_id, form.get("ids", "").split()))


def _erased(call: Call, ids: list[str]) -> list[Job]:
    return [job for job in jobs_with_ids(call.store, call.caller.tenant, ids) if job.erased_at]


def _page(call: Call, confirmed: list[str] | None = None) -> Response:
    """Erases what was confirmed, and shows what is left of the target. So a second click says the same."""
    asked = read_filters(call)
    shown: dict[str, Any] = {
        "asked": asked,
        "query": link(asked),
        "error": None,
        "erased": None,
        "kind": None,
    }
    try:
        target = _target(call, asked)
    except RequestError as error:
        return render(call.request, "erase.html", 422, **shown | {"error": error})
    if target and confirmed is not None:
        # The page then shows the hold.
        with suppress(OnHold):
            target.erase(frozenset(confirmed))
        shown["erased"] = [job.id for job in _erased(call, confirmed)]
    return render(call.request, "erase.html", **shown | (_outlook(call, target) if target else {}))


def _target(call: Call, asked: Asked) -> Target | None:
    store, caller = call.store, call.caller
    if "id" in asked:
        wanted = id_in(asked["id"]) or ""
        with suppress(NotFound):
            job = call.job_now(wanted)
            return Target("job", lambda: [job], partial(erasure.erase_job, store, caller, job))
        with suppress(NotFound):
            study = get_study(store, caller.tenant, wanted)
            members = partial(erasure.unerased_members, store, study)
            return Target("study", members, partial(erasure.erase_study, store, caller, study))
        raise RequestError("id", f"The tenant {caller.tenant} has no job or study with this id.")
    if not asked["metadata"]:
        return None
    metadata = as_query(FilterQuery, {"metadata": asked["metadata"]}).entries()
    return Target(
        "metadata",
        partial(erasure.matching_jobs, store, caller.tenant, metadata),
        partial(erasure.erase_matching, store, caller, metadata),
        partial(erasure.matching_studies, store, caller.tenant, metadata),
    )


def _outlook(call: Call, target: Target) -> dict[str, Any]:
    roots, labelled = list(target.roots()), list(target.labelled())
    going, held = erasure.forecast(call.store, roots)
    if target.kind == "metadata" and "read" not in call.caller.scopes:
        # That these match is more than this key may read.
        log_access(call.store, call.caller, "match", [*going, *held, *labelled])
    root_ids = {job.id for job in roots}
    members = Counter(job.study_id for job in going if job.study_id and job.study_round == 0)
    return {
        "kind": target.kind,
        "blocked": bool(held) and target.kind != "metadata",
        "going": going,
        "held": held,
        "derived": sum(job.id not in root_ids for job in going),
        "studies": [(get_study(call.store, call.caller.tenant, one), size) for one, size in members.items()],
        "labelled": labelled,
        "views": lambda found: [listed(job, call.caller) for job in found[:_MOST_LISTED]],
    }
