"""What every route works with. It is `app.state.service`."""

import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypeVar, TypeVarTuple

from anyio import to_thread

from apportion.bill.sizes import tokenizer_of
from apportion_app.intake import Intake
from apportion_app.readiness import WriteProbe
from apportion_app.threads import SharedThreads
from apportion_store.archive.erasure import erase_expired
from apportion_store.chores import logged_failures, repeat
from apportion_store.core import Store
from apportion_store.keys import list_keys
from apportion_store.logs import log
from apportion_store.measurements import refresh_rates
from apportion_store.queue.dispatch import connect
from apportion_store.queue.line import queues_in_use
from apportion_store.queue.recovery import recover
from apportion_store.studies.tending import tend_studies
from apportion_store.webhooks import Courier

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Service:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.redis = connect(store.settings)
        self.intake = Intake(store, self.redis)
        self.write_probe = WriteProbe(store)
        self.planners = SharedThreads()
        # A study can take minutes to plan, which no single job should wait for.
        self.study_planners = SharedThreads()
        # Recomputing a large job's values takes many seconds, which no submission should wait for.
        self.readers = SharedThreads()
        self.has_tokenizers = False
        """Until then a plan may wait for a download, which the event loop must not."""
        self._couriers = [Courier(store, name) for name in store.settings.webhooks]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        stop = threading.Event()
        with logged_failures("checking the queues"):
            self._warn_of_stranded_jobs()
            self._warn_of_unknown_tenants()
        repeat("dispatching", self.intake.dispatch_new_jobs, 0, stop)
        threading.Thread(target=self._load_tokenizers, name="loading tokenizers", daemon=True).start()
        repeat("reading rates", lambda: refresh_rates(self.store), 1, stop)
        repeat("recovering jobs", lambda: recover(self.store), 1, stop)
        repeat("tending studies", lambda: tend_studies(self.store, self.intake.dispatch_all), 0.25, stop)
        repeat(
            "applying retention",
            self._expire,
            min(60, (self.store.settings.retention_days or 1) * 8640),
            stop,
        )
        for courier in self._couriers:
            repeat("sending webhooks", courier.deliver_due, 0.25, stop)
        yield
        stop.set()

    async def look_up(self, read: Callable[[Store, *Arguments], T], *arguments: *Arguments) -> T:
        """A read by key. SQLite answers one sooner than a thread can be woken."""
        if self.store.database.remote:
            return await to_thread.run_sync(read, self.store, *arguments)
        return read(self.store, *arguments)

    def _load_tokenizers(self) -> None:
        for model in self.store.settings.models:
            tokenizer_of(model)
        self.has_tokenizers = True

    def _warn_of_stranded_jobs(self) -> None:
        """They are not failed, because a restart that merely forgot `--config` must lose nothing."""
        with self.store.database.read() as connection:
            stranded = queues_in_use(connection) - {one.name for one in self.store.settings.declarations()}
        for model in stranded:
            log.warning(
                "jobs wait for an undeclared model; declare it or cancel them", extra={"model": model}
            )

    def _warn_of_unknown_tenants(self) -> None:
        """A misspelt name would leave the real tenant without its cap."""
        for tenant in self.store.settings.tenants.keys() - {key.tenant for key in list_keys(self.store)}:
            log.warning("the settings name a tenant that has no key", extra={"tenant": tenant})

    def _expire(self) -> None:
        erase_expired(self.store)
        # Also completes an erasure whose process died between its commit and its scrub.
        self.store.database.scrub()
