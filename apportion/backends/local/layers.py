"""transformers runs a model's layers, and hands each layer's attention over to us."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import torch
from greenlet import getcurrent, greenlet
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from apportion.backends.local.linear import Linear, multiply_with
from apportion.backends.local.runner import Working

IMPLEMENTATION = "apportion"


@dataclass(frozen=True)
class Mask:
    """Stands in for a mask's tensor. A model that computes with its mask fails on it."""

    sees: Callable[..., Tensor]
    """Of (batch, head, the query's position, the key's position)."""
    window: int | None


class Call(NamedTuple):
    """One layer's request for attention. Tensors are (tokens, heads, head size)."""

    queries: Tensor
    keys: Tensor
    values: Tensor
    mask: Any
    arguments: dict[str, Any]


class Layers:
    """A copy of a model without its head. The weights are shared, and the model itself works as before."""

    def __init__(self, model: Any, linear: type[Linear]) -> None:
        shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
        self.body = deepcopy(model.get_decoder(), shared)
        self.body.set_attn_implementation(IMPLEMENTATION)
        multiply_with(self.body, linear)

    def run(self, embeddings: Tensor, positions: Tensor, attend: Callable[[Call], Tensor]) -> Working[Tensor]:
        """Each token's final state. `attend` returns a tensor of the queries' size."""
        # A forward pass cannot yield, but a greenlet can leave it at each layer and come back.
        layers = greenlet(self.body)
        step = layers.switch(
            inputs_embeds=embeddings[None],
            position_ids=positions[None],
            # Without a mask, transformers takes each jump in position for the start of another sequence.
            attention_mask=torch.ones_like(positions)[None],
            use_cache=False,
        )
        while not layers.dead:
            step = layers.switch(attend(step).reshape(step.queries.shape)[None])
            yield []
        states: Tensor = step.last_hidden_state[0]
        return states


def _hand_over(
    _: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **arguments: Any
) -> tuple[Tensor, None]:
    queries, keys, values = (one[0].transpose(0, 1) for one in (query, key, value))
    caller: Any = getcurrent().parent
    return caller.switch(Call(queries, keys, values, attention_mask, arguments)), None


def _mask(mask_function: Callable[..., Tensor], local_size: int | None = None, **_: Any) -> Mask:
    return Mask(mask_function, local_size)


AttentionInterface.register(IMPLEMENTATION, _hand_over)
AttentionMaskInterface.register(IMPLEMENTATION, _mask)
