"""Tiny models with random weights, and transformers' own answers to check ours against."""

from copy import deepcopy

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
END = 257
CONTEXT = 512

SHAPE = {"vocab_size": 258, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA = SHAPE | {"intermediate_size": 48, "num_key_value_heads": 2, "max_position_embeddings": CONTEXT}
SCALED = {"factor": 4.0, "original_max_position_embeddings": CONTEXT // 4, "rope_theta": 100.0}
LLAMA3 = SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# Some of the tests' prompts are shorter than this, some longer, and some pass it with their answer.
SWITCH = 102
LONGROPE = {"rope_type": "longrope", "rope_theta": 100.0, "short_factor": [1.5] * 3, "long_factor": [4.0] * 3}
PHI4 = LLAMA | {"original_max_position_embeddings": SWITCH, "partial_rotary_factor": 0.75, "pad_token_id": 0}
WINDOWED = LLAMA | {
    "sliding_window": 12,
    "head_dim": 8,
    "layer_types": ["sliding_attention", "full_attention"],
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "use_sliding_window": True,
}
GEMMA3 = WINDOWED | {"query_pre_attn_scalar": 5}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}

TREE = {
    "llama": ("llama", LLAMA),
    "llama-biased": ("llama", LLAMA | {"attention_bias": True, "mlp_bias": True, "head_dim": 16}),
    "llama3": ("llama", LLAMA | {"rope_parameters": LLAMA3}),
    "yarn": ("qwen2", LLAMA | {"rope_parameters": SCALED | {"rope_type": "yarn"}}),
    "qwen3": ("qwen3", LLAMA | {"head_dim": 8}),
    "dynamic": ("llama", LLAMA | {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}),
    "sliding-window": ("mistral", LLAMA | {"sliding_window": 33}),
    "gemma2": ("gemma2", GEMMA3 | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0}),
    "gemma3": ("gemma3_text", GEMMA3),
    "gemma3-with-images": ("gemma3", {"text_config": GEMMA3, "vision_config": VISION}),
    "phi2": ("phi", LLAMA),
    "phi3": ("phi3", LLAMA | {"sliding_window": 40, "pad_token_id": 0}),
    "longrope": ("phi3", PHI4 | {"rope_parameters": LONGROPE}),
    "mixtral": ("mixtral", LLAMA | EXPERTS),
    "qwen2-moe": ("qwen2_moe", WINDOWED | QWEN_EXPERTS | {"shared_expert_intermediate_size": 16}),
    "qwen3-moe": ("qwen3_moe", LLAMA | QWEN_EXPERTS | {"sliding_window": 36}),
    "gpt-oss": ("gpt_oss", WINDOWED | EXPERTS | {"rope_parameters": SCALED | {"rope_type": "yarn"}}),
    # Scaled logits, neighbouring dimensions as rotary pairs, and a layer with no positions.
    "cohere2": ("cohere2", WINDOWED | {"logit_scale": 0.7}),
    "gpt2": ("gpt2", SHAPE | {"n_positions": CONTEXT, "tie_word_embeddings": False}),
}
PLAIN = {
    "alibi": ("bloom", SHAPE),
    "recurrent": ("mamba", {"vocab_size": 258, "hidden_size": 16, "num_hidden_layers": 1}),
    "hybrid": ("lfm2", LLAMA | {"layer_types": ["conv", "full_attention"]}),
}


def byte_tokenizer(template=CHATML):
    """One token for each byte, and ChatML's two control tokens."""
    vocabulary = {byte: number for number, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", chat_template=template
    )


def new_model(kind, options):
    config = transformers.AutoConfig.for_model(kind, **deepcopy(options), bos_token_id=256, eos_token_id=END)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def save_model(name, folder):
    model = new_model(*(TREE | PLAIN)[name])
    # Large weights make every token, position, bias and norm matter.
    for parameter in model.parameters():
        parameter += 0.25 * torch.randn_like(parameter)
    # Some answers should end early.
    model.get_output_embeddings().weight[END] *= 2
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return model


def predictions(model, prompt, answer):
    """The log-probabilities of the whole vocabulary at each of the answer's tokens."""
    logits = model(torch.tensor([prompt + answer[:-1]]), use_cache=False).logits
    return logits[0, len(prompt) - 1 :].double().log_softmax(dim=-1)


def greedy(model, prompt, max_new_tokens):
    """The tokens that `generate` writes, and their log-probabilities."""
    tokens = torch.tensor([prompt])
    output = model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=max_new_tokens,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return output.sequences[0, len(prompt) :].tolist(), [
        row.log_softmax(-1).max().item() for row in output.logits
    ]
