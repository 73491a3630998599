"""Attention over a tree of tokens whose keys and values lie anywhere in a pool of slots."""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

Path = NDArray[np.int64]
"""The slot of each token, from the root of the tree to some node."""

# Fetching a key from the pool costs as much as showing it to this many tokens.
FETCH_COST = 8


class Branch(NamedTuple):
    """New tokens, which take the last slots of `path`."""

    path: Path
    tokens: list[int]
    wanted: int
    """How many of the last tokens need a final state."""


class TreeAttention:
    """Who sees whom in one forward pass.

    Neighbouring tokens have nearly the same ancestors. So the pass is cut into equal blocks, and each block
    attends only to its own tokens' ancestors: the cost of a token does not grow with the size of the pass.
    """

    def __init__(self, branches: Sequence[Branch], pool: Tensor, heads: int) -> None:
        """`pool` is (layers, slots, keys then values, key heads, head size)."""
        self._pool = pool
        capacity, group = pool.shape[1], heads // pool.shape[3]
        lengths = np.array([len(branch.path) for branch in branches])
        counts = np.array([len(branch.tokens) for branch in branches])
        paths = np.full((len(branches), lengths.max()), -1)
        for row, branch in zip(paths, branches, strict=True):
            row[: len(branch.path)] = branch.path
        total = int(counts.sum())
        owners = np.repeat(np.arange(len(branches)), counts)
        positions = np.arange(total) + (lengths - counts.cumsum())[owners]
        wanted = positions >= (lengths - [branch.wanted for branch in branches])[owners]
        self.tokens = self._tensor(np.concatenate([branch.tokens for branch in branches]))
        self.positions = self._tensor(positions)
        self.wanted = self._tensor(np.flatnonzero(wanted))
        self._slots = self._tensor(paths[owners, positions])

        # The last token is repeated to fill the last block.
        self._blocks, self._size = _block_shape(paths, total)
        padded = np.minimum(np.arange(self._blocks * self._size), total - 1)
        owners, positions = (array[padded].reshape(self._blocks, -1) for array in (owners, positions))
        slots, depths = _ancestors(paths, owners, positions, capacity)
        self._keys = self._tensor(np.where(slots < 0, slots[:, :1], slots).ravel())
        depth = self._tensor(depths)[:, None]
        on_path = self._tensor(paths)[self._tensor(owners)[..., None], depth] == self._tensor(slots)[:, None]
        visible = on_path & (depth <= self._tensor(positions)[..., None])
        # Rows of the mask start on a 16-element boundary, as CUDA's fused attention needs.
        mask = pool.new_zeros(self._blocks, 1, self._size * group, -(-slots.shape[1] // 16) * 16)
        self._mask = mask[..., : slots.shape[1]]
        self._mask.masked_fill_(~visible.repeat_interleave(group, dim=1)[:, None], -torch.inf)

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Store (tokens, 2, key heads, head size), and attend with (tokens, heads, head size)."""
        store = self._pool[layer]
        store[self._slots] = keys_values
        total, (key_heads, width) = len(queries), store.shape[2:]
        seen = store.index_select(0, self._keys).view(self._blocks, -1, 2, key_heads, width)
        keys, values = seen.permute(2, 0, 3, 1, 4)
        # Heads that share their keys become extra rows of one head, so that no key is copied for them.
        rows = functional.pad(queries, (0, 0, 0, 0, 0, self._blocks * self._size - total))
        rows = rows.view(self._blocks, self._size, key_heads, -1, width).transpose(1, 2).flatten(2, 3)
        mixed = functional.scaled_dot_product_attention(rows, keys, values, self._mask)
        return (
            mixed.unflatten(2, (self._size, -1))
            .transpose(1, 2)
            .reshape(self._blocks * self._size, -1)[:total]
        )

    def _tensor(self, array: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(array).to(self._pool.device)


def _block_shape(paths: NDArray[np.int64], total: int) -> tuple[int, int]:
    """A larger block fetches shared keys less often, but shows each token more keys that it must ignore."""
    private_keys = ((paths[1:] != paths[:-1]) & (paths[1:] >= 0)).sum() / total
    blocks = -(-total // max(1, round(sqrt(FETCH_COST * paths.shape[1] / max(1, private_keys)))))
    return blocks, -(-total // blocks)


def _ancestors(
    paths: NDArray[np.int64], owners: NDArray[np.int64], positions: NDArray[np.int64], capacity: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The slots that each block's tokens can see, padded with -1, and each one's depth in the tree."""
    block, last = np.nonzero(np.diff(owners, append=-1))
    row, depth = np.nonzero(np.arange(paths.shape[1]) <= positions[block, last, None])
    codes, first = np.unique(
        block[row] * capacity + paths[owners[block, last][row], depth], return_index=True
    )
    counts = np.bincount(codes // capacity)
    filled = np.arange(counts.max()) < counts[:, None]
    slots, depths = np.full(filled.shape, -1), np.zeros(filled.shape, np.int64)
    slots[filled], depths[filled] = codes % capacity, depth[first]
    return slots, depths
