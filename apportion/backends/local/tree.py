"""A prefix tree of token sequences, in which each shared token is computed once."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count
from math import ceil
from operator import ne
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from apportion.backends import reuse
from apportion.backends.local.attention import Branch, Path, TreeAttention
from apportion.backends.local.network import Network
from apportion.backends.local.runner import Query, Working
from apportion.backends.local.shelf import Shelf
from apportion.backends.local.tuning import Tuning


class Leaf(NamedTuple):
    number: int
    path: Path
    states: Tensor


class Known(Protocol):
    """A sequence whose keys and values are held outside the tree."""

    tokens: list[int]
    owner: str | None

    def keys_values(self, length: int) -> Iterator[Tensor]:
        """For each layer, those of the first tokens, as (tokens, 2 x key heads, head size)."""


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    return next(compress(count(), map(ne, first, second)), min(len(first), len(second)))


class Tree:
    """Owns the pool of keys and values. It serves one tenant, and one call at a time."""

    def __init__(self, network: Network, tuning: Tuning, shelf: Shelf[Tensor]) -> None:
        """`shelf` holds the keys and values of openings, each as a small pool."""
        self.owner = reuse.owner.get()
        self._shelf = shelf
        self._openings: dict[tuple[int, ...], Tensor] = {}
        self.network = network
        self.tuning = tuning
        self._pool = network.new_pool(0)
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
        """Make room for the longest query and `growth` more tokens, and provide the openings and the trunk.

        Those always take the same passes and slots, so no result depends on what an earlier call left.
        """
        self._make_room(max(len(query.tokens) for query in queries) + growth)
        yield from self._fetch_openings({tuple(q.tokens[: q.opening]) for q in queries if q.opening})
        lowest = min(queries).tokens
        length = min(shared_length(lowest, max(queries).tokens), *(len(q.tokens) - q.wanted for q in queries))
        yield from self._lay_trunk(lowest[:length])
        self.last_tokens, self._path = self._trunk, np.arange(len(self._trunk))
        self.keep([])

    def finish(self) -> None:
        """The time for which this call's openings are kept starts now."""
        for tokens, keys_values in self._openings.items():
            self._shelf.put((self.owner, tokens), keys_values)
        self._openings = {}

    def start_from(self, known: Known, queries: Sequence[Query]) -> list[tuple[int, Query]]:
        """Begin with as much of `known` as any query shares, and return the order in which to add them."""
        self._make_room(max(len(query.tokens) for query in queries))
        shared = [shared_length(known.tokens, tokens[:-wanted]) for tokens, wanted, _ in queries]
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

        for number, (tokens, wanted, opening) in queries:
            # States are not kept, so a wanted token is computed even if the tree holds it.
            self.cut_back(tokens[:-wanted])
            if (
                len(self._path) < opening
                and (ready := self._openings.get(tuple(tokens[:opening]))) is not None
            ):
                if self.free_slots < opening + room:
                    if branches:
                        yield from flush()
                    room = self._pass_tokens
                    self.keep([])
                self._graft(ready)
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
            TreeAttention(branches, self._pool, self.network, self.tuning.group_tokens)
        )

    def _fetch_openings(self, openings: set[tuple[int, ...]]) -> Working[None]:
        """As many as fit on the shelf together, the longest first."""
        chosen, room = [], self.tuning.opening_bytes // self.network.new_pool(1).nbytes
        for tokens in sorted(openings, key=lambda tokens: (-len(tokens), tokens)):
            if len(tokens) <= room:
                chosen.append(tokens)
                room -= len(tokens)
        # Those that are there are fetched first, or the new ones would push them out.
        found = {tokens: self._shelf.use((self.owner, tokens)) for tokens in chosen}
        self._openings = {tokens: kept for tokens, kept in found.items() if kept is not None}
        for tokens in sorted(found.keys() - self._openings.keys()):
            yield from self._lay_trunk(list(tokens))
            if rest := list(tokens[len(self._trunk) :]):
                yield from self.run([Branch(np.arange(len(tokens)), rest, 0)])
            self._openings[tokens] = self._pool[..., : len(tokens), :].clone()
            self._shelf.put((self.owner, tokens), self._openings[tokens])

    def _lay_trunk(self, tokens: list[int]) -> Working[None]:
        """Fill the first slots with as many whole steps of `tokens` as there are."""
        step = self.tuning.trunk_step
        self._trunk = self._trunk[: shared_length(self._trunk, tokens) // step * step]
        for opening, ready in self._openings.items():
            start, end = len(self._trunk), shared_length(opening, tokens) // step * step
            if start < end:
                self._pool[..., start:end, :], self._trunk = ready[..., start:end, :], tokens[:end]
        for end in range(len(self._trunk) + step, len(tokens) + 1, step):
            yield from self.run([Branch(np.arange(end), tokens[end - step : end], 0)])
            self._trunk = tokens[:end]

    def _graft(self, opening: Tensor) -> None:
        """Lengthen the last path to the whole of an opening that it begins."""
        done = len(self._path)
        self._path = self.extend(self._path, opening.shape[3] - done)
        self._pool.index_copy_(
            3, torch.from_numpy(self._path[done:]).to(opening.device), opening[..., done:, :]
        )

    def _make_room(self, longest: int) -> None:
        self._pass_tokens = self.tuning.pass_tokens_after(longest)
        # In whole passes, so that a job's calls agree on the size and the trunk survives between them.
        passes = ceil(longest / self.tuning.pass_tokens) + 1
        capacity = max(
            self.tuning.pool_bytes // self.network.new_pool(1).nbytes, passes * self.tuning.pass_tokens
        )
        if capacity != self._capacity:
            self._pool, self._trunk = self.network.new_pool(capacity), []
