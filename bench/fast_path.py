"""Time the transformers backend beside one forward pass, or one `generate`, for each coalition.

python -m bench.fast_path score [chat rag]    also `generate`, `precision`, `memory` and `tables`
"""

import argparse
import json
import resource
import time
from itertools import chain, groupby, pairwise

import numpy as np
import torch
import transformers

import apportion
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import TransformersModel
from apportion.backends.local.model import LocalModel
from apportion.backends.local.tree import shared_length
from bench.estimators_games import GAMES
from bench.workloads import CHAT, LONG, WORKLOADS, Workload, paired_coalitions


class Baseline:
    """transformers as a peer would call it, on the same token ids."""

    def __init__(self, model_id, device):
        self.tokenizer = ChatTokenizer(model_id)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(model_id, dtype=torch.float32).to(
            device
        )

    @torch.inference_mode()
    def payoffs(self, ids, answer, logits_to_keep=0):
        """For prompts of one length."""
        tokens = torch.tensor([prompt + answer for prompt in ids], device=self.model.device)
        logits = self.model(tokens, logits_to_keep=logits_to_keep, use_cache=False).logits
        logprobs = logits[:, -len(answer) - 1 : -1].log_softmax(-1)
        return logprobs.gather(2, tokens[:, -len(answer) :, None]).mean((1, 2)).tolist()

    def score(self, prompt, answer):
        return self.payoffs(self.tokenizer.prompt_ids([prompt]), self.tokenizer.answer_ids(answer))[0]

    def score_in_batches(self, prompts, answer):
        """No padding, and logits only at the answer."""
        answer = self.tokenizer.answer_ids(answer)
        for _, group in groupby(sorted(self.tokenizer.prompt_ids(prompts), key=len), len):
            ids = list(group)
            for start in range(0, len(ids), 256):
                self.payoffs(ids[start : start + 256], answer, len(answer) + 1)

    def generate(self, prompt, length):
        ids = torch.tensor(self.tokenizer.prompt_ids([prompt]), device=self.model.device)
        written = self.model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=length)
        return self.tokenizer.decode(written[0, ids.shape[1] :].tolist())

    def least_operations(self, prompts, answer):
        """The products with weights that scoring needs when every shared token is computed once."""
        answer = self.tokenizer.answer_ids(answer)
        ids = sorted(prompt + answer[:-1] for prompt in self.tokenizer.prompt_ids(prompts))
        tokens = sum(map(len, ids)) - sum(shared_length(*pair) for pair in pairwise(ids))
        head = self.model.get_output_embeddings().weight.numel()
        return 2 * (
            tokens * self.model.num_parameters(exclude_embeddings=True) + len(ids) * len(answer) * head
        )

    def product_rate(self):
        """Operations a second of a large float32 product, in the quicker library."""
        x, weight = (torch.randn(shape, device=self.model.device) for shape in [(4096, 1536), (1536, 1536)])
        products = [lambda: x @ weight.T]
        if x.is_cpu and torch.backends.mkldnn.is_available():
            products.append(lambda: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], ""))
        return 2 * len(x) * weight.numel() / min(timed(product)[1] for product in products * 4)


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def in_order(stream):
    return [result for _, result in sorted(chain.from_iterable(stream), key=lambda item: item[0])]


def payoffs(model, prompts, answer):
    return np.array([np.mean(scores.logprobs[0]) for scores in in_order(model.score(prompts, [answer]))])


def load(options, **changes):
    return LocalModel(TransformersModel(**{"model_id": options.model, "device": options.device} | changes))


