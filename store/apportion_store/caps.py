"""A tenant's daily cap. Accepted work holds its estimate, and its real usage then takes the hold's place."""

import time
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, literal, select, union_all

from apportion.bill.tariff import Spend
from apportion.errors import RequestError
from apportion_store.core import Store
from apportion_store.errors import OverCap
from apportion_store.jobs import Job
from apportion_store.settings import TenantTerms
from apportion_store.tables import holds, spending
from apportion_store.times import timestamp

_DAY_SECONDS = 86_400
# Ending a job wastes all that it has spent, so an estimate that was a little too low does not.
_GRACE = 1.05
_NEEDS = {"tokens": "this needs {} {} tokens", "price": "this costs {} {}"}


class Account(NamedTuple):
    spent: Spend
    held: Spend
    resets_at: float


def account_of(connection: Connection, tenant: str) -> Account:
    """One statement, so that a charge is never seen as neither spent nor held."""
    day = _today()
    spent = select(literal(0), spending.c.tokens, spending.c.price).where(
        spending.c.tenant == tenant, spending.c.day == day
    )
    held = select(literal(1), func.sum(holds.c.tokens), func.sum(holds.c.price)).where(
        holds.c.tenant == tenant
    )
    sums = [Spend(), Spend()]
    for index, tokens, price in connection.execute(union_all(spent, held)):
        sums[index] = Spend(tokens or 0, price or 0)
    return Account(sums[0], sums[1], (day + 1) * _DAY_SECONDS)


def check_cap(store: Store, connection: Connection, tenant: str, asked: Spend, *, whole: bool = True) -> None:
    """Hold the tenant's lock from before this call until `hold` is committed.

    Unless `whole`, `asked` is what the first members of a study need.
    """
    if not (caps := _caps(store.settings.terms(tenant), asked)):
        return
    needs = {
        unit: _NEEDS[unit].format("about" if whole else "at least", _shown(getattr(asked, unit)))
        for unit in caps
    }
    for unit, cap in caps.items():
        if getattr(asked, unit) > cap:
            cause = f"{needs[unit]}, more than your whole daily cap of {_shown(cap)}"
            remedy = "lower the budget, send less at once, or ask the operator for a higher cap"
            raise RequestError("config.explanation.budget", f"{cause}; {remedy}")
    spent, held, resets_at = account_of(connection, tenant)
    for unit, cap in caps.items():
        if getattr(spent + held + asked, unit) > cap:
            used = f"{_shown(getattr(spent, unit))} spent and {_shown(getattr(held, unit))} held"
            cause = f"{needs[unit]}, and your daily cap of {_shown(cap)} has {used} for unfinished work"
            raise OverCap(f"{cause}; it starts anew at {timestamp(resets_at)}", resets_at - time.time())


def hold(store: Store, connection: Connection, tenant: str, owner_id: str, estimate: Spend) -> None:
    """For a job or a whole study, until it ends."""
    if store.settings.terms(tenant).caps:
        connection.execute(holds.insert(), {"owner_id": owner_id, "tenant": tenant, **vars(estimate)})


def release(connection: Connection, owner_id: str) -> None:
    connection.execute(holds.delete().where(holds.c.owner_id == owner_id))


def charge(store: Store, job: Job, used: Spend) -> None:
    """It needs no attempt: what a model was paid for counts, whatever has become of the job."""
    insert = store.database.upsert(spending).values(tenant=job.tenant, day=_today(), **vars(used))
    more = {unit: spending.c[unit] + amount for unit, amount in vars(used).items()}
    less = {unit: _at_least_zero(holds.c[unit] - amount) for unit, amount in vars(used).items()}
    with store.database.write() as connection:
        connection.execute(insert.on_conflict_do_update(index_elements=["tenant", "day"], set_=more))
        connection.execute(holds.update().where(holds.c.owner_id == (job.study_id or job.id)).values(less))


def is_past_cap(store: Store, tenant: str, needed: Spend) -> bool:
    """Whether work that needs some of this must stop."""
    with store.database.read() as connection:
        spent = account_of(connection, tenant).spent
    caps = _caps(store.settings.terms(tenant), needed)
    return any(getattr(spent, unit) > _GRACE * cap for unit, cap in caps.items())


def _caps(terms: TenantTerms, asked: Spend) -> dict[str, float]:
    """Work that needs nothing of a cap is not kept out by it."""
    return {unit: cap for unit, cap in terms.caps.items() if getattr(asked, unit)}


def _shown(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 1000 else f"{amount:.4g}"


def _at_least_zero(amount: ColumnElement[float]) -> ColumnElement[float]:
    return case((amount > 0, amount), else_=0.0)


def _today() -> int:
    return int(time.time() // _DAY_SECONDS)
