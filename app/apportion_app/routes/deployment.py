"""What this deployment offers, and how it is doing."""

from types import SimpleNamespace
from typing import Annotated, Any, Literal

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field
from redis import RedisError

from apportion.backends.declarations import Offer
from apportion.games.registry import describe_estimators
from apportion_app.auth import Call, needs
from apportion_app.problems import problems
from apportion_app.responses import download
from apportion_app.service import Service
from apportion_store import metrics
from apportion_store.caps import account_of
from apportion_store.queue.dispatch import live_workers
from apportion_store.times import timestamp

router = APIRouter(tags=["deployment"])
_GUARDED = problems(401, 403, 503)


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(BaseModel):
    database: bool
    redis: bool
    workers: int


class Cap(BaseModel):
    limit: float
    spent: float = Field(description="Today, as the models reported it.")
    held: float = Field(description="What unfinished jobs and studies are expected to need yet.")


class Caps(BaseModel):
    """Each is null if there is no such cap."""

    tokens: Cap | None = None
    price: Cap | None = None
    resets_at: str | None


class SigningKey(BaseModel):
    id: str
    pem: str
    created_at: str | None
    active: bool


@router.get("/v1/models", responses=_GUARDED)
def list_models(call: Annotated[Call, needs("status")]) -> list[Offer]:
    """Those that your tenant may use."""
    return [one.offer() for one in call.store.settings.catalog_of(call.caller.tenant).declarations()]


@router.get("/v1/caps", responses=_GUARDED)
def get_caps(call: Annotated[Call, needs("status")]) -> Caps:
    """Your tenant's daily caps, and what is left of them."""
    terms = call.store.settings.terms(call.caller.tenant)
    with call.store.database.read() as connection:
        spent, held, resets_at = account_of(connection, call.caller.tenant)
    caps = {
        unit: Cap(limit=limit, spent=getattr(spent, unit), held=getattr(held, unit))
        for unit, limit in terms.caps.items()
    }
    return Caps(**caps, resets_at=timestamp(resets_at))


@router.get("/v1/estimators", responses=_GUARDED, dependencies=[needs("status")])
def list_estimators() -> list[dict[str, Any]]:
    return describe_estimators()


@router.get("/v1/signing-keys", responses=problems(503))
def list_signing_keys(request: Request) -> list[SigningKey]:
    """Every public key that has signed, oldest first."""
    signer = request.app.state.service.store.signer
    active = signer.active_id()
    return [
        SigningKey(id=key.id, pem=key.pem, created_at=timestamp(key.created_at), active=key.id == active)
        for key in signer.public_keys()
    ]


@router.get("/healthz")
async def get_health() -> Health:
    """The process answers."""
    return Health()


@router.get("/readyz", responses={503: {"model": Readiness}})
async def get_readiness(request: Request, response: Response) -> Readiness:
    """503 unless the database takes a write, and Redis and at least one worker answer."""
    service: Service = request.app.state.service
    state = Readiness(database=await service.write_probe.succeeds(), redis=True, workers=0)
    try:
        state.workers = await to_thread.run_sync(live_workers, service.redis)
    except RedisError:
        state.redis = False
    response.status_code = 200 if state.database and state.workers else 503
    return state


@router.get("/metrics", response_class=Response, responses=download("text/plain") | _GUARDED)
def get_metrics(call: Annotated[Call, needs("metrics")]) -> Response:
    """For Prometheus: totals over all tenants."""
    collector: Any = SimpleNamespace(collect=lambda: metrics.collect(call.store))
    return Response(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)
