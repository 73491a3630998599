"""Times are seconds since 1970 in SQL, and RFC 3339 in UTC outside it."""

from datetime import UTC, datetime


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6] + "Z"
