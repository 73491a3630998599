"""A prefix tree of token sequences, in which each shared token is computed once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count
from math import ceil
from operator import ne
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from apportion.backends.local.attention import Branch, Path, TreeAttention
from apportion.backends.local.network import Network
from apportion.backends.local.runner import Query, Working
from apportion.backends.local.tuning import Tuning


class Leaf(NamedTuple):
    number: int
    path: Path
    states: Tensor


class Known(Protocol):
    """A sequence whose keys and values are held outside the tree."""

    tokens: list[int]

    def keys_values(self, length: int) -> Iterator[Tensor]:
        """For each layer, those of the first tokens, as (tokens, 2 x key heads, head size)."""


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


class Tree:
    """Owns the pool of keys and values. It serves one call at a time."""

    def __init__(self, network: Network, tuning: Tuning) -> None:
        self.network = network
        self.tuning = tuning
        self._pool = self._new_pool(0)
        self._pass_tokens = tuning.pass_tokens
        self._trunk: list[int] = []
        # The sequence that was added last. In sorted order, no other shares more with the next one.
        self.last_tokens: list[int] = []
        self._path: Path = np.arange(0)
        self._free: Path = np.arange(0)

    @property
    def _capacity(self) -> int:
        return self._pool.shape[3]

    @property
    def free_slots(self) -> int:
        return len(self._free)

    def start(self, queries: Sequence[Query], growth: int = 0) -> Working[None]:
        """Make room for the longest query and `growth` more tokens, and compute the trunk that all share.

        The trunk always takes the same passes and slots, so no result depends on an earlier call.
        """
        self._make_room(max(len(query.tokens) for query in queries) + growth)
        lowest, step = min(queries).tokens, self.tuning.trunk_step
        length = min(shared_length(lowest, max(queries).tokens), *(len(q.tokens) - q.wanted for q in queries))
        self._trunk = self._trunk[: shared_length(self._trunk, lowest[:length]) // step * step]
        for end in range(len(self._trunk) + step, length + 1, step):
            yield from self.run([Branch(np.arange(end), lowest[end - step : end], 0)])
            self._trunk = lowest[:end]
        self.last_tokens, self._path = self._trunk, np.arange(len(self._trunk))
        self.keep([])

    def start_from(self, known: Known, queries: Sequence[Query]) -> list[tuple[int, Query]]:
        """Begin with as much of `known` as any query shares, and return the order in which to add them."""
        self._make_room(max(len(query.tokens) for query in queries))
        shared = [shared_length(known.tokens, tokens[:-wanted]) for tokens, wanted in queries]
        length = max(shared)
        for layer, keys_values in zip(self._pool, known.keys_values(length), strict=True):
            layer.flatten(0, 1)[:, :length] = keys_values.transpose(0, 1)
        self._trunk, self.last_tokens, self._path = [], known.tokens[:length], np.arange(length)
        self.keep([])
        return sorted(enumerate(queries), key=lambda item: (-shared[item[0]], item[1]))

    def read(self, slots: Path) -> Iterator[Tensor]:
        """For each layer, a copy of these slots as (tokens, 2 x key heads, head size)."""
        at = torch.from_numpy(slots).to(self._pool.device)
        return (layer.flatten(0, 1).transpose(0, 1)[at] for layer in self._pool)

    def grow(self, queries: Iterable[tuple[int, Query]]) -> Iterator[list[Leaf]]:
        """Add numbered queries in sorted order. A leaf holds its slots until the next `keep`."""
        branches: list[Branch] = []
        ends: list[tuple[int, Path, int]] = []
        room = self._pass_tokens
        unclaimed: list[Tensor] = []

        def flush() -> Iterator[list[Leaf]]:
            unclaimed.append((yield from self.run(branches)))
            states = torch.cat(unclaimed)
            counts = [wanted for _, _, wanted in ends]
            *parts, rest = torch.split(states, [*counts, len(states) - sum(counts)])
            leaves = [Leaf(number, path, part) for (number, path, _), part in zip(ends, parts, strict=True)]
            unclaimed[:], branches[:], ends[:] = [rest], [], []
            yield leaves

        for number, (tokens, wanted) in queries:
            # States are not kept, so a wanted token is computed even if the tree holds it.
            self.cut_back(tokens[:-wanted])
            done, self.last_tokens = len(self._path), tokens
            while done < len(tokens):
                new = tokens[done : done + room]
                done, room = done + len(new), room - len(new)
                self._path = self.extend(self._path, len(new))
                branches.append(Branch(self._path, new, max(0, wanted - (len(tokens) - done))))
                if done == len(tokens):
                    ends.append((number, self._path, wanted))
                if not room:
                    yield from flush()
                    room = self._pass_tokens
        if branches:
            yield from flush()

    def cut_back(self, tokens: list[int]) -> None:
        """Let go of the part of the last sequence that `tokens` does not share."""
        shared = shared_length(self.last_tokens, tokens)
        self.last_tokens, self._path = tokens[:shared], self._path[:shared]

    def extend(self, path: Path, tokens: int) -> Path:
        taken, self._free = self._free[:tokens], self._free[tokens:]
        return np.concatenate([path, taken])

    def keep(self, paths: Iterable[Path]) -> None:
        """Free every slot that is neither on these paths nor on the last sequence's."""
        free = np.ones(self._capacity, bool)
        free[np.concatenate([self._path, *paths])] = False
        self._free = np.flatnonzero(free)

    def run(self, branches: Sequence[Branch]) -> Working[Tensor]:
        return self.network.forward(
            TreeAttention(branches, self._pool, self.network.heads, self.tuning.group_tokens)
        )

    def _make_room(self, longest: int) -> None:
        self._pass_tokens = self.tuning.pass_tokens_after(longest)
        # In whole passes, so that a job's calls agree on the size and the trunk survives between them.
        passes = ceil(longest / self.tuning.pass_tokens) + 1
        capacity = max(self.tuning.pool_bytes // self._new_pool(1).nbytes, passes * self.tuning.pass_tokens)
        if capacity != self._capacity:
            self._pool, self._trunk = self._new_pool(capacity), []

    def _new_pool(self, slots: int) -> Tensor:
        # Low slots are used first, so the pages of a pool that is never filled take no memory.
        network = self.network
        return network.head.weight.new_empty(
            len(network.layers), 2, network.key_heads, slots, network.head_size
        )
