"""From final states to log-probabilities, a few rows at a time: a row of logits is as long as the vocabulary."""

from collections.abc import Iterator
from math import log

import torch
from torch import Tensor

from apportion.backends.local.runner import Runner


def likeliest(runner: Runner, states: Tensor, with_logprobs: bool) -> tuple[list[int], list[float]]:
    """Each row's greedy token and, if asked for, its log-probability."""
    tokens: list[int] = []
    logprobs: list[float] = []
    for rows in _slices(states):
        logits = runner.logits(states[rows])
        tokens += logits.argmax(dim=1).tolist()
        if with_logprobs:
            logprobs += logits.log_softmax(dim=1).amax(dim=1).tolist()
    return tokens, logprobs


def forced_logprobs(runner: Runner, states: Tensor, targets: Tensor) -> Tensor:
    """The log-probabilities of `targets`, which holds some tokens for each row."""
    parts = [
        runner.logits(states[rows]).log_softmax(dim=1).gather(1, targets[rows]) for rows in _slices(states)
    ]
    return torch.cat(parts)


def divergences(runner: Runner, states: Tensor, reference: Tensor) -> Tensor:
    """Jensen-Shannon divergences in nats between rows of `states` and the same rows of `reference`."""
    parts = []
    for rows in _slices(states):
        p, q = (runner.logits(side[rows]).log_softmax(dim=1) for side in (states, reference))
        mixture = torch.logaddexp(p, q) - log(2)
        parts.append((p.exp() * (p - mixture) + q.exp() * (q - mixture)).nansum(dim=1) / 2)
    return torch.cat(parts).clamp(min=0)


def _slices(states: Tensor) -> Iterator[slice]:
    size = 128 if states.is_cpu else 1024
    return (slice(start, start + size) for start in range(0, len(states), size))
