"""NumPy's and SciPy's BLAS threads spin, which on a busy machine makes a fit 12 times slower."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

# Finding the libraries takes longer than a small fit.
_controller = cache(ThreadpoolController)
_lock = Lock()
_users: set[object] = set()
_limit = ExitStack()


def blas_threads() -> int:
    """How many a product may use now."""
    return min((one["num_threads"] for one in _controller().select(user_api="blas").info()), default=1)


@contextmanager
def single_threaded() -> Iterator[None]:
    """The limit is the whole process's, so the last thread to leave lifts it."""
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users.add(user := object())
    try:
        yield
    finally:
        with _lock:
            _users.remove(user)
            if not _users:
                _limit.close()