def race(options, workload, ours, theirs):
    """The baseline runs half of its sample before us and half after, so that both meet the same machine."""
    prompts = workload.prompts(paired_coalitions(len(workload.players), options.coalitions, options.seed))
    # Whole pairs, so that the sample's mean length is that of all prompts.
    sample = prompts[: options.sample]
    ours(prompts[:2]), theirs(prompts[0])
    before = [timed(theirs, prompt) for prompt in sample[: len(sample) // 2]]
    results, seconds = timed(ours, prompts)
    expected, times = zip(*before, *(timed(theirs, prompt) for prompt in sample[len(before) :]), strict=True)
    rate, baseline_rate = len(prompts) / seconds, 1 / np.mean(times)
    print(f"  {rate:.1f} coalitions a second against {baseline_rate:.2f}: {rate / baseline_rate:.2f}x")
    return prompts, seconds, results[: len(sample)], expected


def score(options):
    model, baseline = load(options), Baseline(options.model, options.device)
    for name in options.names or WORKLOADS:
        print(name)
        answer = WORKLOADS[name].answer
        prompts, seconds, results, expected = race(
            options,
            WORKLOADS[name],
            lambda prompts, answer=answer: payoffs(model, prompts, answer),
            lambda prompt, answer=answer: baseline.score(prompt, answer),
        )
        print(f"  largest payoff error {np.abs(results - expected).max():.1e}")
        peak = baseline.product_rate()
        share = baseline.least_operations(prompts, answer) / peak / seconds
        print(f"  {share:.0%} of the matrix-product rate, {peak / 1e9:.0f} GFLOP/s")
        if options.device != "cpu":
            batches = min(timed(baseline.score_in_batches, prompts, answer)[1] for _ in range(2))
            print(f"  {batches / seconds:.2f}x plain batches")
            on_cpu = payoffs(load(options, device="cpu"), prompts[: len(results)], answer)
            print(f"  largest difference from the CPU {np.abs(results - on_cpu).max():.1e}")


def generate(options):
    model, baseline = load(options), Baseline(options.model, options.device)
    length = len(baseline.tokenizer.answer_ids(CHAT.answer))
    *_, results, expected = race(
        options,
        CHAT,
        lambda prompts: [generation.text for generation in in_order(model.generate(prompts, length))],
        lambda prompt: baseline.generate(prompt, length),
    )
    print(f"  {sum(map(str.__eq__, results, expected))} of {len(expected)} answers are the same")


def precision(options):
    """Exact Shapley values of a small game, in both precisions."""
    words = np.array_split(CHAT.players, 5)
    workload = CHAT._replace(players=[" ".join(phrase) for phrase in words])
    results = []
    for dtype in ("float32", "bfloat16"):
        model, table = load(options, dtype=dtype), []

        def game(coalitions, model=model, table=table):
            table.append(payoffs(model, workload.prompts(coalitions), workload.answer))
            return table[-1]

        estimate, seconds = timed(apportion.estimate, game, len(words), 2 ** len(words), "exact")
        print(f"{dtype}: {seconds:.1f} s, values {estimate.values.round(4)}")
        results.append((np.concatenate(table), estimate.values))
    for name, exact, rough in zip(("payoffs", "values"), *results, strict=True):
        print(f"{name} move by up to {np.abs(exact - rough).max():.1e}; their range is {np.ptp(exact):.2f}")


def memory(options):
    """The whole process at its peak, libraries and loading included. For Linux, which counts in KiB."""
    model = load(options)
    late = np.ones((4, len(LONG.players)), bool)
    late[[1, 2, 3], [-1, -2, 0]] = False
    short = CHAT.prompts(paired_coalitions(len(CHAT.players), options.coalitions))
    for name, stream in {
        "scoring 4,000-token prompts": model.score(LONG.prompts(late), [LONG.answer], LONG.prompts(late)[0]),
        "generating from them": model.generate(LONG.prompts(late[:3]), 16),
        "generating on chat": model.generate(short, 24),
    }.items():
        times = [time.perf_counter(), *(time.perf_counter() for _ in stream)]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(
            f"{name}: {np.ptp(times):.0f} s, longest silence {np.diff(times).max():.1f} s, peak {peak:.2f} GB"
        )


def tables(options):
    """Compare with the stored games."""
    model = load(options)
    for name, game in json.loads((GAMES / "conversations.json").read_text()).items():
        if name.startswith("words-"):
            workload = Workload(game["system"], game["players"], game["tail"], game["answer"])
            count = len(workload.players)
            coalitions = np.vstack(
                [paired_coalitions(count, options.sample), [False] * count, [True] * count]
            )
            expected = np.load(GAMES / "tables" / f"{name}.npy")[coalitions @ (1 << np.arange(count))]
            error = np.abs(payoffs(model, workload.prompts(coalitions), workload.answer) - expected).max()
            print(f"{name}: largest difference {error:.1e} on {len(coalitions)} coalitions")


if __name__ == "__main__":
    commands = {command.__name__: command for command in (score, generate, precision, memory, tables)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("names", nargs="*", help="workloads")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--coalitions", type=int, default=256)
    parser.add_argument("--sample", type=int, default=32, help="coalitions that the baseline evaluates")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    commands[arguments.command](arguments)
