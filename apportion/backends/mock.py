"""A stand-in model for trying the service. Any change to the prompt changes every word of its answer."""

from collections.abc import Sequence
from typing import Any

from apportion.backends.base import GeneratingModel, Generation, Stream
from apportion.backends.declarations import MockModel
from apportion.prompts.conversation import Conversation

_WORDS = 6
_CHUNK = 256


class Mock(GeneratingModel):
    def __init__(self, declaration: MockModel) -> None:
        """Every mock answers alike, whatever it is called."""

    def describe(self) -> dict[str, Any]:
        return {"revision": "1"}

    def generate(
        self,
        prompts: Sequence[Conversation],
        max_new_tokens: int,
        *,
        logprobs: bool = False,
        draft: str | None = None,
    ) -> Stream[Generation]:
        for start in range(0, len(prompts), _CHUNK):
            chunk = enumerate(prompts[start : start + _CHUNK], start)
            yield [(index, Generation(_answer(prompt, max_new_tokens))) for index, prompt in chunk]


def _answer(prompt: Conversation, max_new_tokens: int) -> str:
    return prompt.digest()[: 5 * min(_WORDS, max_new_tokens)].hex(" ", 5)
