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
FETCH_COST = 5
# While the scores fit in the processor's cache, two plain products beat PyTorch's fused attention.
CACHED_SCORES = 4_000_000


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
        """`pool` is (layers, keys then values, key heads, slots, head size)."""
        self._pool = pool
        key_heads, capacity = pool.shape[2:4]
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
        # Seen as one table of rows, a layer holds a slot once for each head's keys and each head's values.
        offsets = self._tensor(np.arange(2 * key_heads) * capacity)
        self._new = self._tensor(paths[owners, positions])[:, None] + offsets

        # The last token is repeated to fill the last block.
        self._blocks, self._size = _block_shape(paths, total)
        padded = np.minimum(np.arange(self._blocks * self._size), total - 1)
        block_owners, block_positions = (
            array[padded].reshape(self._blocks, -1) for array in (owners, positions)
        )
        slots, depths = _ancestors(paths, block_owners, block_positions, capacity)
        self._seen = (
            offsets[:, None] + self._tensor(np.where(slots < 0, slots[:, :1], slots).ravel())
        ).ravel()
        depth = self._tensor(depths)[:, None]
        on_path = (
            self._tensor(paths)[self._tensor(block_owners)[..., None], depth] == self._tensor(slots)[:, None]
        )
        visible = on_path & (depth <= self._tensor(block_positions)[..., None])
        self._mask = pool.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)
        self._mask = self._mask.repeat_interleave(heads // key_heads, dim=1)[None]

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Store (tokens, 2 x key heads, head size), and attend with (tokens, heads, head size)."""
        _, _, key_heads, _, width = self._pool.shape
        table = self._pool[layer].view(-1, width)
        table[self._new] = keys_values
        keys, values = table.index_select(0, self._seen).view(2, key_heads, self._blocks, -1, width)
        total, padded = len(queries), self._blocks * self._size
        if padded > total:
            queries = functional.pad(queries, (0, 0, 0, 0, 0, padded - total))
        # Heads that share their keys become extra rows of one head, so that no key is copied for them.
        rows = queries.view(padded, key_heads, -1).transpose(0, 1).reshape(key_heads, self._blocks, -1, width)
        if rows.is_cpu and rows.dtype == torch.float32 and key_heads * self._mask.numel() <= CACHED_SCORES:
            scores = rows @ keys.mT
            torch.add(self._mask, scores, alpha=width**-0.5, out=scores)
            mixed = torch.softmax(scores, dim=-1, out=scores) @ values
        else:
            mixed = functional.scaled_dot_product_attention(rows, keys, values, self._mask)
        return mixed.reshape(key_heads, padded, -1).transpose(0, 1).reshape(padded, -1)[:total]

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
    # Vector units, and the mask of CUDA's fused attention, want whole multiples of 8.
    filled = np.arange(-(-counts.max() // 8) * 8) < counts[:, None]
    slots, depths = np.full(filled.shape, -1), np.zeros(filled.shape, np.int64)
    slots[filled], depths[filled] = codes % capacity, depth[first]
    return slots, depths
