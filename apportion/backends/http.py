"""JSON over HTTP for model servers: kept connections, and retries that obey the server."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from queue import SimpleQueue
from threading import Event
from typing import Any

import httpx
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
    wait_random,
)

from apportion.backends.base import Stream
from apportion.backends.declarations import RemoteModel
from apportion.backends.fan_out import FanOut, Item, Reply
from apportion.errors import BackendError

_RETRIED_STATUSES = (408, 409, 429, 500, 502, 503, 504, 529)
_BACKOFF = wait_exponential(multiplier=0.5, max=30) + wait_random(0, 0.5)


class ServerError(BackendError):
    def __init__(self, message: str, retry: bool = False, wait: float | None = None, code: str = "") -> None:
        super().__init__(message)
        self.retry, self.wait, self.code = retry, wait, code


class Server:
    def __init__(self, declaration: RemoteModel) -> None:
        self._declaration = declaration
        self._key = declaration.api_key()
        header = declaration.api_key_header
        headers = (
            {header: f"Bearer {self._key}" if header == "Authorization" else self._key} if self._key else {}
        )
        self._url = httpx.URL(str(declaration.base_url))
        # One client a slot: a shared pool scans all its connections on every request.
        self._clients: SimpleQueue[httpx.Client] = SimpleQueue()
        tls = httpx.create_ssl_context()
        for _ in range(declaration.concurrency):
            self._clients.put(httpx.Client(headers=headers, timeout=declaration.timeout_seconds, verify=tls))
        self.calls = FanOut(declaration.concurrency)
        self._not_before = 0.0

    def map(self, call: Callable[[Item, "Post"], Reply], items: Sequence[Item]) -> Stream[Reply]:
        return self.calls.map(lambda item, stopped: call(item, partial(self._post, stopped=stopped)), items)

    def _post(self, path: str, body: dict[str, Any], stopped: Event) -> Any:
        def pause(seconds: float) -> None:
            if stopped.wait(max(seconds, 0)):
                raise BackendError("the job stopped")

        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, ServerError) and error.retry),
            wait=_backoff,
            stop=stop_after_attempt(self._declaration.max_attempts),
            sleep=pause,
            # A server's wait holds for every call, not only the one that was told.
            before=lambda _: pause(self._not_before - time.monotonic()),
            reraise=True,
        )
        return retrying(self._attempt, path, body)

    def _attempt(self, path: str, body: dict[str, Any]) -> Any:
        client = self._clients.get()
        try:
            response = client.post(self._url.copy_with(path=self._url.path.rstrip("/") + path), json=body)
        except httpx.RequestError as error:
            cause = f"{type(error).__name__}: {self._without_key(str(error))}"
            raise ServerError(
                f"no reply from the server of {self._declaration.name} ({cause})", True
            ) from None
        finally:
            self._clients.put(client)
        reply = None
        with suppress(ValueError):
            reply = response.json()
        if response.is_success and isinstance(reply, dict) and not reply.get("error"):
            return reply
        raise self._failure(response, reply)

    def _failure(self, response: httpx.Response, reply: Any) -> ServerError:
        error = reply.get("error", reply) if isinstance(reply, dict) else None
        details = error if isinstance(error, dict) else {"message": error}
        said = self._without_key(str(details.get("message") or details.get("detail") or response.text))[:1000]
        message = f"the server of {self._declaration.name} answered {response.status_code}: {said}"
        out_of_quota = "insufficient_quota" in (details.get("code"), details.get("type"))
        if out_of_quota or response.status_code not in _RETRIED_STATUSES:
            return ServerError(message, code=str(details.get("code")))
        seconds = _requested_wait(response.headers)
        if seconds is not None:
            if seconds > self._declaration.max_wait_seconds:
                return ServerError(f"{message} (it asks for a wait of {seconds:.0f} s; submit the job later)")
            self._not_before = max(self._not_before, time.monotonic() + seconds)
        return ServerError(message, retry=True, wait=seconds)

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


Post = Callable[[str, dict[str, Any]], Any]
"""Sends a body to a path under the server's address, and returns the decoded reply."""


def _backoff(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return error.wait if isinstance(error, ServerError) and error.wait else _BACKOFF(state)


def _requested_wait(headers: httpx.Headers) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
