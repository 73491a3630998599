"""NumPy's and SciPy's BLAS threads spin, which on a busy machine makes a fit 12 times slower."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from itertools import product
from typing import Any


@cache
def _pools() -> list[tuple[Any, Any]]:
    """The getter and setter of each OpenBLAS, found through a module that links to it."""
    modules = ("numpy.linalg._umath_linalg", "scipy.linalg.cython_blas")
    libraries = [ctypes.CDLL(import_module(name).__file__) for name in modules]
    return [
        (library[f"{prefix}_get_num_threads{suffix}"], library[f"{prefix}_set_num_threads{suffix}"])
        for library, prefix, suffix in product(libraries, ("scipy_openblas", "openblas"), ("64_", ""))
        if hasattr(library, f"{prefix}_set_num_threads{suffix}")
    ]


@contextmanager
def single_threaded() -> Iterator[None]:
    parallel = [(set_threads, count) for get_threads, set_threads in _pools() if (count := get_threads()) > 1]
    for set_threads, _ in parallel:
        set_threads(1)
    try:
        yield
    finally:
        for set_threads, count in parallel:
            set_threads(count)
