"""A tenant's row is the lock that orders its submissions, its chain and its erasures."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from apportion_store.tables import tenants


class Tenant(NamedTuple):
    name: str
    unfinished: int
    chain_length: int
    chain_head: str | None


_TENANTS = select(*tenants.c[Tenant._fields])


def get_tenant(connection: Connection, name: str) -> Tenant:
    return Tenant._make(connection.execute(_TENANTS.where(tenants.c.name == name)).one())


def lock_tenant(connection: Connection, name: str) -> Tenant:
    """Take this before any other row, and several in order of name, so that nothing deadlocks."""
    return Tenant._make(connection.execute(_TENANTS.where(tenants.c.name == name).with_for_update()).one())


def update_tenant(connection: Connection, name: str, **columns: object) -> None:
    connection.execute(tenants.update().where(tenants.c.name == name), columns)
