"""Models that a prefix tree would give wrong numbers are found out at load, whatever their name."""

import logging

import pytest
import torch

from apportion.backends.architectures import architecture_of
from apportion.backends.local.fast import fast_runner
from apportion.backends.local.tuning import tuning_for
from tests.backends.tiny_models import CONTEXT, EXPERTS, LLAMA, PLAIN, SHAPE, TREE, new_model

MAMBA = {"mamba_d_ssm": 16, "mamba_n_heads": 2, "mamba_d_state": 4, "mamba_chunk_size": 4}
LATENT = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 8,
    "q_lora_rank": 8,
    "qk_rope_head_dim": 4,
    "v_head_dim": 4,
}


@pytest.fixture
def refusal(caplog):
    def why(model):
        with caplog.at_level(logging.INFO, "apportion"):
            runner = fast_runner(model, tuning_for(model.device, model.dtype, 32))
        return None if runner else caplog.records[-1].reason

    return why


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (*PLAIN["hybrid"], "outside attention"),
        # Each layer attends, and has a recurrence beside that.
        ("falcon_h1", LLAMA | MAMBA, "outside attention"),
        ("deepseek_v3", LLAMA | LATENT, "its heads differ"),
    ],
)
def test_weak_weights_and_half_precision_hide_nothing(refusal, kind, options, cause, dtype):
    model = new_model(kind, options).to(dtype)
    assert cause in refusal(model)
    assert not architecture_of(model.config.to_dict()).guides


def test_attention_in_chunks_is_not_taken_for_a_window(refusal):
    model = new_model(
        "llama4_text", LLAMA | EXPERTS | {"attention_chunk_size": 64, "intermediate_size_mlp": 16}
    )
    model.get_decoder = lambda: model.model
    assert "its mask" in refusal(model)
    assert not architecture_of(model.config.to_dict()).guides


def test_a_family_that_nobody_listed_is_served(refusal):
    assert refusal(new_model("gpt_neox", SHAPE | {"intermediate_size": 48})) is None


def test_a_step_after_the_head_that_is_no_scale_or_cap_is_noticed(refusal):
    model = new_model(*TREE["llama"])
    model.register_forward_hook(lambda _, args, output: type(output)(logits=output.logits.roll(1, dims=2)))
    assert "other logits" in refusal(model)


def test_an_unknown_argument_of_attention_is_not_ignored(refusal):
    model = new_model(*TREE["llama"])
    model.model.layers[1].self_attn.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"slopes": torch.ones(4)}), with_kwargs=True
    )
    assert "takes slopes" in refusal(model)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda positions: torch.arange(positions.shape[1])[None], "positions that it is given"),
        (lambda positions: positions / (1 + (positions.max() > CONTEXT // 2)), "length of the sequence"),
    ],
)
def test_positions_that_depend_on_the_rest_of_a_pass_are_noticed(refusal, change, cause):
    model = new_model(*TREE["llama"])
    model.model.rotary_emb.register_forward_pre_hook(
        lambda _, args, kwargs: (args, {"position_ids": change(kwargs["position_ids"])}), with_kwargs=True
    )
    assert cause in refusal(model)
