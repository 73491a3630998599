"""From final states to log-probabilities, a tile of the vocabulary at a time to keep memory small."""

from itertools import product

import torch
from torch import Tensor

from apportion.backends.local.runner import Runner, Working

WHOLE_ROWS = 128


def likeliest(runner: Runner, states: Tensor, with_logprobs: bool) -> tuple[list[int], list[float]]:
    """Each row's greedy token and, if asked for, its log-probability."""
    peaks, tokens, totals, start = [], [], [], 0
    for tile in runner.logits(states):
        peak, place = tile.max(dim=1)
        peaks.append(peak)
        tokens.append(place + start)
        start += tile.shape[1]
        if with_logprobs:
            totals.append(_log_total(tile))
    peak, best_tile = torch.stack(peaks).max(dim=0, keepdim=True)
    logprobs = (peak[0] - torch.stack(totals).logsumexp(dim=0)).tolist() if with_logprobs else []
    return torch.stack(tokens).gather(0, best_tile)[0].tolist(), logprobs


def forced_logprobs(runner: Runner, states: Tensor, targets: Tensor) -> Working[Tensor]:
    """The log-probabilities of `targets`, which holds some tokens for each row."""
    rows = torch.arange(len(targets), device=targets.device)[:, None]
    chosen, totals, start = torch.zeros(targets.shape, device=targets.device), [], 0
    for tile in runner.logits(states):
        # A target's own tile is the last one to overwrite it.
        chosen = tile[rows, (targets - start).clamp(0, tile.shape[1] - 1)].where(targets >= start, chosen)
        start += tile.shape[1]
        totals.append(_log_total(tile))
        yield []
    return chosen - torch.stack(totals).logsumexp(dim=0)[:, None]


def divergences(runner: Runner, states: Tensor, reference: Tensor) -> Working[Tensor]:
    """Jensen-Shannon divergences in nats of (prompts, positions, width) from (positions, width)."""
    # Each position is compared whole, so a part holds few enough rows for the entire vocabulary.
    prompts, positions = min(len(states), WHOLE_ROWS), max(1, WHOLE_ROWS // (len(states) + 1))
    result = torch.empty(states.shape[:2], device=states.device)
    for first, position in product(range(0, len(states), prompts), range(0, len(reference), positions)):
        part = slice(first, first + prompts), slice(position, position + positions)
        rows = torch.cat([reference[None, part[1]], states[part]])
        logits = torch.cat([tile.contiguous() for tile in runner.logits(rows.flatten(0, 1))], dim=1)
        probabilities = torch.softmax(logits, dim=1, out=logits).view(*rows.shape[:2], -1)
        own = _entropy(probabilities)
        mixed = _entropy(probabilities[1:].lerp_(probabilities[:1], 0.5))
        result[part] = mixed - (own[1:] + own[:1]) / 2
        yield []
    return result.clamp(min=0)


def _entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities + 1e-30).log_().mul_(probabilities).sum(dim=-1)


def _log_total(tile: Tensor) -> Tensor:
    """`logsumexp` of each row, using the tile itself as scratch space."""
    peak = tile.amax(dim=1, keepdim=True).nan_to_num_()
    return tile.sub_(peak).exp_().sum(dim=1).log_() + peak[:, 0]
