"""Whether a job's stored record still holds, checked in place. Auditors check bundles instead."""

import json
from dataclasses import dataclass
from typing import Literal

from apportion_store.archive.bundles import stored_files
from apportion_store.archive.chain import record_at
from apportion_store.archive.envelopes import Mismatch, TrustedKeys, link, trusted_keys, verified_payload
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
    signing_key_id: str | None
    fault: str | None


def verify_job(store: Store, job: Job) -> Verification:
    """Checks run in order until one fails. Nothing in the answer is a caller's text."""
    require_finished(job)
    keys = trusted_keys(key.pem.encode() for key in store.signer.public_keys())
    states: dict[str, State] = dict.fromkeys(["signature", "chain", "digests", "values"], "skipped")
    step, key_id, fault = "signature", None, None
    try:
        key_id = _check_signature(store, job, keys)
        states[step], step = "passed", "chain"
        _check_links(store, job, keys)
        states[step], step = "passed", "digests"
        recomputed = prove(stored_files(store, job), keys).recomputed
        states |= {"digests": "passed", "values": "passed" if recomputed else "skipped"}
    except Erased:
        if get_job(store, job.tenant, job.id).erasure_position is None:
            states[step], fault = "failed", "the job's text is gone, and no erasure is on record"
    except CannotCheck as error:
        states |= {"digests": "passed", "values": "unavailable"}
        fault = str(error)
    except (Mismatch, Damaged) as error:
        if isinstance(error, WrongValues):
            states[step], step = "passed", "values"
        states[step], fault = "failed", str(error)
    return Verification(verified=fault is None, **states, signing_key_id=key_id, fault=fault)


def _check_signature(store: Store, job: Job, keys: TrustedKeys) -> str:
    with store.database.read() as connection:
        for position in filter(None, [job.erasure_position, job.manifest_position]):
            record = record_at(connection, job.tenant, position)
            signed = json.loads(verified_payload(record.envelope, keys, f"record {position}"))["predicate"]
            if (signed["job_id"], signed["chain"]["position"]) != (job.id, position):
                raise Mismatch(f"record {position}", "belongs to another job or place")
        return record_at(connection, job.tenant, job.manifest_position).key_id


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
