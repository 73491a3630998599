"""Settings that change the prefix tree's speed and memory, and its results only by rounding."""

from pathlib import Path
from typing import NamedTuple

import torch

_MASKED_KEYS = 3072


class Tuning(NamedTuple):
    pass_tokens: int
    """New tokens in one forward pass."""
    group_tokens: int
    """Tokens whose attention is computed at once."""
    trunk_step: int
    """The prefix that a whole call shares is computed, and kept for the next, in pieces this long."""
    pool_bytes: int
    """For keys and values. It is exceeded only to hold the longest sequence and a pass or two."""
    rows: int
    """Answers decoded together."""
    idle_tokens: int
    """A pass with fewer tokens than this is hardly quicker, so a draft can fill it for nothing."""
    tile_logits: int
    """Logits computed at once. Few enough stay in the processor's cache."""
    guide_keys: int = 5000
    """The guide attends for coalitions side by side while they have this many keys at most."""
    opening_bytes: int = 600 << 20
    """For the keys of openings that are kept for later jobs."""
    onednn: bool = False
    """Multiply with oneDNN instead of PyTorch's default library."""

    def pass_tokens_after(self, keys: int) -> int:
        """Fewer where each token sees many keys, because a pass holds all of its masks at once."""
        return max(min(self.pass_tokens, self.pass_tokens * _MASKED_KEYS // keys), self.pass_tokens // 8)


def tuning_for(device: torch.device, dtype: torch.dtype, hidden_size: int) -> Tuning:
    if device.type == "cuda":
        pool_bytes = torch.cuda.get_device_properties(device).total_memory // 16
        return Tuning(
            pass_tokens=8192,
            group_tokens=8192,
            trunk_step=1024,
            pool_bytes=pool_bytes,
            rows=1024,
            idle_tokens=512,
            tile_logits=1 << 26,
            guide_keys=1 << 17,
            opening_bytes=pool_bytes,
        )
    return Tuning(
        # A job can stop only between layers, and a wide layer is slow.
        pass_tokens=2048 if hidden_size <= 1024 else 512,
        group_tokens=512,
        trunk_step=128,
        pool_bytes=600 << 20,
        rows=256,
        idle_tokens=8,
        tile_logits=1 << 20,
        onednn=device.type == "cpu" and dtype == torch.float32 and _amd_with_avx512(),
    )


def _amd_with_avx512() -> bool:
    """PyTorch's default, MKL, is the quicker elsewhere, but does not use an AMD processor's AVX-512."""
    processor = Path("/proc/cpuinfo")
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and processor.exists() and "AuthenticAMD" in processor.read_text()
