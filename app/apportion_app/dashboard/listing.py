"""The list of jobs. It shows no conversation, so browsing it adds nothing to the access log."""

from contextlib import suppress
from typing import Annotated, Any, get_args

from fastapi import Response

from apportion.errors import RequestError
from apportion.games.aggregators import ESTIMANDS
from apportion_app.auth import Call
from apportion_app.dashboard.asking import (
    NOT_AN_ID,
    Asked,
    as_query,
    id_in,
    link,
    read_filters,
    widen_to_one_day,
)
from apportion_app.dashboard.pages import page_router, redirect, render
from apportion_app.dashboard.sessions import signed_in
from apportion_app.filters import PageQuery
from apportion_app.problems import Forbidden
from apportion_app.routes.exports import ExportQuery, export_jobs
from apportion_app.views import listed
from apportion_store.archive.families import inherited_holds
from apportion_store.archive.search import count, previous_cursor, search
from apportion_store.errors import NotFound
from apportion_store.jobs import Status
from apportion_store.studies.records import get_study

router = page_router()
MOST_COUNTED = 10_000


@router.get("")
def show_jobs(call: Annotated[Call, signed_in()]) -> Response:
    if "manifests" not in call.caller.scopes:
        for scope, page in {"submit": "/new", "erase": "/erase"}.items():
            if scope in call.caller.scopes:
                return redirect(page)
        raise Forbidden("this key can neither list nor submit jobs; use one with the scope manifests or read")
    asked = read_filters(call)
    one_day = widen_to_one_day(asked)
    if asked["metadata"] and "read" not in call.caller.scopes:
        refusal = RequestError("metadata", "This link filters by metadata, which your key may not read.")
        return _list_page(call, asked, 403, error=refusal)
    try:
        return _list_page(call, asked, one_day=one_day, **_found(call, asked))
    except RequestError as error:
        return _list_page(call, asked, 422, error=error)


@router.get("/find")
def find_by_id(call: Annotated[Call, signed_in("manifests")], id: str = "") -> Response:
    """Whatever filters the list had. A study's id leads to the study."""
    remedy = NOT_AN_ID
    if wanted := id_in(id):
        with suppress(NotFound):
            return redirect(f"/jobs/{call.job_now(wanted).id}")
        with suppress(NotFound):
            return redirect(f"/studies/{get_study(call.store, call.caller.tenant, wanted).id}")
        remedy = f"The tenant {call.caller.tenant} has no job with this id."
    return _list_page(call, {"metadata": []}, 404, error=RequestError("id", remedy), sought=id)


@router.get("/jobs.csv")
def export(call: Annotated[Call, signed_in("manifests")]) -> Response:
    asked = read_filters(call)
    widen_to_one_day(asked)
    try:
        query = as_query(ExportQuery, asked | {"format": "csv"})
    except RequestError as error:
        return _list_page(call, asked, 422, error=error)
    return export_jobs(query, call)


def _found(call: Call, asked: Asked) -> dict[str, Any]:
    query = as_query(PageQuery, asked)
    store, tenant, wanted = call.store, call.caller.tenant, query.filter(call.caller)
    if wanted.created_from and wanted.created_before and wanted.created_before <= wanted.created_from:
        raise RequestError("created_before", "Before must be later than From.")
    page = search(store, tenant, wanted, query.cursor, query.limit)
    newer = query.cursor and previous_cursor(store, tenant, wanted, query.cursor, query.limit)
    return {
        "jobs": [listed(job, call.caller) for job in page.jobs],
        "heirs": inherited_holds(store, page.jobs),
        "total": count(store, tenant, wanted, MOST_COUNTED + 1),
        "by_metadata": link({"metadata": query.metadata}),
        "most_counted": MOST_COUNTED,
        "newer": link(asked, cursor=newer) if query.cursor else None,
        "older": page.next_cursor and link(asked, cursor=page.next_cursor),
    }


def _list_page(call: Call, asked: Asked, status: int = 200, **shown: Any) -> Response:
    return render(
        call.request,
        "jobs.html",
        status,
        **{"error": None, "sought": ""} | shown,
        asked=asked,
        filters=link(asked, cursor=None, limit=None),
        statuses=get_args(Status),
        estimands=ESTIMANDS,
        models=call.store.settings.catalog_of(call.caller.tenant).declarations(),
    )
