"""Each tenant's signed records form a chain: each names its position and the digest of the one before."""

import time
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import bindparam, select

from apportion_store.archive.envelopes import HEAD, Json, envelope, link, serialize, statement
from apportion_store.core import Store
from apportion_store.database.base import Session
from apportion_store.errors import Damaged
from apportion_store.tables import records
from apportion_store.tenants import UPDATE_TENANT, get_tenant
from apportion_store.times import timestamp

_RECORDS = select(*records.c["position", "statement", "key_id", "signature"]).where(
    records.c.tenant == bindparam("tenant")
)
_AT = _RECORDS.where(records.c.position == bindparam("position"))
_AFTER = _RECORDS.where(records.c.position > bindparam("position")).order_by(records.c.position).limit(500)


class Record(NamedTuple):
    position: int
    compressed: bytes
    key_id: str
    signature: bytes

    @property
    def payload(self) -> bytes:
        try:
            return zlib.decompress(self.compressed)
        except zlib.error:
            raise Damaged(f"record {self.position} has been changed; restore it from a backup") from None

    @property
    def envelope(self) -> bytes:
        return envelope(self.payload, self.key_id, self.signature)


def append_record(store: Store, session: Session, tenant: str, draft: Json) -> int:
    """Chain, sign and store the statement, and return its position. The tenant must be locked."""
    chain = get_tenant(session, tenant)
    position = chain.chain_length + 1
    place = {"tenant": tenant, "position": position, "previous": chain.chain_head}
    payload = serialize({**draft, "predicate": {**draft["predicate"], "chain": place}})
    key_id, signature = store.signer.sign(payload)
    compressed = zlib.compress(payload)
    session.add(
        records, tenant=tenant, position=position, statement=compressed, key_id=key_id, signature=signature
    )
    session.run(UPDATE_TENANT, tenant=tenant, chain_length=position, chain_head=link(payload))
    return position


def record_at(session: Session, tenant: str, position: int | None) -> Record:
    for row in session.rows(_AT, tenant=tenant, position=position):
        return Record._make(row)
    raise Damaged(f"record {position} is missing from the chain; restore it from a backup")


def read_chain(store: Store, tenant: str) -> Iterator[list[Record]]:
    """Every record in order, a page at a time."""
    position = 0
    while True:
        with store.database.read() as session:
            page = [Record._make(row) for row in session.rows(_AFTER, tenant=tenant, position=position)]
        if not page:
            return
        yield page
        position = page[-1].position


def signed_head(store: Store, tenant: str) -> bytes:
    """An envelope to keep elsewhere: any later copy of the chain must still reach this record."""
    with store.database.read() as session:
        chain = get_tenant(session, tenant)
    predicate = {"tenant": tenant, "length": chain.chain_length, "signed_at": timestamp(time.time())}
    subject = {"name": "head", "digest": {"sha256": chain.chain_head or link(b"")}}
    payload = serialize(statement(HEAD, [subject], predicate))
    return envelope(payload, *store.signer.sign(payload))
