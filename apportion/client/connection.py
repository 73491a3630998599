"""Calls to the service: what is tried again, and the error that the rest becomes."""

import json
import uuid
from contextlib import suppress
from typing import Any

import httpx
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_before_delay,
    wait_exponential,
    wait_random,
)

from apportion.backends.server_errors import requested_wait
from apportion.errors import BackendError, CapReached, RequestError, ServiceError

Json = dict[str, Any]
_PASSING = (408, 429, 502, 503, 504)
_BACKOFF = wait_exponential(0.25, max=5) + wait_random(0, 0.25)
# An address that has never answered is more likely wrong than restarting.
_FIRST_CONTACT_SECONDS = 15
_ANSWER_SECONDS = 30
# Planning or summarizing a large study takes minutes.
_COMPUTING_SECONDS = 1800


class _Passing(ServiceError):
    """The same call may succeed later."""


class Connection:
    def __init__(self, url: str, key: str, patience: float) -> None:
        if not str(url).startswith(("http://", "https://")):
            raise ValueError(
                f"give the service's address with its scheme, such as http://localhost:8000, not {url}"
            )
        # The error for a bad header would quote the key.
        if not ((key := key.strip()).isascii() and key.isprintable() and key):
            raise ValueError("this is no key; use the text of admin.key, or of `apportion keys create`")
        self._url, self._patience, self._has_answered = (
            str(url).rstrip("/").removesuffix("/v1"),
            patience,
            False,
        )
        self._http = httpx.Client(base_url=f"{self._url}/v1", headers={"Authorization": f"Bearer {key}"})

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, query: Json | None = None, wait: int = 0) -> Json:
        headers = {"Prefer": f"wait={wait}"} if wait else {}
        seconds = wait + _ANSWER_SECONDS if wait else _COMPUTING_SECONDS
        return self._call(self._patience, "GET", path, seconds, params=query, headers=headers)

    def post(
        self, path: str, body: bytes = b"", idempotency_key: str | None = None, patience: float | None = None
    ) -> Json:
        """Every try has the same key, so one whose answer was lost is not done twice."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        patience = self._patience if patience is None else patience
        return self._call(patience, "POST", path, _COMPUTING_SECONDS, content=body, headers=headers)

    def _call(self, patience: float, method: str, path: str, seconds: float, **request: Any) -> Json:
        def out_of_patience(state: RetryCallState) -> bool:
            limit = patience if self._has_answered else min(patience, _FIRST_CONTACT_SECONDS)
            return stop_before_delay(limit)(state)

        retrying = Retrying(
            retry=retry_if_exception_type(_Passing), wait=_pause, stop=out_of_patience, reraise=True
        )
        timeout = httpx.Timeout(seconds, connect=_ANSWER_SECONDS)
        try:
            return retrying(self._try, self._http.build_request(method, path, timeout=timeout, **request))
        except _Passing as last:
            error = ServiceError(*last.args)
            error.add_note(f"The call was {method} /v1/{path}. Whatever was accepted goes on.")
            raise error from None

    def _try(self, request: httpx.Request) -> Json:
        try:
            response = self._http.send(request)
        except httpx.TransportError as error:
            raise _Passing("unreachable", f"no answer from {self._url} ({error!r})") from None
        self._has_answered, reply = True, None
        with suppress(ValueError):
            reply = response.json()
        if response.is_success and isinstance(reply, dict):
            return reply
        raise self._refusal(response, reply if isinstance(reply, dict) else {})

    def _refusal(self, response: httpx.Response, problem: Json) -> Exception:
        status, code = response.status_code, problem.get("code", "unexpected_reply")
        foreign = (
            f"{self._url} answered {status}, and not as Apportion does; check the address, and any proxy"
        )
        detail = problem.get("detail", foreign) if "code" in problem else foreign
        if code in ("invalid_request", "body_too_large"):
            field = problem.get("field", "body")
            return RequestError(field, detail.removeprefix(f"{field}: "))
        kind = CapReached if code == "daily_cap" else _Passing if status in _PASSING else ServiceError
        return kind(code, detail, requested_wait(response.headers))


def failure_of(ended: Json) -> Exception:
    """Of a job or a study that did not succeed."""
    error = ended["error"] or {"code": "canceled", "message": "the job was canceled"}
    code = error["code"]
    message = error["message"] or f"it failed with {code}; a key with the scope `read` is told why"
    field, named, cause = message.partition(": ")
    if code == "invalid_request" and named:
        return RequestError(field, cause)
    if code == "backend_error":
        return BackendError(message)
    return (CapReached if code == "cap_reached" else ServiceError)(code, message)


def as_json(body: Any) -> bytes:
    """What JSON does not allow, such as NaN, is left for the service to refuse by its field."""
    if isinstance(body, bytes):
        return body
    try:
        text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise RequestError("body", f"{error}; use only dicts, lists, strings and numbers") from None
    return text.encode(errors="backslashreplace")


def _pause(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return (error.retry_after if isinstance(error, ServiceError) else None) or _BACKOFF(state)
