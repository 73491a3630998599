"""Each tenant's signed records form a chain: each names its position and the digest of the one before."""

import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pydantic_core import from_json
from sqlalchemy import Connection, bindparam, select

from apportion_store.archive.envelopes import HEAD, Json, envelope, link, serialize, statement
from apportion_store.core import Store
from apportion_store.errors import Damaged
from apportion_store.tables import records
from apportion_store.tenants import get_tenant, update_tenant
from apportion_store.times import timestamp

_RECORDS = select(records.c.position, records.c.statement, records.c.key_id, records.c.signature)
# Built once, because lists and exports run it for every job.
_AT = _RECORDS.where(records.c.tenant == bindparam("tenant"), records.c.position == bindparam("position"))


class Record(NamedTuple):
    position: int
    compressed: bytes
    key_id: str
    signature: bytes

    @property
    def payload(self) -> bytes:
        try:
            return zlib.decompress(self.compressed)
        except (zlib.error, TypeError):
            raise self._damage from None

    @property
    def envelope(self) -> bytes:
        if not isinstance(self.signature, bytes):
            raise self._damage
        return envelope(self.payload, self.key_id, self.signature)

    def predicate(self, predicate_type: str, job_id: str) -> Json:
        """What it says, if it is this kind of record and about this job. The signature is not checked."""
        with suppress(ValueError, LookupError, TypeError):
            signed = from_json(self.payload)
            predicate: Json = signed["predicate"]
            said = signed["predicateType"], predicate["job_id"], predicate["chain"]["position"]
            if said == (predicate_type, job_id, self.position):
                return predicate
        raise self._damage

    @property
    def _damage(self) -> Damaged:
        return Damaged(f"record {self.position} has been changed or moved; restore it from a backup")


def append_record(store: Store, connection: Connection, tenant: str, draft: Json) -> int:
    """Chain, sign and store the statement, and return its position. The tenant must be locked."""
    chain = get_tenant(connection, tenant)
    position = chain.chain_length + 1
    place = {"tenant": tenant, "position": position, "previous": chain.chain_head}
    payload = serialize({**draft, "predicate": {**draft["predicate"], "chain": place}})
    key_id, signature = store.signer.sign(payload)
    signed = {"statement": zlib.compress(payload), "key_id": key_id, "signature": signature}
    connection.execute(records.insert(), {"tenant": tenant, "position": position, **signed})
    update_tenant(connection, tenant, chain_length=position, chain_head=link(payload))
    return position


def record_at(connection: Connection, tenant: str, position: int | None) -> Record:
    if row := connection.execute(_AT, {"tenant": tenant, "position": position}).first():
        return Record(*row)
    missing = "this job's manifest" if position is None else f"record {position}"
    raise Damaged(f"{missing} is missing from the chain; restore it from a backup")


def read_chain(store: Store, tenant: str) -> Iterator[list[Record]]:
    """Every record in order, a page at a time."""
    position = 0
    while True:
        rest = _RECORDS.where(records.c.tenant == tenant, records.c.position > position)
        with store.database.read() as connection:
            page = [Record(*row) for row in connection.execute(rest.order_by(records.c.position).limit(500))]
        if not page:
            return
        yield page
        position = page[-1].position


def read_envelopes(store: Store, tenant: str) -> Iterator[bytes]:
    """One a line, a page at a time. An unreadable record is left out, and `prove_chain` names the gap."""
    for page in read_chain(store, tenant):
        lines = []
        for record in page:
            with suppress(Damaged):
                lines.append(record.envelope + b"\n")
        yield b"".join(lines)


def signed_head(store: Store, tenant: str) -> bytes:
    """An envelope to keep elsewhere: any later copy of the chain must still reach this record."""
    with store.database.read() as connection:
        chain = get_tenant(connection, tenant)
    predicate = {"tenant": tenant, "length": chain.chain_length, "signed_at": timestamp(time.time())}
    subject = {"name": "head", "digest": {"sha256": chain.chain_head or link(b"")}}
    payload = serialize(statement(HEAD, [subject], predicate))
    return envelope(payload, *store.signer.sign(payload))
