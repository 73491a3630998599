"""The plain path: transformers' own forward pass and `generate`, right for any causal model."""

from collections.abc import Iterator, Sequence
from functools import partial
from threading import Event
from typing import Any

import torch
from torch import Tensor

from apportion.backends.base import Stream
from apportion.backends.local.batches import by_length
from apportion.backends.local.pacing import Background
from apportion.backends.local.runner import Completion, Decoding, Query


def tiles(states: Tensor) -> Iterator[Tensor]:
    return (tile.to(torch.float32, copy=True) for tile in torch.split(states, 4096, dim=1))


def until_stopped(tokens: Tensor, logprobs: Tensor, decoding: Decoding) -> list[Completion]:
    """Each row of a batch, which goes on until its last answer ends."""
    completions = []
    for row, own in zip(tokens.tolist(), logprobs.tolist(), strict=True):
        length = next((place + 1 for place, token in enumerate(row) if token in decoding.stops), len(row))
        completions.append(Completion(row[:length], own[:length] if decoding.logprobs else []))
    return completions


class PlainRunner:
    """Batches hold sequences of one length only, because padding is not neutral in every model."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._await = Background()

    logits = staticmethod(tiles)

    def states(self, queries: Sequence[Query]) -> Stream[Tensor]:
        for batch in by_length([len(query.tokens) for query in queries]):
            wanted = max(queries[number].wanted for number in batch)
            tokens = torch.tensor([queries[number].tokens for number in batch], device=self._model.device)
            output = yield from self._await(
                partial(self._model, tokens, logits_to_keep=wanted, use_cache=False)
            )
            yield [(n, rows[-queries[n].wanted :]) for n, rows in zip(batch, output.logits, strict=True)]

    def complete(self, prompts: Sequence[list[int]], decoding: Decoding) -> Stream[Completion]:
        abandoned = Event()
        try:
            for batch in by_length([len(prompt) + decoding.max_new_tokens for prompt in prompts]):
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
        return until_stopped(written[:, tokens.shape[1] :], torch.stack(steps).T, decoding)
