"""Attention of the same few tokens, once for each coalition, to keys that were frozen beforehand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from apportion.backends.local.network import Network, Rotation, rotate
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
    mask: Tensor


class FrozenAttention:
    def __init__(
        self,
        network: Network,
        bank: Tensor,
        rotation: Rotation | None,
        tail: Tail,
        groups: Sequence[Sequence[Context]],
    ) -> None:
        """`bank` is (layers, rows, keys then values). Its keys are unrotated, so tokens can close ranks."""
        self._network, self._bank, self._rotation, self._tail = network, bank, rotation, tail
        lengths = torch.tensor([len(one.rows) for group in groups for one in group], device=bank.device)
        self.tokens = tail.tokens.repeat(len(lengths))
        self.positions = (lengths[:, None] + tail.depths).ravel()
        starts = len(tail.tokens) * torch.arange(len(lengths), device=bank.device)
        self.wanted = (starts[:, None] + tail.wanted).ravel()
        self._groups = [self._padded(group) for group in groups]

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
        key_heads, width, live = self._network.key_heads, self._network.head_size, len(self._tail.tokens)
        counts = [len(group.mask) for group in self._groups]
        by_key_head = queries.view(-1, live, key_heads, queries.shape[1] // key_heads, width).transpose(1, 2)
        own = keys_values.view(-1, live, 2 * key_heads, width)
        mixed = []
        for group, rows, fresh in zip(
            self._groups, torch.split(by_key_head, counts), torch.split(own, counts), strict=True
        ):
            seen = functional.embedding_bag(
                group.rows, self._bank[layer], per_sample_weights=group.weights, mode="sum"
            ).view(len(rows), -1, 2 * key_heads, width)
            if self._rotation:
                rotate(seen[:, :-live, :key_heads], self._rotation.at(slice(seen.shape[1] - live)))
            seen[:, -live:] = fresh
            keys, values = seen.transpose(1, 2).chunk(2, dim=1)
            mixed.append(
                functional.scaled_dot_product_attention(rows.flatten(2, 3), keys, values, group.mask)
                .reshape(rows.shape)
                .transpose(1, 2)
            )
        return torch.cat(mixed).view(len(queries), -1)

    def _padded(self, group: Sequence[Context]) -> _Group:
        bank, live = self._bank, len(self._tail.tokens)
        # Vector units, and the mask of CUDA's fused attention, want whole multiples of 8.
        length = -(-(max(len(one.rows) for one in group) + live) // 8) * 8
        rows = np.zeros((len(group), length, group[0].rows.shape[1]), np.int64)
        weights = np.zeros(rows.shape)
        mask = bank.new_zeros(len(group), 1, live, length)
        for place, one in enumerate(group):
            rows[place, : len(one.rows)], weights[place, : len(one.rows)] = one
            mask[place, ..., len(one.rows) : -live] = -torch.inf
        mask[..., -live:].masked_fill_(~self._tail.visible, -torch.inf)
        return _Group(
            torch.from_numpy(rows).flatten(0, 1).to(bank.device),
            torch.from_numpy(weights).flatten(0, 1).to(bank),
            mask.repeat_interleave(self._network.heads // self._network.key_heads, dim=2),
        )
