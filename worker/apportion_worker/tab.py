"""What this worker's part of one job has used, as its owner or as a helper, charged to the tenant's cap."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from apportion.bill.metering import UNCOUNTED, metered
from apportion.bill.tariff import Spend, Tariff, spend_of
from apportion_store.caps import charge, is_past_cap
from apportion_store.core import Store
from apportion_store.jobs import Job
from apportion_store.measurements import forecast_of
from apportion_worker.interruptions import patiently

_OF_EVERY_CAP = Spend(1, 1)


class Tab:
    """It does nothing for a tenant with no cap."""

    def __init__(self, store: Store, job: Job) -> None:
        self._store, self._job = store, job
        self._capped = bool(store.settings.terms(job.tenant).caps)
        self._owed = self._for_a_prompt = Spend()
        self._needed = _OF_EVERY_CAP

    @contextmanager
    def running(self) -> Iterator[None]:
        if not self._capped:
            yield
            return
        patiently(self._read_forecast)
        try:
            with metered(self._note):
                yield
        finally:
            self._settle()

    def is_past_cap(self) -> bool:
        """Once all that was used so far is charged."""
        self._settle()
        return self._capped and patiently(is_past_cap, self._store, self._job.tenant, self._needed)

    def _read_forecast(self) -> None:
        with self._store.database.read() as connection:
            if expected := forecast_of(connection, self._job):
                self._needed, self._for_a_prompt = expected.spend, expected.for_a_prompt

    def _note(self, usage: Mapping[str, int], tariff: Tariff | None) -> None:
        self._owed += spend_of(usage, tariff) + self._for_a_prompt * usage.get(UNCOUNTED, 0)

    def _settle(self) -> None:
        if self._owed.tokens:
            patiently(charge, self._store, self._job, self._owed)
            self._owed = Spend()
