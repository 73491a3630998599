"""JSON over HTTP for model servers: kept connections, a deadline on each call, and retries that obey."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
    wait_random,
)

from apportion.backends.base import Stream
from apportion.backends.declarations import RemoteModel
from apportion.backends.fan_out import FanOut, Item, Reply
from apportion.backends.patience import patience
from apportion.backends.server_errors import TOO_MANY_REQUESTS, ServerError, failure_in, quotable
from apportion.errors import BackendError, ServerBusy

T = TypeVar("T")
Json = dict[str, Any]

_BACKOFF = wait_exponential(multiplier=0.5, max=30) + wait_random(0, 0.5)
# Rate limits count by the minute. A few waits this long outlast one that the server gives no time for.
_UNTOLD_WAIT_SECONDS = 15


class Root(str):
    """The path of one of a server's own routes, which stand beside /v1 and not under it."""


class Server:
    def __init__(self, declaration: RemoteModel) -> None:
        self.declaration = declaration
        self._key = declaration.api_key()
        header = declaration.api_key_header
        headers = (
            {header: f"Bearer {self._key}" if header == "Authorization" else self._key} if self._key else {}
        )
        self._url = httpx.URL(str(declaration.base_url))
        # One client a slot: a shared pool scans all its connections on every request.
        self._clients: asyncio.Queue[httpx.AsyncClient] = asyncio.Queue()
        tls = httpx.create_ssl_context()
        for _ in range(declaration.concurrency):
            self._clients.put_nowait(httpx.AsyncClient(headers=headers, timeout=None, verify=tls))
        self.calls = FanOut(declaration.concurrency)
        self.usage: Counter[str] = Counter()
        """Grows only as a stream is read, so a late reply to one job is never counted for the next."""
        self.busy_until, self.busy_because = 0.0, ""

    def map(
        self,
        call: Callable[[Item, "Caller"], Awaitable[Reply]],
        items: Sequence[Item],
        slots: int | None = None,
    ) -> Stream[Reply]:
        spent: deque[dict[str, int]] = deque()
        longest_wait = patience.get()
        for chunk in self.calls.map(
            lambda item, stopped: call(item, Caller(self, stopped, longest_wait, spent.append)), items, slots
        ):
            while spent:
                self.usage.update(spent.popleft())
            yield chunk

    async def post_once(self, path: str, body: Json | None) -> Json:
        """Without a body it is a GET, which names the model in its query."""
        name, seconds = self.declaration.name, self.declaration.timeout_seconds
        base = self._url.path.rstrip("/")
        url = self._url.copy_with(path=(base.removesuffix("/v1") if isinstance(path, Root) else base) + path)
        if body is None:
            url = url.copy_set_param("model", self.declaration.model_id)
        client = await self._clients.get()
        try:
            # The client's own time-outs start anew with every byte.
            async with asyncio.timeout(seconds):
                response = await client.request("GET" if body is None else "POST", url, json=body)
        except TimeoutError:
            cause = f"no whole reply from the server of {name} in {seconds:g} s"
            raise ServerError(f"{cause}; if it is just slow, raise `timeout_seconds`") from None
        except httpx.RequestError as error:
            cause = f"{type(error).__name__}: {quotable(str(error), self._key)}"
            raise ServerError(f"no reply from the server of {name} ({cause})") from None
        finally:
            self._clients.put_nowait(client)
        reply: Any = None
        with suppress(ValueError):
            reply = response.json()
        if failure := failure_in(response, reply, name, self._key):
            raise self._noted(failure)
        return dict(reply)

    def _noted(self, failure: ServerError) -> BackendError:
        """A server's wait holds for every call, not only the one that was told."""
        if failure.retry and failure.wait:
            if failure.wait > self.declaration.max_wait_seconds:
                remedy = f"it asks for a wait of {failure.wait:.0f} s; submit the job later"
                return BackendError(f"{failure} ({remedy})")
            self.busy_until = max(self.busy_until, time.monotonic() + failure.wait)
            self.busy_because = str(failure)
        return failure


@dataclass(frozen=True)
class Caller:
    """The server, as one stream's calls use it."""

    server: Server
    stopped: asyncio.Event
    longest_wait: float
    count: Callable[[dict[str, int]], None]
    """Adds to the job's usage."""

    async def post(self, path: str, body: Json | None, read: Callable[[Json], T]) -> T:
        """Send a body to a path under the server's address. `read` raises `ServerError` to try again."""

        async def attempt() -> T:
            await self._wait_while_busy()
            return read(await self.server.post_once(path, body))

        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, ServerError) and error.retry),
            wait=self._backoff,
            stop=stop_after_attempt(self.server.declaration.max_attempts),
            sleep=self._pause,
            reraise=True,
        )
        return await retrying(attempt)

    async def _wait_while_busy(self) -> None:
        while (seconds := self.server.busy_until - time.monotonic()) > 0:
            if seconds > self.longest_wait:
                raise ServerBusy(self.server.busy_because, seconds)
            await self._pause(seconds)

    def _backoff(self, state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        seconds = _BACKOFF(state)
        if isinstance(error, ServerError):
            if error.wait:
                return 0
            if error.status == TOO_MANY_REQUESTS and seconds > self.longest_wait:
                raise ServerBusy(str(error), _UNTOLD_WAIT_SECONDS)
        return seconds

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stopped.wait(), seconds)
        if self.stopped.is_set():
            raise BackendError("the job stopped")
