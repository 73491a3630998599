"""A model as the prefix tree and the guide use it: layers whose attention is ours, and an output head."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from apportion.backends.local.head import Head
from apportion.backends.local.layers import Call, Layers
from apportion.backends.local.mixing import Style
from apportion.backends.local.rotary import Rotary
from apportion.backends.local.runner import Working


class Attention(Protocol):
    """The tokens of one forward pass, and who sees whom."""

    tokens: Tensor
    positions: Tensor
    wanted: Tensor
    """The tokens that need a final state."""

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Network:
    embed: Callable[[Tensor], Tensor]
    layers: Layers
    head: Head
    heads: int
    key_heads: int
    head_size: int
    styles: list[Style]
    rotaries: list[Rotary | None]
    """Both have one for each layer."""
    anchor: int | None
    """An idle token at this position joins each pass, so that the model takes all sequences for long ones."""

    def forward(self, attention: Attention) -> Working[Tensor]:
        """Return the wanted tokens' final states."""
        tokens, numbers = len(attention.tokens), count()

        def attend(call: Call) -> Tensor:
            keys_values = torch.cat([call.keys[:tokens], call.values[:tokens]], dim=1)
            mixed = attention(next(numbers), call.queries[:tokens], keys_values)
            return mixed if self.anchor is None else torch.cat([mixed, mixed[-1:]])

        embeddings, positions = self.embed(attention.tokens), attention.positions
        if self.anchor is not None:
            embeddings = torch.cat([embeddings, embeddings[-1:]])
            positions = functional.pad(positions, (0, 1), value=self.anchor)
        return (yield from self.layers.run(embeddings, positions, attend))[attention.wanted]

    def new_pool(self, slots: int) -> Tensor:
        """(layers, keys then values, key heads, slots, head size). Unwritten pages take no memory."""
        return self.head.weight.new_empty(len(self.styles), 2, self.key_heads, slots, self.head_size)
