"""Times are seconds since 1970 in SQL, and RFC 3339 in UTC outside it."""

from datetime import UTC, datetime

from apportion_store.errors import Damaged


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    try:
        return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"
    except (TypeError, ValueError, OverflowError, OSError):
        raise Damaged("a stored time has been changed; restore it from a backup") from None
