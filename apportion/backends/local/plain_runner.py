"""The plain path: transformers' own forward pass and `generate`, right for any causal model."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import groupby
from threading import Event
from typing import Any, TypeVar

import torch
from torch import Tensor

from apportion.backends.base import Stream
from apportion.backends.local.runner import Completion, Decoding, Query, Working

T = TypeVar("T")

BATCH_TOKENS = 1024


class PlainRunner:
    """Batches hold sequences of one length only, because padding is not neutral in every model."""

    def __init__(self, model: Any) -> None:
        self._model = model
        # A forward pass cannot yield, so it runs in a thread while the caller is kept informed.
        self._thread = ThreadPoolExecutor(1)

    def logits(self, states: Tensor) -> Iterator[Tensor]:
        return (tile.to(torch.float32, copy=True) for tile in torch.split(states, 4096, dim=1))

    def states(self, queries: Sequence[Query]) -> Stream[Tensor]:
        for batch in _batches([query.tokens for query in queries], 0):
            wanted = max(queries[number].wanted for number in batch)
            tokens = torch.tensor([queries[number].tokens for number in batch], device=self._model.device)
            output = yield from self._await(
                partial(self._model, tokens, logits_to_keep=wanted, use_cache=False)
            )
            yield [(n, rows[-queries[n].wanted :]) for n, rows in zip(batch, output.logits, strict=True)]

    def complete(self, prompts: Sequence[list[int]], decoding: Decoding) -> Stream[Completion]:
        abandoned = Event()
        try:
            for batch in _batches(prompts, decoding.max_new_tokens):
                work = partial(self._generate, [prompts[number] for number in batch], decoding, abandoned)
                yield list(zip(batch, (yield from self._await(work)), strict=True))
        finally:
            abandoned.set()

    def _generate(self, prompts: list[list[int]], decoding: Decoding, abandoned: Event) -> list[Completion]:
        steps: list[Tensor] = []

        def record(_: Tensor, logits: Tensor) -> Tensor:
            steps.append(logits.log_softmax(dim=1).amax(dim=1))
            return logits

        tokens = torch.tensor(prompts, device=self._model.device)
        written = self._model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=decoding.max_new_tokens,
            eos_token_id=sorted(decoding.stops) or None,
            pad_token_id=min(decoding.stops, default=0),
            logits_processor=[record],
            stopping_criteria=[lambda *_, **__: abandoned.is_set()],
        )
        completions = []
        for row, logprobs in zip(
            written[:, tokens.shape[1] :].tolist(), torch.stack(steps).T.tolist(), strict=True
        ):
            length = next((place + 1 for place, token in enumerate(row) if token in decoding.stops), len(row))
            completions.append(Completion(row[:length], logprobs[:length] if decoding.logprobs else []))
        return completions

    def _await(self, work: Callable[[], T]) -> Working[T]:
        future = self._thread.submit(torch.inference_mode()(work))
        while not wait([future], timeout=0.25).done:
            yield []
        return future.result()


def _batches(sequences: Sequence[list[int]], growth: int) -> Iterator[list[int]]:
    by_length = sorted(range(len(sequences)), key=lambda number: len(sequences[number]))
    for length, group in groupby(by_length, lambda number: len(sequences[number])):
        numbers, size = list(group), max(1, BATCH_TOKENS // (length + growth))
        yield from (numbers[start : start + size] for start in range(0, len(numbers), size))
