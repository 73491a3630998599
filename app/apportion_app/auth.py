"""Bearer keys and scopes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Security
from fastapi.security import HTTPBearer, SecurityScopes
from fastapi.security.utils import get_authorization_scheme_param

from apportion_app.problems import Forbidden, Unauthenticated
from apportion_app.service import Arguments, Service, T
from apportion_app.threads import SharedThreads
from apportion_store.core import Store
from apportion_store.jobs import Job, get_job
from apportion_store.keys import Caller, Credential, authenticate, key_digest
from apportion_store.studies.records import Study, get_study


@dataclass(slots=True)
class Call:
    """A request whose key has the route's scopes."""

    request: Request
    service: Service
    store: Store
    caller: Caller
    credential: Credential

    async def job(self, job_id: str) -> Job:
        return await self.service.look_up(get_job, self.caller.tenant, job_id)

    async def study(self, study_id: str) -> Study:
        return await self.service.look_up(get_study, self.caller.tenant, study_id)

    def job_now(self, job_id: str) -> Job:
        """For routes that run on a thread."""
        return get_job(self.store, self.caller.tenant, job_id)

    def confirm_now(self) -> None:
        """Whatever has waited, or streams, checks the key again before it sends more."""
        live_caller(self.store, self.credential)

    async def confirm(self) -> None:
        await self.service.look_up(live_caller, self.credential)

    async def compute(
        self, threads: SharedThreads, work: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        done = await threads.run(self.request, self.caller.tenant, lambda: work(*arguments))
        await self.confirm()
        return done


def live_caller(store: Store, credential: Credential) -> Caller:
    if caller := authenticate(store, credential):
        return caller
    raise Unauthenticated("this key is unknown or revoked; ask the operator for another")


class _KeyScheme(HTTPBearer):
    async def __call__(self, request: Request, needed: SecurityScopes) -> Call:  # type: ignore[override]
        call = await authenticated(request)
        if lacking := set(needed.scopes) - call.caller.scopes:
            raise Forbidden(f"this key lacks the scope {' and '.join(sorted(lacking))}; use one that has it")
        return call


_KEY = _KeyScheme(scheme_name="key", description="From admin.key, or from `apportion keys create`.")


async def authenticated(request: Request) -> Call:
    scheme, key = get_authorization_scheme_param(request.headers.get("authorization"))
    if scheme.lower() != "bearer":
        raise Unauthenticated("send `Authorization: Bearer KEY`; the first key is in admin.key")
    service: Service = request.app.state.service
    credential = Credential(key_digest(key.strip()))
    caller = await service.look_up(live_caller, credential)
    request.scope["key_id"] = caller.key_id
    return Call(request, service, service.store, caller, credential)


def needs(*scopes: str) -> Any:
    """For `call: Annotated[Call, needs("read")]`. The spec lists the scopes."""
    return Security(_KEY, scopes=scopes)
