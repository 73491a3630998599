"""Marks that carry each player's place through a chat template, so that tokens can be told apart by owner."""

import re
import secrets
from string import whitespace

import numpy as np
from numpy.typing import NDArray

FIXED = -1
"""The owner of text that is in every prompt."""
LIVE_PROMPT_TOKENS = 64
"""A guide computes afresh at most this many tokens of the fixed text that ends a prompt."""
SEPARATORS = whitespace + ","

_SECRET = f"M{secrets.randbits(96)}"
_MARK = re.compile(rf"{_SECRET}P(\d*)X")


def mark(player: int, text: str) -> str:
    """Marks are letters and digits, which no template or JSON encoder changes."""
    return f"{_SECRET}P{player}X{text}{_SECRET}PX"


def unmark(marked: str) -> tuple[str, NDArray[np.int64]]:
    """The text without its marks, and each character's owner. A separator goes with the next player."""
    parts = _MARK.split(marked)
    texts, owners = parts[::2], [FIXED, *(int(player) if player else FIXED for player in parts[1::2])]
    for between in range(1, len(texts) - 1):
        if owners[between] == FIXED and not texts[between].strip(SEPARATORS):
            owners[between] = owners[between + 1]
    return "".join(texts), np.repeat(owners, [len(text) for text in texts])
