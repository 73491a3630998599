"""A job's bundle: its envelope and every file that the envelope has a digest of."""

import io
import json
import zipfile
from collections.abc import Iterable, Mapping

from apportion_store.archive.access import log_access
from apportion_store.archive.manifests import read_envelope
from apportion_store.core import Store
from apportion_store.jobs import Job, read_ledger, read_part
from apportion_store.keys import Caller


def stored_files(store: Store, job: Job) -> Mapping[str, Iterable[bytes]]:
    """Each file in pieces. The parts are read last, so an erasure meanwhile raises rather than truncates."""
    files = {"envelope.json": [read_envelope(store, job)], "salt": [job.secret.salt]}
    ledger = list(read_ledger(store, job))
    files["request.json"] = [read_part(store, job, "request")]
    files["plan.json"] = [plan := read_part(store, job, "plan")]
    if job.status == "succeeded":
        files["result.json"] = [read_part(store, job, "result")]
    if json.loads(plan)["config"]["explanation"]["archive"]["path"] is None:
        files["ledger.jsonl"] = ledger
    return files


def write_bundle(store: Store, caller: Caller, job: Job) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, pieces in stored_files(store, job).items():
            with bundle.open(name, "w") as member:
                member.writelines(pieces)
    log_access(store, caller, "bundle", [job])
    return buffer.getvalue()
