"""The arithmetic of attention, with the variations that model families bring."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# While the scores fit in the processor's cache, two plain products beat PyTorch's fused attention.
CACHED_SCORES = 4_000_000


class Style(NamedTuple):
    """How one layer attends."""

    scale: float
    window: int | None
    """A token sees this many positions, its own included."""
    cap: float | None
    sinks: Tensor | None
    """For each head, the score of a further key whose value is zero."""

    def window_within(self, length: int) -> int | None:
        """None if it hides nothing in sequences of this length."""
        return self.window if self.window and self.window < length else None

    def mix(self, rows: Tensor, keys: Tensor, values: Tensor, mask: Tensor, fused: bool) -> Tensor:
        """Each is (key heads, blocks, rows or keys, head size), and `mask` is (1, blocks, rows, keys).

        Heads that share their keys are consecutive rows of one head, so that no key is copied for them.
        """
        if fused and not self.cap and self.sinks is None:
            return functional.scaled_dot_product_attention(rows, keys, values, mask, scale=self.scale)
        mixed, step = rows.new_empty(rows.shape), max(1, CACHED_SCORES // mask.numel())
        for heads in (slice(start, start + step) for start in range(0, len(rows), step)):
            scores = rows[heads] @ keys[heads].mT
            if self.cap:
                scores.mul_(self.scale / self.cap).tanh_()
            torch.add(mask, scores, alpha=self.cap or self.scale, out=scores)
            share = None if self.sinks is None else _share(scores, self.sinks.view(len(rows), -1)[heads])
            torch.matmul(torch.softmax(scores, dim=-1, out=scores), values[heads], out=mixed[heads])
            if share is not None:
                mixed[heads] *= share
        return mixed


def _share(scores: Tensor, sinks: Tensor) -> Tensor:
    """What a sink leaves to a row's real keys: Z / (Z + exp(sink)), where Z = sum(exp(scores))."""
    totals = scores.float().logsumexp(dim=-1)
    lead = totals.view(len(sinks), -1, sinks.shape[1]) - sinks[:, None]
    return lead.sigmoid().view(*totals.shape, 1)
