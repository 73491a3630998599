"""Reads a model server's failure: what it said, and whether and when to try again."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from apportion.errors import BackendError

TOO_MANY_REQUESTS, BAD_GATEWAY = 429, 502
_RETRIED_STATUSES = (408, 409, TOO_MANY_REQUESTS, 500, BAD_GATEWAY, 503, 504, 529)


class ServerError(BackendError):
    """`details` is the server's error object, and `wait` the seconds that it asks to be left alone."""

    def __init__(
        self,
        message: str,
        status: int = BAD_GATEWAY,
        details: dict[str, Any] | None = None,
        wait: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.details, self.wait = status, details or {}, wait

    @property
    def retry(self) -> bool:
        return self.status in _RETRIED_STATUSES and not self.has_code("insufficient_quota")

    @property
    def rejected(self) -> bool:
        """The server finds fault with the request as it is written."""
        return self.status in (400, 422)

    def has_code(self, code: str) -> bool:
        return code in (self.details.get("code"), self.details.get("type"))


def failure_in(response: httpx.Response, reply: Any, model: str, key: str | None) -> ServerError | None:
    """A gateway that has already sent a 200 puts the failure and its status in the body."""
    status = response.status_code
    match reply:
        case {"error": error} | [{"error": error}] if error:
            pass
        case {"choices": [{"error": error}, *_]} if error:
            status = BAD_GATEWAY
        case dict() if response.is_success:
            return None
        case _:
            error = reply if isinstance(reply, dict) else None
    details = error if isinstance(error, dict) else {"message": error}
    if response.is_success:
        code = str(details.get("code")).replace("rate_limit_exceeded", str(TOO_MANY_REQUESTS))
        status = int(code) if len(code) == 3 and code.isdecimal() else status
    said = quotable(str(details.get("message") or details.get("detail") or response.text), key)
    message = f"the server of {model} answered {status}: {said}"
    return ServerError(message, status, details, requested_wait(response.headers))


def quotable(text: str, key: str | None) -> str:
    """Short, without the key, and without lone surrogates, which no database stores."""
    return (text.replace(key, "[key]") if key else text)[:1000].encode(errors="replace").decode()


def requested_wait(headers: httpx.Headers) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
