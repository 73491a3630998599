"""The part of an answer that its reader sees."""

import re

from apportion.prompts.segmentation import Offsets, trim

_BLOCK = re.compile(
    r"\s*(?:<(think|thinking|thought|reasoning)>.*?</\1>|\[THINK\].*?\[/THINK\])", re.DOTALL | re.IGNORECASE
)
# Some chat templates open the block themselves, so that the answer only closes it.
_CLOSING = re.compile(r"^</think>\s*$", re.MULTILINE)


def visible(text: str) -> Offsets:
    """Without leading reasoning and outer whitespace. An answer that is only reasoning keeps it."""
    start = 0
    while block := _BLOCK.match(text, start):
        start = block.end()
    if not start and (closing := _CLOSING.search(text)) and "<think>" not in text[: closing.start()]:
        start = closing.end()
    return trim(text, start if text[start:].strip() else 0, len(text))
