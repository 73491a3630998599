"""Score the chat workload with random weights of each family's real width, beside one pass a coalition.

OMP_NUM_THREADS=1 python -m bench.families [NAME ...]

A model has one or two of its layers, and its vocabulary is cut in proportion, so that the output head
keeps its share of the work. Times are the processor's. Mixtral's one layer takes 6 GB.
"""

import argparse
import time
from itertools import chain

import numpy as np
import torch
import transformers
from transformers.initialization import no_init_weights

from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import DEFAULT_MODEL_ID
from apportion.backends.local import scoring
from apportion.backends.local.fast import fast_runner
from apportion.backends.local.tuning import tuning_for
from bench.workloads import CHAT, paired_coalitions

# The layers to keep, and where the published model differs from transformers' default config.
FAMILIES = {
    "gemma2": (2, {}),
    "gemma3_text": (2, {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}),
    "phi": (2, {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 32}),
    "phi3": (2, {}),
    "mixtral": (1, {}),
    "qwen2_moe": (1, {}),
    "qwen3_moe": (1, {"num_hidden_layers": 48, "head_dim": 128}),
    "gpt_oss": (1, {"num_hidden_layers": 24, "num_local_experts": 32}),
}


def build(name):
    layers, options = FAMILIES[name]
    whole = transformers.AutoConfig.for_model(name, **options)
    cut = {"num_hidden_layers": layers, "vocab_size": whole.vocab_size * layers // whole.num_hidden_layers}
    config = transformers.AutoConfig.for_model(name, **options | cut, pad_token_id=None)
    with no_init_weights():
        model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    torch.manual_seed(0)
    for key, parameter in model.named_parameters():
        parameter.fill_(1) if key.endswith("norm.weight") else parameter.uniform_(-0.03, 0.03)
    return model


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def race(name, prompts, answer, sample):
    model = build(name)
    runner = fast_runner(model, tuning_for(model.device, model.dtype, model.config.hidden_size))
    *prompts, answer = ([token % model.config.vocab_size for token in one] for one in (*prompts, answer))

    def theirs(prompt):
        logits = model(torch.tensor([prompt + answer[:-1]]), use_cache=False).logits[0, -len(answer) :]
        return logits.log_softmax(-1)[range(len(answer)), answer].mean().item()

    def ours():
        scores = dict(chain.from_iterable(scoring.score(runner, prompts, [answer], None, [0] * len(prompts))))
        return [np.mean(scores[number].logprobs) for number in range(sample)]

    with torch.inference_mode():
        expected, times = zip(*(timed(theirs, prompt) for prompt in prompts[:sample]), strict=True)
        payoffs, seconds = timed(ours)
    ratio, error = np.mean(times) * len(prompts) / seconds, np.abs(np.subtract(payoffs, expected)).max()
    print(
        f"{name}: width {model.config.hidden_size}, {ratio:.1f}x, payoffs within {error:.1e}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--coalitions", type=int, default=64)
    parser.add_argument("--sample", type=int, default=6, help="coalitions that the baseline evaluates")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    tokenizer = ChatTokenizer(DEFAULT_MODEL_ID)
    ids = tokenizer.prompt_ids(CHAT.prompts(paired_coalitions(len(CHAT.players), options.coalitions)))
    for name in options.names or FAMILIES:
        race(name, ids, tokenizer.answer_ids(CHAT.answer), options.sample)
