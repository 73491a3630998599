"""Request ids, the request log, and a 500 that reveals nothing."""

import logging
import random
import re
import time

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from apportion_app.problems import problem

log = logging.getLogger("apportion")

_ID = re.compile("[0-9a-f]{32}")
# Asked for many times a second, and logged only when they fail.
_QUIET_ROUTES = {
    "/v1/jobs/{job_id}",
    "/v1/studies/{study_id}",
    "/dashboard/jobs/{job_id}/progress",
    "/dashboard/studies/{study_id}/progress",
    "/healthz",
    "/readyz",
    "/metrics",
}


class RequestLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope["request_id"] = request_id = f"{random.getrandbits(64):016x}"
        started, status = time.perf_counter(), None

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added = (b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        try:
            await self._app(scope, receive, send_marked)
        except ClientDisconnect:
            pass
        except Exception:
            log.exception("request failed", extra={"request_id": request_id})
            if status is None:
                detail = "the service failed; give the operator this request's id"
                await problem(scope, 500, "internal_error", detail)(scope, receive, send_marked)
        # The route's template, because a path or a query can hold anything that a caller wrote.
        route = getattr(scope.get("route"), "path", None)
        if status != 200 or route not in _QUIET_ROUTES:
            _log_request(scope, route, status, time.perf_counter() - started)


def _log_request(scope: Scope, route: str | None, status: int | None, seconds: float) -> None:
    ids = {
        name: scope.get(name) or scope.get("path_params", {}).get(name, "") for name in ("job_id", "study_id")
    }
    about = {
        "request_id": scope["request_id"],
        "method": scope["method"],
        "route": route,
        "status": status,
        "ms": round(seconds * 1000, 1),
        "key_id": scope.get("key_id"),
        **{name: value for name, value in ids.items() if _ID.fullmatch(value)},
    }
    log.info("request", extra=about)
