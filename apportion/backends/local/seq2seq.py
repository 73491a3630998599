"""Runs any encoder-decoder. Each prompt is encoded once, however many answers follow it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import signature
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from apportion.backends.base import Stream
from apportion.backends.local.batches import LITTLE_PADDING, by_length
from apportion.backends.local.pacing import Background
from apportion.backends.local.plain_runner import tiles, until_stopped
from apportion.backends.local.runner import Completion, Decoding, Query, Working

Tokens = tuple[int, ...]


class Seq2SeqRunner:
    """A prompt is a list of numbers, which `inputs` turns into the encoder's arguments, a batch at a time.

    `length` gives a prompt's positions in the encoder, and `opening` what the decoder reads before its
    answer. Prompts that are short enough to share a batch have openings of one length.
    """

    def __init__(
        self,
        model: Any,
        opening: Callable[[Sequence[int]], Sequence[int]],
        inputs: Callable[[Sequence[Sequence[int]]], Mapping[str, Tensor]],
        length: Callable[[Sequence[int]], int] = len,
    ) -> None:
        self._model, self._opening, self._inputs, self._length = model, opening, inputs, length
        self._await = Background()
        # transformers is renaming it, and a model ignores an argument that it does not know.
        self._cache = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"

    logits = staticmethod(tiles)

    def states(self, queries: Sequence[Query]) -> Stream[Tensor]:
        asked: dict[Tokens, dict[Tokens, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number, (tokens, wanted, *_) in enumerate(queries):
            cut = len(tokens) - wanted + 1
            asked[tuple(tokens[:cut])][tuple(tokens[cut:])].append(number)
        prompts, longest = list(asked), max(query.wanted for query in queries)
        for numbers in by_length([self._length(one) + longest for one in prompts], LITTLE_PADDING):
            batch = [prompts[number] for number in numbers]
            encoded = yield from self._await(partial(self._encode, batch))
            for stem in dict.fromkeys(chain.from_iterable(asked[prompt] for prompt in batch)):
                written = torch.tensor(
                    [[*self._opening(one), *stem] for one in batch], device=self._model.device
                )
                output = yield from self._await(
                    partial(self._model, **encoded, decoder_input_ids=written, use_cache=False)
                )
                yield [
                    (number, rows[-len(stem) - 1 :])
                    for prompt, rows in zip(batch, output.logits, strict=True)
                    for number in asked[prompt][stem]
                ]

    def complete(self, prompts: Sequence[list[int]], decoding: Decoding) -> Stream[Completion]:
        for batch in by_length([self._length(one) for one in prompts], LITTLE_PADDING):
            completions = yield from self._greedy([prompts[number] for number in batch], decoding)
            yield list(zip(batch, completions, strict=True))

    def _greedy(self, prompts: Sequence[Sequence[int]], decoding: Decoding) -> Working[list[Completion]]:
        encoded = yield from self._await(partial(self._encode, prompts))
        device = self._model.device
        latest = torch.tensor([self._opening(one) for one in prompts], device=device)
        stops = torch.tensor(sorted(decoding.stops), device=device)
        tokens, logprobs = latest[:, :0], torch.empty(len(prompts), 0, device=device)
        while tokens.shape[1] < decoding.max_new_tokens and not torch.isin(tokens, stops).any(dim=1).all():
            output = yield from self._await(
                partial(self._model, **encoded, decoder_input_ids=latest, use_cache=True)
            )
            peaks, latest = output.logits[:, -1].float().log_softmax(dim=1).max(dim=1, keepdim=True)
            tokens, logprobs = torch.hstack([tokens, latest]), torch.hstack([logprobs, peaks])
            encoded[self._cache] = output[self._cache]
            yield []
        return until_stopped(tokens, logprobs, decoding)

    def _encode(self, prompts: Sequence[Sequence[int]]) -> dict[str, Any]:
        inputs = self._inputs(prompts)
        states = self._model.get_encoder()(**inputs)
        return {"encoder_outputs": states, "attention_mask": inputs.get("attention_mask")}
