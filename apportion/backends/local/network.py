"""A lean forward pass for the model families whose attention is plainly causal."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, Never

import torch
from torch import Tensor
from torch.nn import functional

from apportion.backends.local.attention import TreeAttention

Function = Callable[[Tensor], Tensor]

LLAMA_FAMILY = {"llama", "mistral", "qwen2", "qwen3"}
# Other kinds of rotary scaling change with the length of the sequence.
FIXED_ROTATIONS = {"default", "linear", "llama3", "yarn"}


class Linear(NamedTuple):
    weight: Tensor
    """(outputs, inputs)"""
    bias: Tensor | None

    def __call__(self, rows: Tensor) -> Tensor:
        return functional.linear(rows, self.weight, self.bias)

    def add_to(self, total: Tensor, rows: Tensor) -> None:
        total.addmm_(rows, self.weight.T)
        if self.bias is not None:
            total += self.bias


class Layer(NamedTuple):
    attention_norm: Function
    qkv: Linear
    head_norms: tuple[Function, ...]
    """Of queries and keys, where the family has them."""
    output: Linear
    mlp_norm: Function
    expand: Function
    contract: Linear


@dataclass(frozen=True)
class Network:
    embed: Callable[[Tensor, Tensor], Tensor]
    rotary: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None
    layers: list[Layer]
    norm: Function
    head: Linear
    heads: int
    key_heads: int
    head_size: int

    def forward(self, attention: TreeAttention) -> Generator[list[Never], None, Tensor]:
        """Return the wanted tokens' final states. An empty chunk follows each layer, so that a job can stop."""
        hidden = self.embed(attention.tokens, attention.positions)
        rotation = self.rotary and self.rotary(hidden, attention.positions[None])
        for number, layer in enumerate(self.layers):
            projected = layer.qkv(layer.attention_norm(hidden)).unflatten(1, (-1, self.head_size))
            queries, keys, _ = projected.split([self.heads, self.key_heads, self.key_heads], dim=1)
            for norm, part in zip(layer.head_norms, (queries, keys), strict=False):
                part.copy_(norm(part))
            if rotation:
                _rotate(projected[:, : -self.key_heads], *rotation)
            mixed = attention(number, queries, projected[:, self.heads :].unflatten(1, (2, -1)))
            if layer is self.layers[-1]:
                # Later tokens read only this layer's keys and values.
                hidden, mixed = hidden[attention.wanted], mixed[attention.wanted]
            layer.output.add_to(hidden, mixed)
            layer.contract.add_to(hidden, layer.expand(layer.mlp_norm(hidden)))
            yield []
        return self.norm(hidden)


def lean_network(model: Any) -> Network | None:
    """A transformers model's weights as a `Network`, unless a prefix tree might give it wrong numbers."""
    config = model.config
    if getattr(config, "quantization_config", None) or not getattr(config, "is_causal", True):
        return None
    if (
        config.model_type == "gpt2"
        and config.scale_attn_weights
        and not config.scale_attn_by_inverse_layer_idx
    ):
        return _gpt2(model)
    if (
        config.model_type in LLAMA_FAMILY
        and config.hidden_act == "silu"
        and getattr(config, "sliding_window", None) is None
        and config.rope_parameters["rope_type"] in FIXED_ROTATIONS
        and config.rope_parameters.get("partial_rotary_factor", 1) == 1
    ):
        return _llama(model)
    return None


def _llama(model: Any) -> Network:
    def layer(block: Any) -> Layer:
        attention, mlp = block.self_attn, block.mlp
        gate, up = _fuse(mlp.gate_proj), _fuse(mlp.up_proj)
        return Layer(
            _rms_norm(block.input_layernorm),
            _fuse(attention.q_proj, attention.k_proj, attention.v_proj),
            (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else (),
            _fuse(attention.o_proj),
            _rms_norm(block.post_attention_layernorm),
            lambda rows: functional.silu(gate(rows), inplace=True).mul_(up(rows)),
            _fuse(mlp.down_proj),
        )

    body, config = model.model, model.config
    return Network(
        lambda tokens, _: body.embed_tokens(tokens),
        body.rotary_emb,
        [layer(block) for block in body.layers],
        _rms_norm(body.norm),
        _fuse(model.lm_head),
        config.num_attention_heads,
        config.num_key_value_heads,
        body.layers[0].self_attn.head_dim,
    )


def _gpt2(model: Any) -> Network:
    def layer(block: Any) -> Layer:
        parts = block.attn.c_attn, block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj
        qkv, output, expand, contract = (Linear(part.weight.T, part.bias) for part in parts)
        # The same function as one kernel.
        activate = torch.nn.GELU("tanh") if config.activation_function == "gelu_new" else block.mlp.act
        return Layer(block.ln_1, qkv, (), output, block.ln_2, lambda rows: activate(expand(rows)), contract)

    body, config = model.transformer, model.config
    return Network(
        lambda tokens, positions: body.wte(tokens) + body.wpe(positions),
        None,
        [layer(block) for block in body.h],
        body.ln_f,
        _fuse(model.lm_head),
        config.n_head,
        config.n_head,
        config.n_embd // config.n_head,
    )


def _fuse(*parts: Any) -> Linear:
    """One product for several `nn.Linear`s of the same input. They become views of it, so nothing is held twice."""
    if len(parts) == 1:
        return Linear(parts[0].weight, parts[0].bias)
    weight = torch.cat([part.weight for part in parts])
    for part, view in zip(parts, weight.split([part.out_features for part in parts]), strict=True):
        part.weight.data = view
    return Linear(weight, None if parts[0].bias is None else torch.cat([part.bias for part in parts]))


def _rms_norm(module: Any) -> Function:
    return lambda rows: functional.rms_norm(rows, module.weight.shape, module.weight, module.variance_epsilon)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> None:
    """Apply rotary positions in place to (tokens, heads, head size)."""
    first, second = heads.chunk(2, dim=-1)
    cos, sin = (table[0, :, None, : first.shape[-1]] for table in (cos, sin))
    turned = first * sin
    first.mul_(cos).addcmul_(second, sin, value=-1)
    torch.addcmul(turned, second, cos, out=second)
