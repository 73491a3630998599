"""A tenant's row is the lock that orders its submissions, its chain and its erasures."""

from typing import NamedTuple

from sqlalchemy import bindparam, select

from apportion_store.database.base import Session
from apportion_store.tables import tenants


class Tenant(NamedTuple):
    name: str
    unfinished: int
    chain_length: int
    chain_head: str | None


_TENANT = select(*tenants.c[Tenant._fields]).where(tenants.c.name == bindparam("tenant"))
_LOCKED = _TENANT.with_for_update()
UPDATE_TENANT = tenants.update().where(tenants.c.name == bindparam("tenant"))


def get_tenant(session: Session, name: str) -> Tenant:
    return Tenant._make(session.rows(_TENANT, tenant=name)[0])


def lock_tenant(session: Session, name: str) -> Tenant:
    """Take this before any other row, and several in order of name, so that nothing deadlocks."""
    return Tenant._make(session.rows(_LOCKED, tenant=name)[0])
