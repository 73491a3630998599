"""The manifest: everything that determined a job's result, with callers' free text only as salted digests."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from apportion.games.ledger import Ledger
from apportion.provenance import Provenance, provenance
from apportion.schema.request import posted_snapshot
from apportion.schema.result import PlanSummary
from apportion.schema.settings import canonical
from apportion_store.archive.chain import record_at
from apportion_store.archive.envelopes import ERASURE, MANIFEST, Json, statement
from apportion_store.core import Store
from apportion_store.errors import Damaged, NotFound
from apportion_store.jobs import FinalStatus, Job, require_finished
from apportion_store.secret import salted_digest
from apportion_store.times import timestamp

SCHEMA_VERSION = 1


class ManifestError(BaseModel):
    code: str
    message: str = Field(description="A salted digest.")


class ManifestProgress(BaseModel):
    evaluated: int
    planned: int


class ChainLink(BaseModel):
    tenant: str
    position: int
    previous: str | None = Field(description="SHA-256 of the statement before.")


class Erasure(BaseModel):
    job_id: str
    erased_at: str
    reason: Literal["request", "retention"]
    key_id: str | None
    chain: ChainLink


class Manifest(Provenance):
    """Served as it was signed, so a later release may add fields but never require them."""

    schema_version: int
    job_id: str
    tenant: str
    key_id: str = Field(description="The API key that submitted the job.")
    parent_id: str | None = Field(description="The job whose ledger this one started from.")
    study_id: str | None = Field(None, description="Absent from manifests before 0.3.0.")
    status: FinalStatus
    error: ManifestError | None
    created_at: str
    started_at: str | None
    finished_at: str
    deadline_at: str | None = None
    progress: ManifestProgress | None = Field(None, description="Absent from manifests of 0.1.0.")
    ledger_kept: bool
    digests: dict[str, str] = Field(
        description="Of the snapshot, metadata, request, plan, ledger and result."
    )
    chain: ChainLink
    erasure: Erasure | None = Field(
        None, description="A later signed record. Absent until the job is erased."
    )


def metadata_digest(job: Job) -> str:
    return job.secret.digest(canonical(job.read_metadata()))


def job_facts(job: Job) -> Json:
    """The manifest's keys that repeat the job's row as it stands."""
    return {
        "job_id": job.id,
        "tenant": job.tenant,
        "key_id": job.key_id,
        "parent_id": job.parent_id,
        "study_id": job.study_id,
        "status": job.status,
        "created_at": timestamp(job.created_at),
        "started_at": timestamp(job.started_at),
        "finished_at": timestamp(job.finished_at),
        "deadline_at": timestamp(job.deadline_at),
        "progress": {"evaluated": job.evaluated, "planned": job.planned},
    }


def draft_statement(
    job: Job, plan: PlanSummary, ledger: Ledger, files: Mapping[str, Iterable[bytes]]
) -> Json:
    """All but the place in the chain. `files` are the bundle's, each in pieces."""
    secret = job.secret
    digests = {name: salted_digest(secret.salt, pieces) for name, pieces in files.items()}
    subjects = [{"name": name, "digest": {"hmac-sha256": digest}} for name, digest in digests.items()]
    subjects.append({"name": "salt", "digest": {"sha256": hashlib.sha256(secret.salt).hexdigest()}})
    snapshot = posted_snapshot(b"".join(files["request.json"]))
    error = job.error_code and {"code": job.error_code, "message": secret.digest(job.read_error() or "")}
    manifest = {
        "schema_version": SCHEMA_VERSION,
        **job_facts(job),
        "error": error,
        **provenance(plan, ledger, secret.digest).model_dump(mode="json"),
        "ledger_kept": plan.config.explanation.archive.path is None,
        "digests": {
            "snapshot": secret.digest(canonical(snapshot)),
            "metadata": metadata_digest(job),
            **{name.partition(".")[0]: f"hmac-sha256:{digest}" for name, digest in digests.items()},
        },
    }
    return statement(MANIFEST, subjects, manifest)


def manifest_of(connection: Connection, job: Job) -> Json:
    """The signed predicate. An erased job's also has `erasure`, the predicate of that later record."""
    require_finished(job)
    manifest = record_at(connection, job.tenant, job.manifest_position).predicate(MANIFEST, job.id)
    if job.erasure_position:
        manifest["erasure"] = record_at(connection, job.tenant, job.erasure_position).predicate(
            ERASURE, job.id
        )
    return manifest


def read_manifest(store: Store, job: Job) -> Json:
    with store.database.read() as connection:
        return manifest_of(connection, job)


def read_manifests(store: Store, jobs: Sequence[Job]) -> list[Json | Damaged]:
    """For a list, in which one damaged record must hide no other."""
    found: list[Json | Damaged] = []
    with store.database.read() as connection:
        for job in jobs:
            try:
                found.append(manifest_of(connection, job))
            except Damaged as damage:
                found.append(damage)
    return found


def read_envelope(store: Store, job: Job) -> bytes:
    require_finished(job)
    with store.database.read() as connection:
        return record_at(connection, job.tenant, job.manifest_position).envelope


def read_erasure(store: Store, job: Job) -> bytes:
    """The envelope of its erasure record."""
    if not job.erased_at:
        raise NotFound("this job has not been erased, so it has no erasure record")
    with store.database.read() as connection:
        return record_at(connection, job.tenant, job.erasure_position).envelope
