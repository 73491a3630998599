"""Streamed exports, in JSON Lines or CSV."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic_core import to_json

from apportion_app.auth import Call, needs
from apportion_app.filters import FilterQuery
from apportion_app.problems import problems
from apportion_app.responses import JSON_LINES, download, streamed
from apportion_app.spreadsheets import csv_pieces
from apportion_app.views import DamagedRecord, JobView, listed
from apportion_store.archive.access import log_access
from apportion_store.archive.manifests import read_manifests
from apportion_store.archive.search import pages
from apportion_store.errors import Damaged, Erased
from apportion_store.jobs import Job, read_part

router = APIRouter(
    prefix="/v1/exports",
    tags=["search"],
    default_response_class=Response,
    responses=download(JSON_LINES, "text/csv") | problems(401, 403, 422, 503),
)

_TIMES = ["created_at", "started_at", "finished_at"]
_JOB_COLUMNS = [
    *("id", "status", "model", "estimand", "estimator", "progress.evaluated", "progress.planned", *_TIMES),
    *("erased_at", "parent_id", "on_hold", "error.code", "error.message", "metadata"),
]
_MANIFEST_COLUMNS = [
    *("job_id", "status", "model.kind", "model.model_id", "model.revision", "estimand", "estimator", "seed"),
    *("players", "evaluations", *_TIMES, "erasure.erased_at", "parent_id", "key_id", "error.code"),
    *("chain.position", "digests.snapshot", "digests.result", "config"),
]
_VALUE_COLUMNS = [
    *("job_id", "estimand", "estimator", "player", "text", "name", "role", "message_index", "start", "end"),
    *("value", "low", "high", "model", "value_fn", "metadata"),
]


class ExportQuery(FilterQuery):
    format: Literal["jsonl", "csv"] = "jsonl"


Export = Annotated[ExportQuery, Query()]


@router.get("/jobs")
def export_jobs(query: Export, call: Annotated[Call, needs("manifests")]) -> Response:
    found = pages(call.store, call.caller.tenant, query.filter(call.caller))
    return _stream(
        call, "jobs", query, _JOB_COLUMNS, ([listed(job, call.caller) for job in page] for page in found)
    )


@router.get("/manifests")
def export_manifests(query: Export, call: Annotated[Call, needs("manifests")]) -> Response:
    found = pages(call.store, call.caller.tenant, query.filter(call.caller, finished_only=True))
    return _stream(call, "manifests", query, _MANIFEST_COLUMNS, (_manifests(call, page) for page in found))


@router.get("/values")
def export_values(query: Export, call: Annotated[Call, needs("read")]) -> Response:
    """A row for each player of each job that has a result."""
    found = pages(call.store, call.caller.tenant, query.filter(call.caller, finished_only=True))
    return _stream(call, "values", query, _VALUE_COLUMNS, _values(call, found))


def _manifests(call: Call, page: list[Job]) -> list[Mapping[str, Any]]:
    return [
        DamagedRecord(job_id=job.id, damage=str(one)) if isinstance(one, Damaged) else one
        for job, one in zip(page, read_manifests(call.store, page), strict=True)
    ]


def _values(call: Call, found: Iterable[list[Job]]) -> Iterator[Sequence[Mapping[str, Any]]]:
    for page in found:
        readable = [job for job in page if job.status == "succeeded" and not job.erased_at]
        log_access(call.store, call.caller, "export", readable)
        for job in readable:
            try:
                result = json.loads(read_part(call.store, job, "result"))
                yield _player_rows(listed(job, call.caller), result)
            except Erased:
                continue
            except (Damaged, ValueError, LookupError, TypeError):
                yield [
                    DamagedRecord(job_id=job.id, damage="its result cannot be read; restore it from a backup")
                ]


def _player_rows(job: JobView, result: dict[str, Any]) -> list[dict[str, Any]]:
    about = {"job_id": job["id"], "estimand": result["estimand"], "estimator": result["estimator"]}
    about |= {"model": job["model"], "value_fn": result["value_fn"], "metadata": job["metadata"]}
    intervals = result["intervals"] or [(None, None)] * len(result["values"])
    players = zip(result["labels"], result["values"], intervals, strict=True)
    return [
        {**about, "player": player, **label, "value": value, "low": low, "high": high}
        for player, (label, value, (low, high)) in enumerate(players)
    ]


def _stream(
    call: Call,
    name: str,
    query: ExportQuery,
    columns: Sequence[str],
    batches: Iterable[Sequence[Mapping[str, Any]]],
) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{query.format}"'}
    if query.format == "csv":
        return streamed(call, csv_pieces([*columns, "damage"], batches), "text/csv", headers)
    lines = (b"".join(to_json(row) + b"\n" for row in rows) for rows in batches)
    return streamed(call, lines, JSON_LINES, headers)
