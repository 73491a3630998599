"""A job's bundle: its envelope and every file that the envelope has a digest of."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from apportion_store.archive.access import log_access
from apportion_store.archive.manifests import read_envelope
from apportion_store.core import Store
from apportion_store.jobs import Job, StoredLedger, read_part
from apportion_store.keys import Caller

_PIECE_BYTES = 2**18


def stored_files(store: Store, job: Job) -> Mapping[str, Iterable[bytes]]:
    """Each file in pieces."""
    files: dict[str, Iterable[bytes]] = {
        "envelope.json": [read_envelope(store, job)],
        "salt": [job.secret.salt],
    }
    files["request.json"] = [read_part(store, job, "request")]
    files["plan.json"] = [plan := read_part(store, job, "plan")]
    if job.status == "succeeded":
        files["result.json"] = [read_part(store, job, "result")]
    if json.loads(plan)["config"]["explanation"]["archive"]["path"] is None:
        files["ledger.jsonl"] = StoredLedger(store, job)
    return files


def write_bundle(store: Store, caller: Caller, job: Job) -> Iterator[bytes]:
    """The zip in pieces. A refusal is raised here, before the first."""
    files, large = stored_files(store, job), StoredLedger(store, job).size() > zipfile.ZIP64_LIMIT // 2
    log_access(store, caller, "bundle", [job])
    return _zipped(files, large)


class _Outlet(io.RawIOBase):
    """It cannot seek, so `zipfile` never goes back to what has been taken."""

    def __init__(self) -> None:
        self.written = bytearray()

    def write(self, piece: Any) -> int:
        self.written += piece
        return len(piece)

    def take(self) -> bytes:
        taken, self.written = bytes(self.written), bytearray()
        return taken


def _zipped(files: Mapping[str, Iterable[bytes]], large: bool) -> Iterator[bytes]:
    outlet = _Outlet()
    with zipfile.ZipFile(outlet, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, pieces in files.items():
            with bundle.open(name, "w", force_zip64=large) as member:
                for piece in pieces:
                    member.write(piece)
                    if len(outlet.written) > _PIECE_BYTES:
                        yield outlet.take()
    yield outlet.take()
