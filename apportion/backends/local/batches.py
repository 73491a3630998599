"""Batches of sequences of nearly one length."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

BATCH_TOKENS = 1024
LITTLE_PADDING = 0.04


def by_length(
    lengths: Sequence[int], padding: float = 0.0, tokens: int = BATCH_TOKENS
) -> Iterator[list[int]]:
    """Indices, shortest first. At most the share `padding` of a batch is padding."""
    batch: list[int] = []
    filled = 0
    for number in sorted(range(len(lengths)), key=lengths.__getitem__):
        size = (len(batch) + 1) * lengths[number]
        if batch and (size > tokens or filled + lengths[number] < (1 - padding) * size):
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
