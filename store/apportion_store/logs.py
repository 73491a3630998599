"""JSON logs without callers' text: an exception shows its type and frames, not its message."""

import logging
import sys
import traceback
from typing import Any

from pydantic_core import to_json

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
