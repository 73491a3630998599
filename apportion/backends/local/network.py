"""A lean forward pass for the model families whose attention is plainly causal."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from apportion.backends.local.linear import Linear, fused
from apportion.backends.local.runner import Working

Function = Callable[[Tensor], Tensor]

LLAMA_FAMILY = {"llama", "mistral", "qwen2", "qwen3"}
# Other kinds of rotary scaling change with the length of the sequence.
FIXED_ROTATIONS = {"default", "linear", "llama3", "yarn"}


class Attention(Protocol):
    """The tokens of one forward pass, and who sees whom."""

    tokens: Tensor
    positions: Tensor
    wanted: Tensor
    """The tokens that need a final state."""

    def __call__(self, layer: int, queries: Tensor, keys_values: Tensor) -> Tensor: ...


class Rotation(NamedTuple):
    """Rotary positions, each of shape (tokens, 1, half of the head size)."""

    cos: Tensor
    sin: Tensor

    def at(self, tokens: slice | Tensor) -> "Rotation":
        return Rotation(self.cos[tokens], self.sin[tokens])

    def inverse(self) -> "Rotation":
        # YaRN scales as it turns.
        scale = self.cos.square() + self.sin.square()
        return Rotation(self.cos / scale, -self.sin / scale)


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

    def rotation(self, positions: Tensor) -> Rotation | None:
        if not self.rotary:
            return None
        cos, sin = self.rotary(self.head.weight, positions[None])
        return Rotation(*(table[0, :, None, : self.head_size // 2] for table in (cos, sin)))

    def forward(self, attention: Attention) -> Working[Tensor]:
        """Return the wanted tokens' final states."""
        hidden = self.embed(attention.tokens, attention.positions)
        rotation = self.rotation(attention.positions)
        for number, layer in enumerate(self.layers):
            projected = layer.qkv(layer.attention_norm(hidden)).view(len(hidden), -1, self.head_size)
            queries, keys, _ = torch.split(projected, [self.heads, self.key_heads, self.key_heads], dim=1)
            for norm, part in zip(layer.head_norms, (queries, keys), strict=False):
                part.copy_(norm(part))
            if rotation:
                rotate(projected[:, : -self.key_heads], rotation)
            mixed = attention(number, queries, projected[:, self.heads :])
            if layer is self.layers[-1]:
                # Later tokens read only this layer's keys and values.
                hidden, mixed = hidden[attention.wanted], mixed[attention.wanted]
            layer.output.add_to(hidden, mixed)
            layer.contract.add_to(hidden, layer.expand(layer.mlp_norm(hidden)))
            yield []
        return self.norm(hidden)


def lean_network(model: Any, linear: type[Linear]) -> Network | None:
    """A transformers model's weights as a `Network`, unless a prefix tree might give it wrong numbers."""
    config = model.config
    if getattr(config, "quantization_config", None) or not getattr(config, "is_causal", True):
        return None
    if (
        config.model_type == "gpt2"
        and config.scale_attn_weights
        and not config.scale_attn_by_inverse_layer_idx
    ):
        return _gpt2(model, linear)
    if (
        config.model_type in LLAMA_FAMILY
        and config.hidden_act == "silu"
        and getattr(config, "sliding_window", None) is None
        and config.rope_parameters["rope_type"] in FIXED_ROTATIONS
        and config.rope_parameters.get("partial_rotary_factor", 1) == 1
    ):
        return _llama(model, linear)
    return None


def _llama(model: Any, linear: type[Linear]) -> Network:
    def layer(block: Any) -> Layer:
        attention, mlp = block.self_attn, block.mlp
        gate, up = linear(*fused(mlp.gate_proj)), linear(*fused(mlp.up_proj))
        return Layer(
            _rms_norm(block.input_layernorm),
            linear(*fused(attention.q_proj, attention.k_proj, attention.v_proj)),
            (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else (),
            linear(*fused(attention.o_proj)),
            _rms_norm(block.post_attention_layernorm),
            lambda rows: functional.silu(gate.wide(rows), inplace=True).mul_(up.wide(rows)),
            linear(*fused(mlp.down_proj)),
        )

    body, config = model.model, model.config
    return Network(
        lambda tokens, _: body.embed_tokens(tokens),
        body.rotary_emb,
        [layer(block) for block in body.layers],
        _rms_norm(body.norm),
        linear(model.lm_head.weight),
        config.num_attention_heads,
        config.num_key_value_heads,
        body.layers[0].self_attn.head_dim,
    )


def _gpt2(model: Any, linear: type[Linear]) -> Network:
    def layer(block: Any) -> Layer:
        parts = block.attn.c_attn, block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj
        for part in parts:
            # GPT-2 stores its weights transposed, which makes products of one row slow.
            part.weight.data = part.weight.T.contiguous().T
        qkv, output, expand, contract = (linear(part.weight.T, part.bias) for part in parts)
        # The same function as one kernel.
        activate = torch.nn.GELU("tanh") if config.activation_function == "gelu_new" else block.mlp.act
        return Layer(
            block.ln_1, qkv, (), output, block.ln_2, lambda rows: activate(expand.wide(rows)), contract
        )

    body, config = model.transformer, model.config
    return Network(
        lambda tokens, positions: body.wte(tokens) + body.wpe(positions),
        None,
        [layer(block) for block in body.h],
        body.ln_f,
        linear(model.lm_head.weight),
        config.n_head,
        config.n_head,
        config.n_embd // config.n_head,
    )


def _rms_norm(module: Any) -> Function:
    def normalize(rows: Tensor) -> Tensor:
        # PyTorch's own is one kernel on CUDA, but several slow ones on a CPU.
        if not rows.is_cpu:
            return functional.rms_norm(rows, module.weight.shape, module.weight, module.variance_epsilon)
        length = torch.linalg.vector_norm(rows, dim=-1, keepdim=True, dtype=torch.float32)
        scale: Tensor = (length.square() / rows.shape[-1] + module.variance_epsilon).rsqrt()
        return (rows * scale).to(rows.dtype).mul_(module.weight)

    return normalize


def rotate(heads: Tensor, rotation: Rotation) -> None:
    """Apply rotary positions in place to (..., tokens, heads, head size)."""
    (first, second), (cos, sin) = heads.chunk(2, dim=-1), rotation
    turned = first * sin
    first.mul_(cos).addcmul_(second, sin, value=-1)
    torch.addcmul(turned, second, cos, out=second)
