"""Frozen: the sentences of 0.1.0. The payoffs of `entailment` in its ledgers are averages over these."""

import regex
import sentencex

from apportion.prompts.segmentation import BLANK_LINE, LINE_BREAK, Offsets, between

# An unfinished line that goes on in lower case was only wrapped. Other line breaks end an item or sentence.
_LINE_END = regex.compile(rf"(?<=\p{{STerm}}){LINE_BREAK}|{LINE_BREAK}(?![\t\p{{Zs}}]*+\p{{Ll}}(?![.)]))")
_ITEM_NUMBER = regex.compile(r"(?:\d{1,3}|[A-Za-z])\.\s+")


def first_sentences(text: str, language: str = "en") -> list[Offsets]:
    lines = [cut.end() for pattern in (_LINE_END, BLANK_LINE) for cut in pattern.finditer(text)]
    cuts = []
    for start, end in between(text, lines):
        item = _ITEM_NUMBER.match(text, start, end)
        body = item.end() if item else start
        found = sentencex.get_sentence_boundaries(language, text[body:end])
        cuts += [body + sentence["start_index"] for sentence in found[1:]]
    return between(text, lines + cuts)
