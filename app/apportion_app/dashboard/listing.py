"""The list of jobs. It shows no conversation, so browsing it adds nothing to the access log."""

from typing import Annotated, Any, get_args
from urllib.parse import urlencode

from fastapi import Response
from pydantic import ValidationError

from apportion.errors import RequestError
from apportion.games.aggregators import ESTIMANDS
from apportion_app.auth import Call
from apportion_app.dashboard.pages import page_router, redirect, render
from apportion_app.dashboard.sessions import signed_in
from apportion_app.filters import PageQuery
from apportion_app.problems import Forbidden
from apportion_app.views import listed
from apportion_store.archive.search import Page, search
from apportion_store.jobs import Status

router = page_router()


@router.get("")
def show_jobs(call: Annotated[Call, signed_in()]) -> Response:
    if "manifests" not in call.caller.scopes:
        if "submit" in call.caller.scopes:
            return redirect("/new")
        raise Forbidden("this key can neither list nor submit jobs; use one with the scope manifests or read")
    # A form sends its empty fields too.
    given = [(name, value) for name, value in call.request.query_params.multi_items() if value]
    asked: dict[str, Any] = dict(given) | {"metadata": [value for name, value in given if name == "metadata"]}
    page, error = Page([], None), None
    try:
        query = _query(asked)
        page = search(call.store, call.caller.tenant, query.filter(call.caller), query.cursor, query.limit)
    except RequestError as invalid:
        error = invalid
    filters = [(name, value) for name, value in given if name != "cursor"]
    return render(
        call.request,
        "jobs.html",
        422 if error else 200,
        jobs=[listed(job, call.caller) for job in page.jobs],
        asked=asked,
        error=error,
        filters=urlencode(filters),
        older=page.next_cursor and urlencode([*filters, ("cursor", page.next_cursor)]),
        statuses=get_args(Status),
        estimands=ESTIMANDS,
        models=call.store.settings.catalog_of(call.caller.tenant).declarations(),
    )


def _query(asked: dict[str, Any]) -> PageQuery:
    try:
        return PageQuery.model_validate(asked)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        field = str(first["loc"][0])
        remedy = "write it as key=value, such as ticket=4711" if field == "metadata" else first["msg"]
        raise RequestError(field, remedy) from None
