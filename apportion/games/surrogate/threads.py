"""NumPy's and SciPy's BLAS threads spin, which on a busy machine makes a fit 12 times slower."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# Finding the libraries takes longer than a small fit.
_controller = cache(ThreadpoolController)


@contextmanager
def single_threaded() -> Iterator[None]:
    with _controller().limit(limits=1, user_api="blas"):
        yield
