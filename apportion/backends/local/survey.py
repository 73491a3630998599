"""Find out how a model attends by watching it, and whether a prefix tree gives it the right numbers."""

from math import isclose
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from apportion.backends.local.attention import Branch, TreeAttention
from apportion.backends.local.head import Head
from apportion.backends.local.layers import Call, Layers, Mask
from apportion.backends.local.linear import Linear
from apportion.backends.local.mixing import Style
from apportion.backends.local.network import Network
from apportion.backends.local.rotary import Rotary, best_rotary
from apportion.backends.local.runner import Working

T = TypeVar("T")

_APPLIED = {"scaling", "softcap", "s_aux"}
# The mask says which keys a token sees, and the rest is the model's own input, passed along.
_IGNORED = {"sliding_window", "is_causal", "position_ids", "cache_position", "return_dict"}
# Rounding moves a token's logits by less than this share of their spread.
_TOLERANCES = {torch.float32: 2e-4, torch.float16: 0.05, torch.bfloat16: 0.25}
_DISTANCE, _LENGTH, _FORK = 5, 8, 3
_FIRST, _POISONED, _TWIN, _MOVED = range(4)
"""The rows of a watched pass."""


class Unfit(Exception):
    """Why a prefix tree might give a model wrong numbers."""


def survey(model: Any, layers: Layers, head: Head, anchor: int | None, longest: int) -> Network:
    """The network for sequences of up to `longest` tokens. Raises `Unfit` if there is none."""

    def embed(tokens: Tensor) -> Any:
        return model.get_input_embeddings()(tokens)

    embedding = embed(torch.tensor([len(head.weight) // 2], device=model.device))
    calls, beside_last = (_watch(layers, embedding, position) for position in (anchor or 0, longest - 1))
    if not all(torch.equal(a.keys[_MOVED], b.keys[_MOVED]) for a, b in zip(calls, beside_last, strict=True)):
        raise Unfit("its keys depend on the length of the sequence")
    if len(calls) < model.config.get_text_config().num_hidden_layers:
        raise Unfit("not every layer uses transformers' attention interface")
    (_, heads, head_size), key_heads = calls[0].queries.shape, calls[0].keys.shape[1]
    for mask in {call.mask for call in calls}:
        _check_mask(mask, longest, model.device)
    candidates = [
        Rotary(frequencies.to(torch.float32, copy=True), interleaved)
        for name, frequencies in layers.body.named_buffers()
        if name.endswith("inv_freq") and frequencies.ndim == 1
        for interleaved in (False, True)
    ]
    rotaries = [best_rotary(candidates, call.keys[_FIRST], call.keys[_MOVED], _DISTANCE) for call in calls]
    network = Network(
        embed, layers, head, heads, key_heads, head_size, list(map(_style, calls)), rotaries, anchor
    )
    _compare(model, network)
    return network


def output_head(model: Any, linear: type[Linear]) -> Head:
    """Its scale and cap are read from what the model makes of a tiny product and a huge one."""
    module, tiny, huge = model.get_output_embeddings(), 2.0**-10, 2.0**30
    if type(module) is not nn.Linear:
        raise Unfit("its output head is not a plain matrix")
    products = torch.tensor([[[tiny], [huge]]], device=model.device)
    with module.register_forward_hook(lambda *_: products.repeat(1, 1, module.out_features)):
        logits = model(torch.zeros(1, 2, dtype=torch.int64, device=model.device), use_cache=False).logits
    low, high = logits[0, :, 0].tolist()
    scale = 1 if isclose(low, tiny, rel_tol=1e-6) else low / tiny
    return Head(module.weight, module.bias, scale, high if high < scale * huge / 2 else None, linear)


def _watch(layers: Layers, embedding: Tensor, furthest: int) -> list[Call]:
    """Pass one token in several places, with no attention at all, and note what each layer asks for."""
    calls: list[Call] = []

    def note(call: Call) -> Tensor:
        calls.append(call)
        if (
            not call.keys.shape == call.values.shape == calls[0].keys.shape
            or call.queries.shape != calls[0].queries.shape
        ):
            raise Unfit("its heads differ in size or number")
        return call.queries.new_zeros(call.queries.shape)

    positions = torch.tensor([0, 1, 0, _DISTANCE, furthest], device=embedding.device)
    embeddings = embedding.repeat(len(positions), 1)
    # However weak a recurrence or a convolution is, it carries this to the neighbours.
    embeddings[_POISONED] = torch.nan
    states = _finish(layers.run(embeddings, positions, note))
    if states[[_FIRST, _TWIN, _MOVED]].isnan().any():
        raise Unfit("its tokens affect each other outside attention")
    if calls and _differ(calls[0].keys[_TWIN].ravel(), calls[0].keys[_FIRST].ravel(), states.dtype):
        raise Unfit("it does not take the positions that it is given")
    return calls


def _check_mask(mask: Any, longest: int, device: torch.device) -> None:
    if isinstance(mask, Mask):
        keys = torch.arange(longest, device=device)
        queries, zero = keys[[0, longest // 2, -2, -1], None], keys[0]
        expected = (keys <= queries) & (keys > queries - (mask.window or longest))
        if torch.equal(mask.sees(zero, zero, queries, keys), expected):
            return
    raise Unfit("its mask is neither causal nor a sliding window")


def _style(call: Call) -> Style:
    given: dict[str, Any] = {
        name: value for name, value in call.arguments.items() if isinstance(value, Tensor) or value
    }
    if unknown := given.keys() - _APPLIED - _IGNORED:
        raise Unfit(f"its attention takes {', '.join(sorted(unknown))}")
    scale = given.get("scaling", call.queries.shape[-1] ** -0.5)
    return Style(scale, call.mask.window, given.get("softcap"), given.get("s_aux"))


def _compare(model: Any, network: Network) -> None:
    """A forked sequence on the tree, against the model's own forward pass."""
    tokens = np.random.default_rng(0).integers(len(network.head.weight), size=(2, _LENGTH))
    tokens[1, :_FORK] = tokens[0, :_FORK]
    wanted, slots = _LENGTH - _FORK, np.arange(2 * _LENGTH)
    branches = [
        Branch(slots[:_LENGTH], tokens[0].tolist(), wanted),
        Branch(np.append(slots[:_FORK], slots[-wanted:]), tokens[1, _FORK:].tolist(), wanted),
    ]
    attention = TreeAttention(branches, network.new_pool(len(slots)), network, len(slots))
    ours = network.head(_finish(network.forward(attention)))
    ids = torch.tensor(np.pad(tokens, ((0, 0), (0, 1))), device=model.device)
    positions = ids.new_tensor([[*range(_LENGTH), network.anchor or _LENGTH]] * 2)
    output = model(ids, attention_mask=torch.ones_like(ids), position_ids=positions, use_cache=False)
    if _differ(ours, output.logits[:, _FORK:_LENGTH].flatten(0, 1), model.dtype):
        raise Unfit("its own forward pass gives other logits")


def _differ(ours: Tensor, theirs: Tensor, dtype: torch.dtype) -> bool:
    errors = (ours.float() - theirs).std(dim=-1) / theirs.float().std(dim=-1)
    return not errors.mean() <= _TOLERANCES[dtype]


def _finish(work: Working[T]) -> T:
    while True:
        try:
            next(work)
        except StopIteration as end:
            result: T = end.value
            return result
