"""Bearer keys and scopes."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer, SecurityScopes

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


bearer_key = HTTPBearer(
    scheme_name="key", description="From admin.key, or from `apportion keys create`.", auto_error=False
)


async def authenticated(request: Request, bearer: HTTPAuthorizationCredentials | None) -> Call:
    if bearer is None:
        raise Unauthenticated("send `Authorization: Bearer KEY`; the first key is in admin.key")
    service: Service = request.app.state.service
    digest = key_digest(bearer.credentials.strip())
    caller = await service.look_up(authenticate, digest)
    if caller is None:
        raise Unauthenticated("this key is unknown or revoked; ask the operator for another")
    request.scope["key_id"] = caller.key_id
    return Call(request, service, service.store, caller, digest)


async def _authorized(
    request: Request,
    needed: SecurityScopes,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer_key)],
) -> Call:
    call = await authenticated(request, bearer)
    if lacking := set(needed.scopes) - call.caller.scopes:
        raise Forbidden(f"this key lacks the scope {' and '.join(sorted(lacking))}; use one that has it")
    return call


def needs(*scopes: str) -> Any:
    """For `call: Annotated[Call, needs("read")]`. The spec lists the scopes."""
    return Security(_authorized, scopes=scopes)
