"""Settings that change the prefix tree's speed and memory, and its results only by rounding."""

from typing import NamedTuple

import torch


class Tuning(NamedTuple):
    pass_tokens: int
    """New tokens in one forward pass."""
    trunk_step: int
    """The prefix that a whole call shares is computed, and kept for the next, in pieces this long."""
    pool_bytes: int
    """For keys and values. It is exceeded only to hold the longest sequence twice, and one pass."""
    rows: int
    """Answers decoded together."""
    idle_tokens: int
    """A pass with fewer tokens than this is hardly quicker, so a draft can fill it for nothing."""
    tile_logits: int
    """Logits computed at once. Few enough stay in the processor's cache."""
    onednn: bool = False
    """Multiply with oneDNN instead of PyTorch's default library."""


def tuning_for(device: torch.device, dtype: torch.dtype) -> Tuning:
    if device.type != "cpu":
        return Tuning(
            8192, trunk_step=1024, pool_bytes=4 << 30, rows=1024, idle_tokens=512, tile_logits=1 << 26
        )
    # The default, MKL, is the quicker with AVX2, but leaves half of an AMD processor's AVX-512 unused.
    onednn = dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return Tuning(
        1024,
        trunk_step=128,
        pool_bytes=600 << 20,
        rows=256,
        idle_tokens=8,
        tile_logits=1 << 20,
        onednn=onednn,
    )
