"""API keys. Each is 256 random bits, so a fast hash is enough to store it."""

import hashlib
import re
import secrets
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import bindparam, exists, select

from apportion_store.core import Store
from apportion_store.errors import SetupError
from apportion_store.files import locked, write_file
from apportion_store.tables import api_keys, ended_sessions, tenants

SCOPES = ("status", "submit", "read", "manifests", "erase", "admin", "metrics")
# Metrics cover every tenant, so one tenant's admin does not get them by implication.
_IMPLIED = {
    "submit": {"status"},
    "manifests": {"status"},
    "erase": {"status"},
    "read": {"status", "manifests"},
    "admin": {"status", "submit", "read", "manifests", "erase"},
}
DEFAULT_TENANT = "default"

# Built once, because every request runs it.
_LIVE_KEY = select(api_keys.c.id, api_keys.c.tenant, api_keys.c.scopes).where(
    api_keys.c.digest == bindparam("digest"), api_keys.c.revoked_at.is_(None)
)


class Caller(NamedTuple):
    key_id: str
    tenant: str
    scopes: frozenset[str]
    """With those that others imply."""


class Credential(NamedTuple):
    key_digest: bytes
    session_id: bytes | None = None
    """If a dashboard's cookie stands for the key."""


class Key(NamedTuple):
    id: str
    tenant: str
    name: str
    scopes: str
    created_at: float
    revoked_at: float | None


def key_digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def authenticate(store: Store, credential: Credential) -> Caller | None:
    """Never cached, so a revoked key or an ended session stops at once in every process."""
    query = _LIVE_KEY
    if credential.session_id is not None:
        query = query.where(~exists().where(ended_sessions.c.id == credential.session_id))
    with store.database.read() as connection:
        key = connection.execute(query, {"digest": credential.key_digest}).first()
    return Caller(key.id, key.tenant, _with_implied(key.scopes)) if key else None


def end_session(store: Store, session_id: bytes, expires_at: float) -> None:
    ending = store.database.upsert(ended_sessions).values(id=session_id, expires_at=expires_at)
    with store.database.write() as connection:
        connection.execute(ended_sessions.delete().where(ended_sessions.c.expires_at < time.time()))
        connection.execute(ending.on_conflict_do_nothing())


@lru_cache
def _with_implied(scopes: str) -> frozenset[str]:
    return frozenset(scopes.split()).union(*(_IMPLIED.get(scope, ()) for scope in scopes.split()))


def create_key(store: Store, tenant: str, scopes: Iterable[str], name: str = "") -> str:
    """The key itself, which cannot be shown again. It reads `apn_<id>_<secret>`."""
    key = _new_key()
    _register(store, key, tenant, set(scopes), name)
    return key


def revoke_key(store: Store, key_id: str) -> bool:
    with store.database.write() as connection:
        live = api_keys.update().where(api_keys.c.id == key_id, api_keys.c.revoked_at.is_(None))
        return bool(connection.execute(live.values(revoked_at=time.time())).rowcount)


def list_keys(store: Store) -> list[Key]:
    with store.database.read() as connection:
        return [
            Key(*row) for row in connection.execute(select(*api_keys.c[Key._fields]).order_by("created_at"))
        ]


def ensure_admin_key(store: Store) -> None:
    """On the first start, write admin.key. Deleting or revoking it later brings no new one."""
    folder = store.settings.data_dir
    with locked(folder / "setup.lock"):
        if all(key.name != "admin.key" for key in list_keys(store)):
            key = _new_key()
            write_file(folder / "admin.key", f"{key}\n".encode())
            _register(store, key, DEFAULT_TENANT, {"admin", "metrics"}, "admin.key")


def _new_key() -> str:
    return f"apn_{secrets.token_hex(6)}_{secrets.token_hex(32)}"


def _register(store: Store, key: str, tenant: str, scopes: set[str], name: str) -> None:
    if not re.fullmatch(r"[\w.-]{1,64}", tenant, re.ASCII):
        raise SetupError("name the tenant with up to 64 letters, digits, dots, hyphens and underscores")
    if not scopes or not scopes <= set(SCOPES):
        raise SetupError(f"choose scopes from {', '.join(SCOPES)}")
    with store.database.write() as connection:
        connection.execute(store.database.upsert(tenants).values(name=tenant).on_conflict_do_nothing())
        connection.execute(
            api_keys.insert().values(
                digest=key_digest(key),
                id=key.split("_")[1],
                tenant=tenant,
                name=name,
                scopes=" ".join(sorted(scopes)),
                created_at=time.time(),
            )
        )
