"""Whether a job's stored record still holds, checked in place. Auditors check bundles instead."""

import json
from dataclasses import dataclass
from typing import Literal

from apportion_store.archive.bundles import stored_files
from apportion_store.archive.chain import record_at
from apportion_store.archive.envelopes import (
    Json,
    Mismatch,
    TrustedKeys,
    link,
    trusted_keys,
    verified_payload,
)
from apportion_store.archive.facts import check_facts
from apportion_store.archive.manifests import manifest_of
from apportion_store.archive.proof import CannotCheck, WrongValues, prove
from apportion_store.core import Store
from apportion_store.errors import Damaged, Erased
from apportion_store.jobs import Job, get_job, require_finished
from apportion_store.tenants import get_tenant

State = Literal["passed", "failed", "skipped", "unavailable"]


@dataclass(frozen=True)
class Verification:
    verified: bool
    signature: State
    chain: State
    """The record's links to its two neighbours."""
    digests: State
    """Skipped after erasure."""
    values: State
    """Recomputed from the ledger. Skipped without a result or a ledger."""
    facts: State
    """The job as lists and pages show it, metadata included, against its signed records."""
    signing_key_id: str | None
    fault: str | None


def verify_job(store: Store, job: Job) -> Verification:
    """Checks run in order until one fails. Nothing in the answer is a caller's text."""
    return _verify(store, job, values=True)


def verify_quickly(store: Store, job: Job) -> Verification:
    """All but the recomputation of the values, which is the only slow check."""
    return _verify(store, job, values=False)


def _verify(store: Store, job: Job, *, values: bool) -> Verification:
    require_finished(job)
    keys = trusted_keys(key.pem.encode() for key in store.signer.public_keys())
    states: dict[str, State] = dict.fromkeys(["signature", "chain", "digests", "values", "facts"], "skipped")
    step, key_id, fault = "signature", None, None
    try:
        manifest, key_id = _check_signatures(store, job, keys)
        states[step], step = "passed", "chain"
        _check_links(store, job, keys)
        states[step], step = "passed", "digests"
        try:
            recomputed = prove(stored_files(store, job), keys, values=values).recomputed
            states |= {"digests": "passed", "values": "passed" if recomputed else "skipped"}
        except CannotCheck as error:
            states |= {"digests": "passed", "values": "unavailable"}
            fault = str(error)
        except Erased:
            if get_job(store, job.tenant, job.id).erasure_position is None:
                raise Damaged("the job's text is gone, and no erasure is on record") from None
        step = "facts"
        check_facts(job, manifest)
        states[step] = "passed"
    except (Mismatch, Damaged) as error:
        if isinstance(error, WrongValues):
            states[step], step = "passed", "values"
        states[step], fault = "failed", str(error)
    return Verification(verified=fault is None, **states, signing_key_id=key_id, fault=fault)


def _check_signatures(store: Store, job: Job, keys: TrustedKeys) -> tuple[Json, str]:
    """The manifest, and the id of the key that signed it."""
    with store.database.read() as connection:
        record = record_at(connection, job.tenant, job.manifest_position)
        erasures = [record_at(connection, job.tenant, job.erasure_position)] if job.erasure_position else []
        for one in (record, *erasures):
            verified_payload(one.envelope, keys, f"record {one.position}")
        return manifest_of(connection, job), record.key_id


def _check_links(store: Store, job: Job, keys: TrustedKeys) -> None:
    position = job.manifest_position or 0
    with store.database.read() as connection:
        chain = get_tenant(connection, job.tenant)
        near = range(max(position - 1, 1), min(position + 1, chain.chain_length) + 1)
        records = [record_at(connection, job.tenant, place) for place in near]
    previous = None
    for record in records:
        payload = verified_payload(record.envelope, keys, f"record {record.position}")
        if previous and json.loads(payload)["predicate"]["chain"]["previous"] != previous:
            raise Mismatch(f"record {record.position - 1}", "replaced: the next record names another digest")
        previous = link(payload)
    if position >= chain.chain_length and previous != chain.chain_head:
        raise Mismatch(f"record {position}", "replaced: the head names another digest")
