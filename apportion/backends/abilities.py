"""What a value function, or a prompt, may need of a model."""

from enum import StrEnum
from typing import NamedTuple

from apportion.media.files import MediaKind


class Ability(StrEnum):
    GENERATE = "generate an answer"
    GENERATE_LOGPROBS = "give the log-probabilities of its own answer"
    SCORE = "score a given answer"
    DIVERGENCE = "give whole next-token distributions"
    CLASSIFY = "classify or rate a text"


class Senses(NamedTuple):
    """What it takes besides text."""

    media: frozenset[MediaKind] = frozenset()
    window_seconds: float | None = None
    """Set if it only transcribes: the longest audio that it hears."""
    least_image_tokens: int = 0
    images_like_text: bool = False
    """An image is a run of embeddings like any other, so the prefix tree and frozen keys hold for it."""


ALL_SENSES = Senses(frozenset({"image", "audio"}))
