"""Attention of the same few tokens, once for each coalition, to keys that were frozen beforehand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from apportion.backends.local.network import Network
from apportion.backends.local.rotary import Rotation
from apportion.backends.local.stretches import Context


class Tail(NamedTuple):
    """The tokens that are computed afresh: the end of the prompt, then each answer as a branch of its own."""

    tokens: Tensor
    depths: Tensor
    visible: Tensor
    """Shape (tokens, tokens)."""
    wanted: Tensor
    """The tokens that predict a token of an answer."""


class _Group(NamedTuple):
    """Coalitions side by side, padded to the longest. The tail's keys stand after the padding."""

    rows: Tensor
    weights: Tensor
    positions: slice | Tensor
    """Of the frozen keys."""
    mask: Tensor


class FrozenAttention:
    def __init__(
        self,
        network: Network,
        bank: Tensor,
        rotations: Sequence[Rotation | None],
        tail: Tail,
        groups: Sequence[Sequence[Context]],
    ) -> None:
        """`bank` is (layers, rows, keys then values). Its keys are unrotated, so tokens can close ranks."""
        self._network, self._bank, self._rotations, self._tail = network, bank, rotations, tail
        lengths = torch.tensor([len(one.rows) for group in groups for one in group], device=bank.device)
        self.tokens = tail.tokens.repeat(len(lengths))
        self.positions = (lengths[:, None] + tail.depths).ravel()
        starts = len(tail.tokens) * torch.arange(len(lengths), device=bank.device)
        self.wanted = (starts[:, None] + tail.wanted).ravel()
        longest = int(self.positions.max()) + 1
        self._windows = [style.window_within(longest) for style in network.styles]
        self._groups = {
            window: [self._padded(one, window) for one in groups] for window in set(self._windows)
        }

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        key_heads, width, live = self._network.key_heads, self._network.head_size, len(self._tail.tokens)
        style, groups = self._network.styles[layer], self._groups[self._windows[layer]]
        counts = [group.mask.shape[1] for group in groups]
        by_key_head = queries.view(-1, live, key_heads, queries.shape[1] // key_heads, width).movedim(2, 0)
        own = keys_values.view(-1, live, 2 * key_heads, width)
        mixed = []
        for group, rows, fresh in zip(
            groups, torch.split(by_key_head, counts, dim=1), torch.split(own, counts), strict=True
        ):
            seen = functional.embedding_bag(
                group.rows, self._bank[layer], per_sample_weights=group.weights, mode="sum"
            ).view(len(fresh), -1, 2 * key_heads, width)
            if rotation := self._rotations[layer]:
                rotation.at(group.positions).turn(seen[:, :-live, :key_heads])
            seen[:, -live:] = fresh
            keys, values = seen.movedim(2, 0).chunk(2)
            heads = style.mix(rows.flatten(2, 3), keys, values, group.mask, fused=True)
            mixed.append(heads.reshape(rows.shape).movedim(0, 2))
        return torch.cat(mixed).flatten(0, 1)

    def _padded(self, group: Sequence[Context], window: int | None) -> _Group:
        bank, tail, live = self._bank, self._tail, len(self._tail.tokens)
        lengths = np.array([len(one.rows) for one in group])
        skipped = np.maximum(lengths - (window or lengths), 0)
        # Vector units, and the mask of CUDA's fused attention, want whole multiples of 8.
        length = -(-(int((lengths - skipped).max()) + live) // 8) * 8
        rows = np.zeros((len(group), length, group[0].rows.shape[1]), np.int64)
        weights = np.zeros(rows.shape)
        for place, (one, skip) in enumerate(zip(group, skipped, strict=True)):
            kept = len(one.rows) - skip
            rows[place, :kept], weights[place, :kept] = one.rows[skip:], one.weights[skip:]
        positions = torch.from_numpy(skipped[:, None] + np.arange(length - live)).to(bank.device)
        # Both are counted from the tail's first token.
        frozen = positions - torch.from_numpy(lengths[:, None]).to(positions)
        depths = torch.cat([frozen, tail.depths.expand(len(group), -1)], dim=1)[:, None]
        visible = (depths < 0).repeat(1, live, 1)
        visible[..., -live:] = tail.visible
        if window:
            visible &= depths > tail.depths[:, None] - window
        mask = bank.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)
        return _Group(
            torch.from_numpy(rows).flatten(0, 1).to(bank.device),
            torch.from_numpy(weights).flatten(0, 1).to(bank),
            positions if skipped.any() else slice(length - live),
            mask.repeat_interleave(self._network.heads // self._network.key_heads, dim=1)[None],
        )
