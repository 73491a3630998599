"""JSON logs without callers' text: an exception shows its type and frames, not its message."""

import logging
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_core import to_json
from redis import RedisError

from apportion_store.errors import Fenced, Unavailable
from apportion_store.times import timestamp

log = logging.getLogger("apportion")
_STANDARD = {*vars(logging.makeLogRecord({})), "color_message", "message", "taskName"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "time": timestamp(record.created),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage().strip(),
        }
        entry |= {
            key: value for key, value in vars(record).items() if key not in _STANDARD and value is not None
        }
        if record.exc_info and (error := record.exc_info[1]):
            entry["exception"] = _describe(error)
        return to_json(entry, ensure_ascii=True, fallback=str).decode()


def _describe(error: BaseException) -> dict[str, Any]:
    frames = [f"{one.filename}:{one.lineno} {one.name}" for one in traceback.extract_tb(error.__traceback__)]
    inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    cause = {"cause": _describe(inner)} if inner else {}
    return {"type": type(error).__name__, "frames": frames, **cause}


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    log.setLevel(level.upper())
    sys.excepthook = lambda *raised: log.critical("the process failed", exc_info=raised)


def outage_cause(outage: Unavailable) -> str:
    """The driver's name for it, such as SQLITE_FULL."""
    return getattr(outage.__cause__, "sqlite_errorname", type(outage.__cause__ or outage).__name__)


@contextmanager
def logged_failures(doing: str) -> Iterator[None]:
    """For work that is tried again later, so that one failure must not end its loop."""
    try:
        yield
    except Fenced:
        pass
    except Unavailable as outage:
        log.warning("the database is unavailable", extra={"doing": doing, "cause": outage_cause(outage)})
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
