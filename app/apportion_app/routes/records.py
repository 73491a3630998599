"""What a finished job leaves: its result, manifest, envelope and bundle, and the chain that holds them."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from apportion.schema.result import Result
from apportion_app.apart import apart
from apportion_app.auth import Call, needs
from apportion_app.bodies import JobForms
from apportion_app.problems import problems
from apportion_app.responses import (
    JSON,
    JSON_LINES,
    NOT_MODIFIED,
    Prefer,
    as_preferred,
    download,
    streamed,
    tagged,
)
from apportion_store.archive.access import disclose
from apportion_store.archive.bundles import write_bundle
from apportion_store.archive.chain import read_envelopes, signed_head
from apportion_store.archive.manifests import Manifest, read_envelope, read_erasure, read_manifest
from apportion_store.archive.verification import Verification, verify_job

router = APIRouter(tags=["archive"], responses=problems(401, 403, 503))
_OF_A_JOB = problems(404, 409, 422)


class EnvelopeSignature(BaseModel):
    keyid: str
    sig: str


class Envelope(BaseModel):
    """DSSE."""

    payload: str = Field(description="An in-toto Statement, in base64.")
    payloadType: str
    signatures: list[EnvelopeSignature]


@router.get(
    "/v1/jobs/{job_id}/result",
    response_model=Result,
    responses=_OF_A_JOB | problems(410) | NOT_MODIFIED,
)
async def get_result(job_id: str, call: Annotated[Call, needs("read")], prefer: Prefer = None) -> Response:
    job = await as_preferred(call, await call.job(job_id), prefer)
    return tagged(call.request, await to_thread.run_sync(disclose, call.store, call.caller, job, "result"))


@router.get("/v1/jobs/{job_id}/request", response_model=JobForms, responses=problems(404, 410, 422))
def get_request(job_id: str, call: Annotated[Call, needs("read")]) -> Response:
    """The body as it was posted."""
    return Response(disclose(call.store, call.caller, call.job_now(job_id), "request"), media_type=JSON)


@router.get("/v1/jobs/{job_id}/manifest", response_model=Manifest, responses=_OF_A_JOB | NOT_MODIFIED)
def get_manifest(job_id: str, call: Annotated[Call, needs("manifests")]) -> Response:
    """Everything that determined the result. Callers' free text appears only as salted digests."""
    return tagged(call.request, to_json(read_manifest(call.store, call.job_now(job_id))))


@router.get("/v1/jobs/{job_id}/envelope", response_model=Envelope, responses=_OF_A_JOB | NOT_MODIFIED)
def get_envelope(job_id: str, call: Annotated[Call, needs("manifests")]) -> Response:
    """The manifest as it was signed. It never changes, even with erasure."""
    return tagged(call.request, read_envelope(call.store, call.job_now(job_id)))


@router.get("/v1/jobs/{job_id}/erasure", response_model=Envelope, responses=problems(404, 422))
def get_erasure(job_id: str, call: Annotated[Call, needs("manifests")]) -> Response:
    """The signed record of its erasure: when, why and by which key."""
    return Response(read_erasure(call.store, call.job_now(job_id)), media_type=JSON)


@router.get("/v1/jobs/{job_id}/verification", responses=_OF_A_JOB)
async def get_verification(job_id: str, call: Annotated[Call, needs("manifests")]) -> Verification:
    """The service's own check of the signature, chain, stored files and values, and the job's facts."""
    return await call.compute(call.service.readers, apart, verify_job, call.store, await call.job(job_id))


@router.get(
    "/v1/jobs/{job_id}/bundle",
    response_class=Response,
    responses=download("application/zip") | _OF_A_JOB | problems(410),
)
async def get_bundle(job_id: str, call: Annotated[Call, needs("read")]) -> Response:
    """A zip that `apportion verify` checks offline."""
    job = await call.job(job_id)
    bundle = await call.compute(call.service.readers, write_bundle, call.store, call.caller, job)
    headers = {"Content-Disposition": f'attachment; filename="{job.id}.zip"', "Cache-Control": "no-store"}
    return streamed(call, bundle, "application/zip", headers)


@router.get("/v1/chain", response_class=Response, responses=download(JSON_LINES))
def get_chain(call: Annotated[Call, needs("manifests")]) -> Response:
    """Every envelope of your tenant in order, one a line, for `apportion verify-chain`."""
    return streamed(call, read_envelopes(call.store, call.caller.tenant), JSON_LINES)


@router.get("/v1/chain/head", response_model=Envelope)
def get_chain_head(call: Annotated[Call, needs("manifests")]) -> Response:
    """The chain's length and last digest, signed now. Keep it elsewhere, to show a later truncation."""
    return Response(signed_head(call.store, call.caller.tenant), media_type=JSON)
