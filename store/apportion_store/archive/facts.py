"""A job's row is what lists and pages show. These are its facts as the signed records have them."""

from collections.abc import Iterator

from apportion.schema.config import Backend
from apportion_store.archive.envelopes import Json, Mismatch
from apportion_store.archive.manifests import job_facts, metadata_digest
from apportion_store.jobs import Job
from apportion_store.times import timestamp


def check_facts(job: Job, manifest: Json) -> None:
    """`manifest` is as `manifest_of` gives it. Raises Mismatch, which names fields and quotes none."""
    if wrong := [name for name, holds in _comparisons(job, manifest) if not holds]:
        raise Mismatch("the job", f"differs from its signed record in {', '.join(wrong)}")


def _comparisons(job: Job, manifest: Json) -> Iterator[tuple[str, bool]]:
    shown = job_facts(job) | {"estimand": job.estimand, "estimator": job.estimator}
    # An earlier release signed fewer of them.
    yield from ((name, value == manifest.get(name, value)) for name, value in shown.items())
    yield "model", _is_signed_model(job, manifest["model"])
    yield "erased_at", timestamp(job.erased_at) == manifest.get("erasure", {}).get("erased_at")
    error = manifest["error"] or {}
    yield "error.code", job.error_code == error.get("code")
    if "erasure" in manifest:
        yield "error.message", job.error_message is None
        yield "metadata", job.metadata is None
    else:
        shown_error = job.secret.digest(job.read_error() or "")
        yield "error.message", shown_error == error.get("message", job.secret.digest(""))
        yield "metadata", metadata_digest(job) == manifest["digests"]["metadata"]


def _is_signed_model(job: Job, signed: Json) -> bool:
    """A caller's own name for a built-in model is signed as a digest, and goes with erasure."""
    kind, _, name = job.model.partition(":")
    if kind != signed["kind"] or not Backend(kind=kind).takes_any_id:
        return (kind, name) == (signed["kind"], signed["model_id"])
    return name == kind if job.erasure_position else signed["model_id"] in (name, job.secret.digest(name))
