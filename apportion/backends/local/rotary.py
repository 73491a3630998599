"""Rotary positions, with which the guide moves a key from one position to another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Rotation(NamedTuple):
    """`cos` and `sin` are (..., tokens, 1, pairs)."""

    cos: Tensor
    sin: Tensor
    interleaved: bool

    def at(self, positions: slice | Tensor) -> "Rotation":
        return self._replace(cos=self.cos[positions], sin=self.sin[positions])

    def inverse(self) -> "Rotation":
        return self._replace(sin=-self.sin)

    def turn(self, heads: Tensor) -> Tensor:
        """In place, (..., tokens, heads, head size). Dimensions beyond the pairs stay as they are."""
        paired = heads[..., : 2 * self.cos.shape[-1]]
        first, second = (paired[..., ::2], paired[..., 1::2]) if self.interleaved else paired.chunk(2, dim=-1)
        turned = first * self.sin
        first.mul_(self.cos).addcmul_(second, self.sin, value=-1)
        torch.addcmul(turned, second, self.cos, out=second)
        return heads


@dataclass(frozen=True, eq=False)
class Rotary:
    frequencies: Tensor
    interleaved: bool
    """Whether a dimension is paired with its neighbour, or with its like in the other half."""

    def table(self, positions: Tensor, dtype: torch.dtype) -> Rotation:
        angles = positions[:, None, None] * self.frequencies
        return Rotation(angles.cos().to(dtype), angles.sin().to(dtype), self.interleaved)


def best_rotary(candidates: Sequence[Rotary], before: Tensor, after: Tensor, distance: int) -> Rotary | None:
    """The one that explains how a token's keys change as it moves. None if they are best left alone."""
    moved = torch.tensor([distance], device=before.device)

    def error(rotary: Rotary | None) -> float:
        keys = before.to(torch.float32, copy=True)[None]
        return float(
            torch.dist(rotary.table(moved, keys.dtype).turn(keys) if rotary else keys, after.float())
        )

    return min(
        [None, *(one for one in candidates if 2 * len(one.frequencies) <= before.shape[-1])], key=error
    )
