"""Attention over a tree of tokens whose keys and values lie anywhere in a pool of slots."""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from apportion.backends.local.mixing import CACHED_SCORES, Style
from apportion.backends.local.network import Network

Indices = NDArray[np.int64]
Path = Indices
"""The slot of each token, from the root of the tree to some node."""

# Fetching a key from the pool costs as much as showing it to this many tokens.
FETCH_COST = 5


class Branch(NamedTuple):
    """New tokens, which take the last slots of `path`."""

    path: Path
    tokens: list[int]
    wanted: int
    """How many of the last tokens need a final state."""


class TreeAttention:
    """The tokens of one forward pass, and who sees whom."""

    def __init__(self, branches: Sequence[Branch], pool: Tensor, network: Network, group_tokens: int) -> None:
        self._pool, self._styles = pool, network.styles
        lengths = np.array([len(branch.path) for branch in branches])
        counts = np.array([len(branch.tokens) for branch in branches])
        paths = np.full((len(branches), lengths.max()), -1)
        for row, branch in zip(paths, branches, strict=True):
            row[: len(branch.path)] = branch.path
        owners = np.repeat(np.arange(len(branches)), counts)
        positions = np.arange(len(owners)) + (lengths - counts.cumsum())[owners]
        wanted = positions >= (lengths - [branch.wanted for branch in branches])[owners]
        self.tokens = _beside(pool, np.concatenate([branch.tokens for branch in branches]))
        self.positions = _beside(pool, positions)
        self.wanted = _beside(pool, np.flatnonzero(wanted))
        self._new = _table_rows(pool, paths[owners, positions]).T
        parts = [slice(start, start + group_tokens) for start in range(0, len(owners), group_tokens)]
        self._windows = [style.window_within(paths.shape[1]) for style in network.styles]
        self._groups = {
            window: [
                (part, _Blocks(paths, owners[part], positions[part], pool, network.heads, window))
                for part in parts
            ]
            for window in set(self._windows)
        }

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Store (tokens, 2 x key heads, head size), and attend with (tokens, heads, head size)."""
        table = self._pool[layer].flatten(0, 2)
        table[self._new] = keys_values
        by_key_head = queries.reshape(len(queries), self._pool.shape[2], -1)
        style, groups = self._styles[layer], self._groups[self._windows[layer]]
        return torch.cat([blocks.attend(by_key_head[part], table, style) for part, blocks in groups])


class _Blocks:
    """Consecutive tokens, cut into equal blocks that each attend to their own tokens' ancestors only.

    Neighbours have nearly the same ancestors, so a token's cost does not grow with the size of the pass.
    """

    def __init__(
        self,
        paths: Indices,
        owners: Indices,
        positions: Indices,
        pool: Tensor,
        heads: int,
        window: int | None,
    ) -> None:
        paths, owners = paths[owners[0] : owners[-1] + 1, : positions.max() + 1], owners - owners[0]
        reach = window or paths.shape[1]
        self._count, self._size = _block_shape(paths[:, -reach:], len(owners))
        # The last token is repeated to fill the last block.
        padded = np.minimum(np.arange(self._count * self._size), len(owners) - 1).reshape(self._count, -1)
        owners, positions = owners[padded], positions[padded]
        slots, depths = _ancestors(paths, owners, positions, reach, capacity=pool.shape[3])
        self._seen = _table_rows(pool, np.where(slots < 0, slots[:, :1], slots).ravel()).ravel()
        depth = _beside(pool, depths)[:, None]
        on_path = (
            _beside(pool, paths)[_beside(pool, owners)[..., None], depth] == _beside(pool, slots)[:, None]
        )
        own = _beside(pool, positions)[..., None]
        visible = on_path & (depth <= own)
        if window:
            visible &= depth > own - window
        mask = pool.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)
        self._mask = mask.repeat_interleave(heads // pool.shape[2], dim=1)[None]

    def attend(self, queries: Tensor, table: Tensor, style: Style) -> Tensor:
        """`queries` and the result are (tokens, key heads, all query heads of that key head)."""
        (total, key_heads, _), width, padded = queries.shape, table.shape[1], self._count * self._size
        keys, values = table.index_select(0, self._seen).view(2, key_heads, self._count, -1, width)
        rows = functional.pad(queries.transpose(0, 1), (0, 0, 0, padded - total))
        rows = rows.reshape(key_heads, self._count, -1, width)
        cached = (
            rows.is_cpu and rows.dtype == torch.float32 and key_heads * self._mask.numel() <= CACHED_SCORES
        )
        mixed = style.mix(rows, keys, values, self._mask, fused=not cached)
        return torch.transpose(mixed.reshape(key_heads, padded, -1), 0, 1)[:total]


def _beside(pool: Tensor, array: Indices) -> Tensor:
    return torch.from_numpy(array).to(pool.device)


def _table_rows(pool: Tensor, slots: Indices) -> Tensor:
    """Seen as one table, a layer holds a slot once for each head's keys and once for each head's values."""
    _, _, key_heads, capacity, _ = pool.shape
    return _beside(pool, slots) + capacity * torch.arange(2 * key_heads, device=pool.device)[:, None]


def _block_shape(paths: Indices, total: int) -> tuple[int, int]:
    """A larger block fetches shared keys less often, but shows each token more keys that it must ignore."""
    private_keys = ((paths[1:] != paths[:-1]) & (paths[1:] >= 0)).sum() / total
    blocks = -(-total // max(1, round(sqrt(FETCH_COST * paths.shape[1] / max(1, private_keys)))))
    return blocks, -(-total // blocks)


def _ancestors(
    paths: Indices, owners: Indices, positions: Indices, reach: int, capacity: int
) -> tuple[Indices, Indices]:
    """The slots that each block's tokens can see, padded with -1, and each one's depth in the tree."""
    block, last = np.nonzero(np.diff(owners, append=-1))
    earliest = positions[np.diff(owners, prepend=-1) != 0, None] - reach
    levels = np.arange(paths.shape[1])
    row, depth = np.nonzero((earliest < levels) & (levels <= positions[block, last, None]))
    codes, first = np.unique(
        block[row] * capacity + paths[owners[block, last][row], depth], return_index=True
    )
    counts = np.bincount(codes // capacity)
    # Vector units, and the mask of CUDA's fused attention, want whole multiples of 8.
    filled = np.arange(-(-counts.max() // 8) * 8) < counts[:, None]
    slots, depths = np.full(filled.shape, -1), np.zeros(filled.shape, np.int64)
    slots[filled], depths[filled] = codes % capacity, depth[first]
    return slots, depths
