"""The part of an answer that its reader sees."""

import re
from typing import cast

from apportion.prompts.conversation import Conversation
from apportion.prompts.segmentation import Offsets, trim

ONLY_REASONING = "its reasoning led to no reply; raise max_new_tokens, or the model's `reasoning_tokens`"

_BLOCK = re.compile(
    r"\s*(?:<(think|thinking|thought|reasoning)>.*?</\1>|\[THINK\].*?\[/THINK\])", re.DOTALL | re.IGNORECASE
)
# Some chat templates open the block themselves, so that the answer only closes it.
_CLOSING = re.compile(r"^</think>\s*$", re.MULTILINE)
_TAGS = re.compile(
    r"(\s*(?:<(?:think|thinking|thought|reasoning)>|\[THINK\]))?(.*?)"
    r"(</(?:think|thinking|thought|reasoning)>\s*|\[/THINK\]\s*)?",
    re.DOTALL | re.IGNORECASE,
)


def visible(text: str) -> Offsets:
    """Without leading reasoning and outer whitespace. An answer that is only reasoning keeps it."""
    start = reasoning_end(text)
    return trim(text, start if text[start:].strip() else 0, len(text))


def only_reasoning(text: str) -> bool:
    """It reasons, and has not stopped or says nothing afterwards."""
    end = reasoning_end(text)
    return bool(around_tags(text[end:])[0] or (end and not text[end:].strip()))


def has_text_beside_calls(conversation: Conversation) -> bool:
    contents = (message.content for message in conversation.messages if message.tool_calls)
    return any(content[reasoning_end(content) :].strip() for content in contents)


def around_tags(reasoning: str) -> tuple[str, ...]:
    """Its opening tag, its text and its closing tag. Each may be empty."""
    return cast(re.Match[str], _TAGS.fullmatch(reasoning)).groups("")


def reasoning_end(text: str) -> int:
    """Zero if the text does not start with reasoning."""
    if "</" not in text and "[/" not in text:
        return 0
    start = 0
    while block := _BLOCK.match(text, start):
        start = block.end()
    if not start and (closing := _CLOSING.search(text)) and "<think>" not in text[: closing.start()]:
        start = closing.end()
    return start
