"""Batches of sequences of nearly one length."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

BATCH_TOKENS = 1024
LITTLE_PADDING = 32
"""Tokens that cost about what one more batch does, since each reads all of the weights."""


def by_length(lengths: Sequence[int], padding: int = 0, tokens: int = BATCH_TOKENS) -> Iterator[list[int]]:
    """Indices, shortest first. A batch has at most `padding` tokens of padding."""
    batch: list[int] = []
    filled = 0
    for number in sorted(range(len(lengths)), key=lengths.__getitem__):
        size = (len(batch) + 1) * lengths[number]
        if batch and (size > tokens or size - filled - lengths[number] > padding):
            yield batch
            batch, filled = [], 0
        batch.append(number)
        filled += lengths[number]
    if batch:
        yield batch


def padded(rows: Sequence[Sequence[int]], filler: int, device: torch.device) -> Tensor:
    longest = max(map(len, rows))
    return torch.tensor([[*row, *[filler] * (longest - len(row))] for row in rows], device=device)


def token_inputs(rows: Sequence[Sequence[int]], pad_id: int, device: torch.device) -> dict[str, Tensor]:
    """As transformers' models take them."""
    mask = padded([[1] * len(row) for row in rows], 0, device)
    return {"input_ids": padded(rows, pad_id, device), "attention_mask": mask}
