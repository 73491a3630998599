"""In-toto Statements in DSSE envelopes, and checking them against keys that the reader trusts."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import Signature, SSlibKey  # type: ignore[attr-defined]

PAYLOAD_TYPE = "application/vnd.in-toto+json"
MANIFEST = "urn:apportion:manifest:v1"
ERASURE = "urn:apportion:erasure:v1"
HEAD = "urn:apportion:chain-head:v1"

Json = dict[str, Any]
TrustedKeys = Mapping[str, SSlibKey]


class Mismatch(Exception):
    """A check failed. `part` is the file or record at fault."""

    def __init__(self, part: str, fault: str) -> None:
        super().__init__(f"{part}: {fault}")
        self.part = part


def statement(predicate_type: str, subjects: list[Json], predicate: Json) -> Json:
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": predicate_type,
        "predicate": predicate,
    }


def serialize(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def link(payload: bytes) -> str:
    """What the next record calls this one."""
    return hashlib.sha256(payload).hexdigest()


def envelope(payload: bytes, key_id: str, signature: bytes) -> bytes:
    return serialize(Envelope(payload, PAYLOAD_TYPE, {key_id: Signature(key_id, signature.hex())}).to_dict())


def trusted_keys(pems: Iterable[bytes]) -> TrustedKeys:
    keys = (SSlibKey.from_crypto(load_pem_public_key(pem)) for pem in pems)
    return {key.keyid: key for key in keys}


def verified_payload(signed: bytes, keys: TrustedKeys, part: str) -> bytes:
    """The statement's bytes, if one of the keys signed them."""
    try:
        parsed = Envelope.from_dict(json.loads(signed))
        # Base64 decoders skip stray characters, and nothing in an envelope may go unchecked.
        well_formed = parsed.to_dict() == json.loads(signed) and parsed.payload_type == PAYLOAD_TYPE
        [key_id] = parsed.signatures
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        well_formed = False
    if not well_formed:
        raise Mismatch(part, "not a DSSE envelope of an in-toto Statement with one signature")
    if key_id not in keys:
        remedy = "after a rotation, give the older key or the folder public-keys"
        raise Mismatch(part, f"signed by the key {key_id!r:.80}, which is not among those given; {remedy}")
    try:
        parsed.verify([keys[key_id]], threshold=1)
    except VerificationError:
        raise Mismatch(part, "the signature does not match the statement") from None
    return parsed.payload
