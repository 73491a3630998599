"""Checking a bundle or a chain with nothing but public keys: no model, no service."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from apportion.errors import NotInstalled
from apportion.games.ledger import Ledger
from apportion.schema.result import PlanSummary, Result
from apportion.verification import recompute
from apportion_store.archive.envelopes import (
    HEAD,
    MANIFEST,
    Json,
    Mismatch,
    TrustedKeys,
    link,
    verified_payload,
)
from apportion_store.secret import salted_digest

Files = Mapping[str, Iterable[bytes]]
"""Each file in pieces, which can be read more than once."""
_MAX_UNCHECKED_BYTES = 64 * 2**20


class WrongValues(Mismatch):
    """Every file is as it was signed, but the values do not follow from the ledger."""


class CannotCheck(Mismatch):
    """Every file is as it was signed, but this installation lacks the method that made the values."""


@dataclass(frozen=True)
class Proof:
    manifest: Json
    recomputed: bool
    """Whether the values were recomputed. A job without a result or a ledger has none to recompute."""


@dataclass(frozen=True)
class _Member:
    bundle: zipfile.ZipFile
    name: str

    def __iter__(self) -> Iterator[bytes]:
        try:
            with self.bundle.open(self.name) as member:
                while piece := member.read(2**20):
                    yield piece
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
            raise Mismatch(self.name, f"cannot be unpacked ({error})") from None


@contextmanager
def open_bundle(path: Path) -> Iterator[Files]:
    try:
        bundle = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise Mismatch("bundle", "not a zip file") from None
    with bundle:
        names = bundle.namelist()
        for name in names:
            if names.count(name) > 1:
                raise Mismatch(name, "stands twice in the bundle")
            if name in ("envelope.json", "salt") and bundle.getinfo(name).file_size > _MAX_UNCHECKED_BYTES:
                raise Mismatch(name, "too large to be genuine")
        yield {name: _Member(bundle, name) for name in names}


def whole(files: Files, name: str) -> bytes:
    if name not in files:
        raise Mismatch(name, "missing from the bundle")
    return b"".join(files[name])


def ledger_in(files: Files) -> Ledger:
    return Ledger(whole(files, "ledger.jsonl").splitlines())


def prove(files: Files, keys: TrustedKeys, *, values: bool = True) -> Proof:
    """Check the signature, then every file against it, then the values against the ledger."""
    signed = json.loads(verified_payload(whole(files, "envelope.json"), keys, "envelope.json"))
    if signed["predicateType"] != MANIFEST:
        raise Mismatch("envelope.json", "does not hold a manifest")
    manifest = signed["predicate"]
    digests = {subject["name"]: subject["digest"] for subject in signed["subject"]}
    if not manifest["ledger_kept"]:
        del digests["ledger.jsonl"]
    for name in sorted(files.keys() - digests.keys() - {"envelope.json"}):
        raise Mismatch(name, "not among the files that the envelope covers")
    salt = whole(files, "salt")
    if hashlib.sha256(salt).hexdigest() != digests.pop("salt")["sha256"]:
        raise Mismatch("salt", "differs from what was signed")
    for name, digest in digests.items():
        if name not in files:
            raise Mismatch(name, "missing from the bundle")
        if salted_digest(salt, files[name]) != digest["hmac-sha256"]:
            raise Mismatch(name, "differs from what was signed")
    if not (values and {"result.json", "ledger.jsonl"} <= digests.keys()):
        return Proof(manifest, recomputed=False)
    try:
        plan = PlanSummary.model_validate_json(whole(files, "plan.json"))
        faults = recompute(plan, ledger_in(files), Result.model_validate_json(whole(files, "result.json")))
    except NotInstalled as error:
        remedy = "upgrade Apportion, or install the plugin that has it"
        raise CannotCheck("result.json", f"{error}; {remedy}") from None
    if faults:
        raise WrongValues("result.json", f"does not follow from the ledger: {'; '.join(faults)}")
    return Proof(manifest, recomputed=True)


def prove_chain(envelopes: Iterable[bytes], head: bytes, keys: TrustedKeys) -> int:
    """The chain's length, if it is unbroken from its first record and passes through the head."""
    signed = json.loads(verified_payload(head, keys, "head"))
    if signed["predicateType"] != HEAD:
        raise Mismatch("head", "does not hold a chain's head")
    tenant, length = signed["predicate"]["tenant"], signed["predicate"]["length"]
    position, previous = 0, None
    for position, envelope in enumerate(envelopes, start=1):
        part = f"record {position}"
        payload = verified_payload(envelope, keys, part)
        place = json.loads(payload)["predicate"].get("chain", {})
        if place.get("tenant") != tenant:
            raise Mismatch(part, f"does not belong to the chain of {tenant}")
        if place["position"] != position:
            raise Mismatch(part, f"missing or moved: record {place['position']} stands in its place")
        if place["previous"] != previous:
            raise Mismatch(f"record {position - 1}", "replaced: the next record names another digest")
        previous = link(payload)
        if position == length and previous != signed["subject"][0]["digest"]["sha256"]:
            raise Mismatch(part, "replaced: the head names another digest")
    if position < length:
        raise Mismatch(f"record {position + 1}", f"missing: the head counts {length} records")
    return position
