"""What a value function may need of a model."""

from enum import StrEnum


class Ability(StrEnum):
    GENERATE = "generate an answer"
    GENERATE_LOGPROBS = "give the log-probabilities of its own answer"
    SCORE = "score a given answer"
    DIVERGENCE = "give whole next-token distributions"
    CLASSIFY = "classify or rate a text"
