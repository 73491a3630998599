"""A plugin backend that scores at once: a word of an answer is likely if the prompt holds it."""

import re
from typing import ClassVar, Literal

from apportion.backends.base import GeneratingModel, Scores
from apportion.backends.declarations import Ability, Declaration

TOKEN = re.compile(r"\W*\w+|\W+")
WORD = re.compile(r"\w+")


class CopyingModel(Declaration):
    implementation: ClassVar[str] = "copying:Copying"

    kind: Literal["copying"] = "copying"

    @property
    def abilities(self):
        return frozenset({Ability.SCORE})


class Copying(GeneratingModel):
    def __init__(self, declaration):
        pass

    def token_offsets(self, answer):
        return [token.start() for token in TOKEN.finditer(answer)]

    def score(self, prompts, answers, reference=None):
        words = [["".join(WORD.findall(token)) for token in TOKEN.findall(one.lower())] for one in answers]

        def scores(prompt):
            held = set(
                WORD.findall(" ".join([prompt.tools or "", *(m.content for m in prompt.messages)]).lower())
            )
            return Scores([[-0.1 if word in held else -4.0 for word in answer] for answer in words])

        yield [(index, scores(prompt)) for index, prompt in enumerate(prompts)]
