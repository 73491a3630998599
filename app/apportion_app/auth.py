"""Bearer keys and scopes."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from apportion_app.problems import Forbidden, Unauthenticated
from apportion_app.service import Service
from apportion_store.core import Store
from apportion_store.jobs import Job, get_job
from apportion_store.keys import Caller, authenticate, key_digest


@dataclass(slots=True)
class Call:
    """A request whose key has the route's scopes."""

    request: Request
    service: Service
    store: Store
    caller: Caller
    key_digest: bytes

    async def job(self, job_id: str) -> Job:
        return await self.service.look_up(get_job, self.caller.tenant, job_id)

    def job_now(self, job_id: str) -> Job:
        """For routes that run on a thread."""
        return get_job(self.store, self.caller.tenant, job_id)


class _Guard(HTTPBearer):
    def __init__(self, scopes: frozenset[str]) -> None:
        super().__init__(scheme_name="key", description="From admin.key, or from `apportion keys create`.")
        self._scopes = scopes

    async def __call__(self, request: Request) -> Call:  # type: ignore[override]
        service: Service = request.app.state.service
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("send `Authorization: Bearer KEY`; the first key is in admin.key")
        digest = key_digest(key.strip())
        caller = await service.look_up(authenticate, digest)
        if caller is None:
            raise Unauthenticated("this key is unknown or revoked; ask the operator for another")
        request.scope["key_id"] = caller.key_id
        if lacking := self._scopes - caller.scopes:
            raise Forbidden(f"this key lacks the scope {' and '.join(sorted(lacking))}; use one that has it")
        return Call(request, service, service.store, caller, digest)


def needs(*scopes: str) -> Any:
    """For `call: Annotated[Call, needs("read")]`. The spec lists the scopes."""
    return Security(_Guard(frozenset(scopes)), scopes=scopes)


class DirectRoute(APIRoute):
    """Calls `async def route(*path_parameters, call) -> Response` without FastAPI's dependency solver.

    The solver takes as long as all the rest of a status request. The spec is generated as usual.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        [guard] = [one.call for one in self.dependant.dependencies if isinstance(one.call, _Guard)]

        async def handle(request: Request) -> Response:
            response: Response = await self.endpoint(**request.path_params, call=await guard(request))
            return response

        return handle
