"""Keeps a stream alive, and its job stoppable, while PyTorch computes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from time import monotonic
from typing import TypeVar

import torch

from apportion.backends.base import Stream
from apportion.backends.local.runner import Working

T = TypeVar("T")

HEARTBEAT_SECONDS = 0.5


def paced(stream: Stream[T]) -> Stream[T]:
    """Drive the stream without autograd, and pass on empty chunks only as a heartbeat."""
    last = monotonic()
    while True:
        with torch.inference_mode():
            chunk = next(stream, None)
        if chunk is None:
            return
        if chunk or monotonic() - last > HEARTBEAT_SECONDS:
            yield chunk
            last = monotonic()


class Background:
    """A forward pass cannot yield, so it runs in a thread while the caller is kept informed."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    def __call__(self, work: Callable[[], T]) -> Working[T]:
        future = self._thread.submit(torch.inference_mode()(work))
        while not wait([future], timeout=0.25).done:
            yield []
        return future.result()
