"""What the prefix tree and the plain path both offer, in token ids."""

from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from torch import Tensor

from apportion.backends.base import Stream

T = TypeVar("T")

Working = Generator[list[Any], None, T]
"""Yields empty chunks, so that a stream stays alive and can be stopped, and then returns its result."""


class Query(NamedTuple):
    tokens: list[int]
    wanted: int
    """How many of the last tokens should predict their successor."""
    opening: int = 0
    """How many of the first tokens later jobs will send too."""


class Completion(NamedTuple):
    tokens: list[int]
    """With the stop token, if one ended it."""
    logprobs: list[float]
    """Empty unless asked for."""


class Decoding(NamedTuple):
    max_new_tokens: int
    stops: frozenset[int]
    logprobs: bool
    draft: list[int]


class Runner(Protocol):
    def states(self, queries: Sequence[Query]) -> Stream[Tensor]:
        """For each query, one row for each wanted token, which `logits` turns into a prediction."""

    def logits(self, states: Tensor) -> Iterator[Tensor]:
        """In float32, as fresh (rows, tokens) tiles that cover the vocabulary in order."""

    def complete(self, prompts: Sequence[list[int]], decoding: Decoding) -> Stream[Completion]:
        """Append the likeliest token until one of them stops the answer."""
