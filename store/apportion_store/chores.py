"""Work that is done again and again in the background, and outlives its failures."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from redis import RedisError

from apportion_store.errors import Fenced, Unavailable
from apportion_store.logs import log


@contextmanager
def logged_failures(doing: str) -> Iterator[None]:
    """For work that is tried again later, so that one failure must not end its loop."""
    try:
        yield
    except Fenced:
        pass
    except Unavailable as outage:
        log.warning("the database is unavailable", extra={"doing": doing, "cause": outage.cause})
    except RedisError as outage:
        log.warning("Redis is unavailable", extra={"doing": doing, "cause": type(outage).__name__})
    except Exception:
        log.exception("unexpected failure", extra={"doing": doing})


def repeat(doing: str, chore: Callable[[], object], seconds: float, stop: threading.Event) -> None:
    """Run the chore on a thread of its own, now and then again and again until `stop` is set."""

    def loop() -> None:
        while not stop.is_set():
            with logged_failures(doing):
                chore()
            stop.wait(seconds)

    threading.Thread(target=loop, name=doing, daemon=True).start()
