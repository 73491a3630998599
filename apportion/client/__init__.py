"""The service from Python: submit, wait, and get what `apportion.explain` would return or raise."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from apportion.client.connection import Connection, Json, as_json, failure_of
from apportion.client.progress import progress_bar
from apportion.errors import RequestError, ServiceError
from apportion.schema.result import PlanSummary, Result
from apportion.schema.study import Comparison, Summary
from apportion.studies.totals import StudyPlan

Logs = Iterable[Any] | str | PathLike[str]
_POLL_SECONDS, _QUIET_POLL_SECONDS = 1, 20


class Client:
    """Every call outlasts an outage or a restart of up to `patience` seconds, and never submits twice.

    Calls raise `RequestError` and `BackendError` as `apportion.explain` does, `CapReached` when the daily cap
    is spent, and `ServiceError` for the rest. By default, `progress` is shown in a terminal or a notebook.
    """

    def __init__(self, url: str, key: str, *, patience: float = 300, progress: bool | None = None) -> None:
        self._service, self._progress = Connection(url, key, patience), progress

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._service.close()

    def explain(self, request: Any, *, idempotency_key: str | None = None) -> Result:
        """Run one job. Interrupting the wait cancels it."""
        job_id = self.submit(request, idempotency_key=idempotency_key)
        try:
            return self.result(job_id)
        except KeyboardInterrupt:
            with suppress(ServiceError):
                self._service.post(f"jobs/{job_id}/cancel", patience=0)
            raise

    def plan(self, request: Any) -> PlanSummary:
        return PlanSummary.model_validate(self._service.post("plans", as_json(request)))

    def submit(self, request: Any, *, idempotency_key: str | None = None) -> str:
        """The job's id, at once."""
        return str(self._service.post("jobs", as_json(request), idempotency_key)["id"])

    def result(self, job_id: str) -> Result:
        """Wait for the job."""
        self._wait(f"jobs/{job_id}")
        return Result.model_validate(self._service.get(f"jobs/{job_id}/result"))

    def plan_study(self, logs: Logs, **settings: Any) -> StudyPlan:
        return StudyPlan.model_validate(self._service.post("study-plans", _study_body(logs, settings)))

    def study(self, logs: Logs, *, idempotency_key: str | None = None, **settings: Any) -> "Study":
        """Submit a list or a file of logs. `settings` are the body's other keys, such as `config`."""
        return Study(self, self._service.post("studies", _study_body(logs, settings), idempotency_key)["id"])

    def _wait(self, path: str, *, for_success: bool = True) -> None:
        """For a job or a study to end."""
        with progress_bar(self._progress) as show:
            wait = _POLL_SECONDS if show else _QUIET_POLL_SECONDS
            while True:
                asked_at = time.monotonic()
                if (state := self._service.get(path, wait=wait))["finished_at"]:
                    break
                if show:
                    show(state)
                # A proxy may have dropped the request to wait.
                time.sleep(max(asked_at + _POLL_SECONDS - time.monotonic(), 0))
        if state["status"] == "failed" or (for_success and state["status"] != "succeeded"):
            raise failure_of(state)


@dataclass(frozen=True)
class Study:
    """It runs on the service whether or not anyone waits. `Study(client, id)` finds it again."""

    client: Client
    id: str

    def status(self) -> Json:
        return self.client._service.get(self._path)

    def summary(self) -> Summary:
        """Wait for the study. That of a canceled one is over the members that had succeeded."""
        self._wait()
        return Summary.model_validate(self.client._service.get(f"{self._path}/summary"))

    def compare(self, second: "Study") -> Comparison:
        """Wait for both. They must hold the same conversations in the same order."""
        self._wait()
        second._wait()
        return Comparison.model_validate(self.client._service.get(f"{self._path}/comparisons/{second.id}"))

    def results(self) -> Iterator[Result | None]:
        """Wait for the study. Each member's result in the order posted, or None where it has none."""
        self._wait()
        service, query = self.client._service, Json()
        while True:
            page = service.get(f"{self._path}/jobs", query)
            for job in page["items"]:
                kept = job["status"] == "succeeded" and not job["erased_at"]
                yield Result.model_validate(service.get(f"jobs/{job['id']}/result")) if kept else None
            if not page["next_cursor"]:
                return
            query = {"cursor": page["next_cursor"]}

    def cancel(self) -> None:
        self.client._service.post(f"{self._path}/cancel")

    @property
    def _path(self) -> str:
        return f"studies/{self.id}"

    def _wait(self) -> None:
        self.client._wait(self._path, for_success=False)


def _study_body(logs: Logs, settings: Json) -> bytes:
    if isinstance(logs, dict):
        return as_json(logs | settings)
    if not isinstance(logs, str | PathLike):
        return as_json({**settings, "snapshots": list(logs)})
    content = Path(logs).read_bytes()
    if not settings:
        return content
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise RequestError("body", f"{logs} is not text throughout; save it as UTF-8") from None
    # On the first line, so that an error names the file's own line.
    return as_json(settings) + b" " + text.encode()
