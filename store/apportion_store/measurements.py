"""The rates that workers have measured. They are shared by all tenants, and hold nothing of any job."""

from collections.abc import Mapping

from pydantic import TypeAdapter
from pydantic_core import to_json
from sqlalchemy import Connection, select

from apportion.bill.forecast import Forecast, corrected
from apportion.bill.rates import Rates
from apportion_store.core import Store
from apportion_store.jobs import Job
from apportion_store.tables import line, rates

_RATES, _FORECAST = TypeAdapter(Rates), TypeAdapter(Forecast)


def refresh_rates(store: Store) -> None:
    """Plans use the process's copy, so that a submission reads nothing for them."""
    with store.database.read() as connection:
        store.rates.update(
            {name: _RATES.validate_json(fit) for name, fit in connection.execute(select(rates))}
        )


def forecast_of(connection: Connection, job: Job) -> Forecast | None:
    """None if the job has ended, or if a release before 0.3.0 accepted it."""
    stored = connection.scalar(select(line.c.forecast).where(line.c.number == job.number))
    return _FORECAST.validate_json(stored) if stored else None


def record_rates(
    store: Store, connection: Connection, expected: Forecast, usage: Mapping[str, int], seconds: float
) -> None:
    """Of two jobs that end at the same moment, one may go unheard."""
    own = select(rates).where(rates.c.name.in_([one.rates for one in expected.workload.calls]))
    known = {name: _RATES.validate_json(fit) for name, fit in connection.execute(own)}
    for name, new in corrected(known, expected.workload, usage, seconds).items():
        fit = {"fit": to_json(new).decode()}
        insert = store.database.upsert(rates).values(name=name, **fit)
        connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=fit))
