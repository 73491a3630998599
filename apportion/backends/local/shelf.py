"""Where keys wait between calls."""

from collections.abc import Callable, Hashable
from threading import RLock, Timer
from typing import Generic, TypeVar

from cachetools import TTLCache

T = TypeVar("T")

KEPT_SECONDS = 120.0
_SWEEPS = 12


class Shelf(Generic[T]):
    """The oldest items make way for new ones. They derive from users' text, so they also expire."""

    def __init__(self, room: int, size: Callable[[T], int] | None = None) -> None:
        self._items: TTLCache[Hashable, T] = TTLCache(room, KEPT_SECONDS, getsizeof=size)
        # The garbage collector may close a stream, which puts its keys here, in the middle of any call.
        self._lock = RLock()
        self._sweeping = False

    def take(self, name: Hashable) -> T | None:
        with self._lock:
            return self._items.pop(name, None)

    def use(self, name: Hashable) -> T | None:
        """It stays, as the newest."""
        if (item := self.take(name)) is not None:
            self.put(name, item)
        return item

    def put(self, name: Hashable, item: T) -> None:
        with self._lock:
            self._items[name] = item
            if not self._sweeping:
                self._sweep_later()

    def _sweep_later(self) -> None:
        timer = Timer(self._items.ttl / _SWEEPS, self._sweep)
        timer.daemon = self._sweeping = True
        timer.start()

    def _sweep(self) -> None:
        with self._lock:
            self._items.expire()
            self._sweeping = False
            if self._items:
                self._sweep_later()
