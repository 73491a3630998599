"""Whether the database would take a submission now."""

import os
import time

import anyio

from apportion_store.core import Store
from apportion_store.errors import Unavailable
from apportion_store.tables import probe

# More than a small submission writes: on a full disk, a smaller write can still find room in the log.
_PROBE_BYTES = 2**17
_SECONDS_APART = 0.25


class WriteProbe:
    """Anyone may ask, so those who ask together share one write, and writes are spaced out."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = anyio.Lock()
        self._tried_at = -_SECONDS_APART
        self._succeeded = False

    async def succeeds(self) -> bool:
        asked_at = time.monotonic()
        async with self._lock:
            if self._tried_at < asked_at:
                await anyio.sleep(max(self._tried_at + _SECONDS_APART - time.monotonic(), 0))
                self._tried_at = time.monotonic()
                self._succeeded = await anyio.to_thread.run_sync(self._write)
            return self._succeeded

    def _write(self) -> bool:
        try:
            with self._store.database.write() as connection:
                connection.execute(probe.update().values(filler=os.urandom(_PROBE_BYTES)))
        except Unavailable:
            return False
        return True
