"""Answers as token ids, and how a prompt ends before them."""

from typing import NamedTuple

from apportion.backends.base import Scores

# A prompt that ends otherwise than expected was closed by its own text, as by `/no_think`.
_CHECKED_TOKENS = 2


class Placement(NamedTuple):
    answers: list[list[int]]
    """To force after the prompt."""
    unscored: list[int]
    """How many tokens of each are not the answer's. They are the part of its lead that the others lack."""
    opened: list[int]
    """The last tokens of a prompt to answer."""
    finished: list[int]
    """What the finished conversation has in their place."""

    def fits(self, prompt: list[int]) -> bool:
        return prompt[len(prompt) - len(self.opened) :] == self.opened

    def after(self, prompt: list[int]) -> list[int]:
        """The prompt, as it stands before the answers."""
        if self.opened == self.finished or not self.fits(prompt):
            return prompt
        return prompt[: len(prompt) - len(self.opened)] + self.finished

    def scored(self, scores: Scores) -> Scores:
        """Of the answers' own tokens."""
        if not any(self.unscored):
            return scores
        logprobs = [one[count:] for one, count in zip(scores.logprobs, self.unscored, strict=True)]
        return Scores(logprobs, scores.divergences and scores.divergences[self.unscored[0] :])


def unplaced(answers: list[list[int]]) -> Placement:
    """Right after the prompt as it is."""
    return Placement(answers, [0] * len(answers), [], [])


def place(opened: list[int], leads: list[list[int]], answers: list[list[int]]) -> Placement:
    """`opened` is the end of the prompt, and each answer's lead starts where it does."""
    shared = _shared_length(leads)
    kept = max(_shared_length([opened, *leads]) - _CHECKED_TOKENS, 0)
    return Placement(
        [lead[shared:] + answer for lead, answer in zip(leads, answers, strict=True)],
        [len(lead) - shared for lead in leads],
        opened[kept:],
        leads[0][kept:shared],
    )


def _shared_length(sequences: list[list[int]]) -> int:
    differing = (at for at, column in enumerate(zip(*sequences, strict=False)) if len(set(column)) > 1)
    return next(differing, min(map(len, sequences)))
