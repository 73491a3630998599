"""Tiny models with random weights, and transformers' own answers to check ours against."""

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
LONGROPE = SCALED | {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}

TREE = {
    "llama": ("llama", LLAMA),
    "llama-biased": ("llama", LLAMA | {"attention_bias": True, "mlp_bias": True, "head_dim": 16}),
    "llama3": ("llama", LLAMA | {"rope_parameters": LLAMA3}),
    "yarn": ("qwen2", LLAMA | {"rope_parameters": SCALED | {"rope_type": "yarn"}}),
    "qwen3": ("qwen3", LLAMA | {"head_dim": 8}),
    "mistral": ("mistral", LLAMA | {"sliding_window": None}),
    "gpt2": ("gpt2", SHAPE | {"n_positions": CONTEXT, "tie_word_embeddings": False}),
}
PLAIN = {
    "sliding-window": ("mistral", LLAMA | {"sliding_window": 8}),
    "longrope": ("llama", LLAMA | {"rope_parameters": LONGROPE}),
    "alibi": ("bloom", SHAPE),
    "recurrent": ("mamba", {"vocab_size": 258, "hidden_size": 16, "num_hidden_layers": 1}),
    "unlisted": ("gpt_neox", SHAPE | {"intermediate_size": 48, "max_position_embeddings": CONTEXT}),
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


def save_model(name, folder):
    kind, options = (TREE | PLAIN)[name]
    config = transformers.AutoConfig.for_model(kind, **options, bos_token_id=256, eos_token_id=END)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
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
