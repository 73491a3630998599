"""The guide for a model that offers none: an answer's words are likelier when the prompt holds them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import regex
from scipy.sparse import csr_array

from apportion.backends.base import Scores, Stream
from apportion.backends.marks import FIXED, unmark
from apportion.games.estimator import Coalitions
from apportion.prompts.conversation import Conversation
from apportion.prompts.plain import transcript
from apportion.prompts.segmentation import ROUGH_WORD, UNSPACED_LETTERS
from apportion.schema.result import RULES, TEMPLATE_RULES

# Under earlier rules, a digit or a Latin letter drew the unspaced text after it into one word.
_EARLIER_WORD = regex.compile(rf"[{UNSPACED_LETTERS}]|[\p{{L}}\p{{M}}\p{{N}}]+")
# Enough of a word to ignore most endings.
_STEM = 6
_AT_ONCE = 64

Term = tuple[str, ...]


class WordGuide:
    """Each word that the prompt lacks costs its rarity among the players, and so does each pair of words."""

    def __init__(
        self, marked: Conversation, answers: Sequence[str], players: int, rules: int = RULES
    ) -> None:
        self._word = ROUGH_WORD if rules >= TEMPLATE_RULES else _EARLIER_WORD
        text, owners = unmark(transcript(marked))
        self._terms = [
            _terms([word[0] for word in self._word.finditer(answer)] or [""]) for answer in answers
        ]
        wanted = dict.fromkeys(term for terms in self._terms for both in terms for term in both)
        self._columns = {term: column for column, term in enumerate(wanted)}
        words = list(self._word.finditer(text))
        # Fixed text is one more player, who is always present.
        held = {
            (players if owners[word.start()] == FIXED else int(owners[word.start()]), self._columns[term])
            for word, both in zip(words, _terms([word[0] for word in words]), strict=True)
            for term in both
            if term in self._columns
        }
        cells = np.array(sorted(held), dtype=int).reshape(-1, 2).T
        self._holds = csr_array((np.ones(len(held)), (cells[0], cells[1])), shape=(players + 1, len(wanted)))
        self._rarity = np.log((players + 2) / (1 + self._holds.sum(axis=0))) / 2

    def token_offsets(self, answer: str) -> list[int]:
        return [0, *[word.start() for word in self._word.finditer(answer)][1:]]

    def score(self, coalitions: Coalitions) -> Stream[Scores]:
        columns = [np.array([[self._columns[term] for term in both] for both in one]) for one in self._terms]
        for start in range(0, len(coalitions), _AT_ONCE):
            present = np.pad(coalitions[start : start + _AT_ONCE], ((0, 0), (0, 1)), constant_values=True)
            costs = -self._rarity * (present.astype(float) @ self._holds == 0)
            yield [
                (start + place, Scores([row[its].sum(axis=1).round(4).tolist() for its in columns]))
                for place, row in enumerate(costs)
            ]


def _terms(words: Sequence[str]) -> list[tuple[Term, Term]]:
    """Each word alone, and with the one before it."""
    stems = [word.casefold()[:_STEM] for word in words]
    return [((stem,), (before, stem)) for before, stem in pairwise(["", *stems])]
