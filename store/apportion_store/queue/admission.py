"""The one place where a tenant's new work, a job or a whole study, is let in or refused."""

from sqlalchemy import Connection

from apportion.bill.tariff import Spend
from apportion_store.caps import check_cap
from apportion_store.core import Store
from apportion_store.errors import Backlog
from apportion_store.tenants import Tenant


def admit(store: Store, connection: Connection, tenant: Tenant, jobs: int, estimate: Spend) -> Tenant:
    """The tenant with these jobs counted in. Hold its lock from before this call until they are committed."""
    limit = store.settings.max_unfinished_jobs
    if tenant.unfinished + jobs > limit:
        excess = "which is the limit" if jobs == 1 else f"and {jobs} more would pass the limit of {limit}"
        raise Backlog(f"you have {tenant.unfinished} unfinished jobs, {excess}; wait, or cancel some")
    check_cap(store, connection, tenant.name, estimate)
    return tenant._replace(unfinished=tenant.unfinished + jobs)
