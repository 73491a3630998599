"""Word overlap between a generated answer and the answer explained."""

import math
from collections import Counter

import regex

from apportion.prompts.segmentation import words
from apportion.values.base import Context, Payoffs

_EDGE_PUNCTUATION = regex.compile(r"^\p{P}+|(?<!\p{P})\p{P}+$")


def tfidf_cosine(context: Context) -> Payoffs:
    """Document frequencies come from the players and the answer, so no payoff depends on the sample."""
    documents = [*context.documents, context.answer]
    frequencies = Counter(term for document in documents for term in set(_terms(document)))

    def unit_vector(text: str) -> dict[str, float]:
        weights = {
            term: count * (1 + math.log((1 + len(documents)) / (1 + frequencies[term])))
            for term, count in Counter(_terms(text)).items()
        }
        length = math.hypot(*weights.values())
        return {term: weight / length for term, weight in weights.items()}

    target = unit_vector(context.target)

    def cosine(text: str) -> float:
        # Rounded so that equal texts score exactly 1.
        return round(sum(weight * target.get(term, 0.0) for term, weight in unit_vector(text).items()), 12)

    return lambda outputs: [cosine(output["text"]) for output in outputs]


def _terms(text: str) -> list[str]:
    found = [text[start:end].casefold() for start, end in words(text)]
    return [word if word.isalnum() else _EDGE_PUNCTUATION.sub("", word) or word for word in found]
