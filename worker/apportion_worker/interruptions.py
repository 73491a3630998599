"""Why work stops short, and how it outlasts an outage."""

from tenacity import Retrying, retry_if_exception_type, wait_exponential

from apportion_store.errors import Unavailable

# Work that is paid for waits in memory until the database is back.
patiently = Retrying(retry=retry_if_exception_type(Unavailable), wait=wait_exponential(0.1, max=1))


class Interruption(BaseException):
    """Not an Exception, so that no backend or plugin mistakes it for a failure of its own."""
