"""Whether a claim came from the prompt, from the question, from the answer before it, or from none of them.

A word's surprise is its negative log-probability. The rule reads it under three prompts only, so it gives the
same verdict under every estimator. Stored results are verified with it: to change it, raise `RULES`.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import regex

from apportion.prompts.segmentation import ROUGH_WORD, Offsets
from apportion.schema.result import Support
from apportion.values.logprob import tokens_in

# Shares of a claim's surprise.
_RESTATED = 0.08
"""Removed from words that the players hold."""
_MOSTLY = 0.35
"""Removed from any words, as for a "Yes" or a translation."""
_ECHOED = 0.15
"""Removed by the answer before the claim."""
_UNKNOWN_NAMES = 0.75
"""How far the surprise of names and numbers that no player holds counts against a claim."""
_LEAST_NATS = 0.5
_LIFTED_NATS = 1.0
_STEM_LETTERS = 4

_JSON_ESCAPE = regex.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")


@dataclass(frozen=True)
class Logprobs:
    """Of each token of the answer."""

    full: Sequence[float]
    empty: Sequence[float]
    """With no player."""
    bare: Sequence[float]
    """Without the question or any other fixed text, too."""


@dataclass(frozen=True)
class Verdict:
    support: Support | None
    """None for a job of 0.1.0, which judged no claims."""
    has_sources: bool = False
    tokens: list[int] | None = None
    """Where to read the claim's payoff, if not at its own tokens."""
    wording: frozenset[int] = frozenset()
    """The players that hold a word of the claim which the prompt made likelier."""


class _Word(NamedTuple):
    stem: str
    tokens: slice
    specific: bool
    """A number or a name."""
    full: float
    empty: float
    bare: float
    """Its surprise under each prompt."""


def judge(
    text: str,
    token_offsets: Sequence[int],
    claims: Iterable[Offsets],
    players: Iterable[str],
    logprobs: Logprobs,
) -> Iterator[Verdict]:
    """For the claims in reading order."""
    held: dict[str, list[int]] = {}
    for player, its in enumerate(players):
        for stem in _stems(its):
            held.setdefault(stem, []).append(player)
    mentioned: dict[str, _Word] = {}
    for claim in claims:
        words = list(_words(text, token_offsets, claim, logprobs))
        # The model copies a word that it has already written, so the prompt only shows where it first did.
        firsts = [max(word, mentioned.get(word.stem, word), key=lambda one: one.empty) for word in words]
        lifted = {word.stem for word in words + firsts if word.empty - word.full >= _LIFTED_NATS}
        wording = frozenset(player for stem in lifted for player in held.get(stem, ()))
        # A claim that brings a new name or number only shares its topic with the earlier ones.
        repeats = all(word.stem in mentioned for word in words if word.specific)
        yield replace(_verdict(words, firsts, held, repeats), wording=wording)
        for word in words:
            mentioned.setdefault(word.stem, word)


def _verdict(words: list[_Word], firsts: list[_Word], held: Container[str], repeats: bool) -> Verdict:
    surprise = sum(word.empty for word in firsts)
    gain = sum(word.empty - word.full for word in words)
    echo = surprise - sum(word.empty for word in words)
    unknown = _UNKNOWN_NAMES * sum(word.full for word in words if word.specific and word.stem not in held)

    def restated(read: list[_Word]) -> float:
        return sum(max(word.empty - word.full, 0) for word in read if word.stem in held) - unknown

    def reaches(nats: float, share: float, of: float = surprise) -> bool:
        return nats >= max(share * of, _LEAST_NATS)

    echoed = repeats and reaches(echo, _ECHOED) and not reaches(gain, _RESTATED)
    if echoed and reaches(restated(firsts), 2 * _RESTATED):
        tokens = {token for word in firsts for token in range(word.tokens.start, word.tokens.stop)}
        return Verdict("earlier_answer", has_sources=True, tokens=sorted(tokens))
    if reaches(restated(words), _RESTATED) or reaches(gain, _MOSTLY):
        return Verdict("prompt", has_sources=True)
    unasked = sum(word.bare for word in words)
    if reaches(unasked - sum(word.empty for word in words), _MOSTLY, of=unasked + echo):
        return Verdict("question")
    return Verdict("earlier_answer" if reaches(echo, _MOSTLY) else "none")


def _words(text: str, token_offsets: Sequence[int], claim: Offsets, logprobs: Logprobs) -> Iterator[_Word]:
    found = [match.span() for match in ROUGH_WORD.finditer(text, *claim)] or [claim]
    for position, (start, end) in enumerate(found):
        word, tokens = text[start:end], tokens_in((start, end), token_offsets)
        specific = _has_digit(word) or (position > 0 and len(word) > 1 and word[0].isupper())
        surprises = (-sum(under[tokens]) for under in (logprobs.full, logprobs.empty, logprobs.bare))
        yield _Word(_stem(word), tokens, specific, *surprises)


def _stems(text: str) -> set[str]:
    """A tool result may spell its text with JSON's escapes, and an argument may copy those."""
    unescaped = _JSON_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
    return set(map(_stem, {word for spelling in {text, unescaped} for word in ROUGH_WORD.findall(spelling)}))


def _stem(word: str) -> str:
    """Crude, and the same in every language: the model's probabilities decide whether a match matters."""
    return word.casefold() if _has_digit(word) else word.casefold()[:_STEM_LETTERS]


def _has_digit(word: str) -> bool:
    return any(map(str.isdigit, word))
