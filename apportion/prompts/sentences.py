"""Divides text into sentences, and into what stands for one: headings, items, rows and lines of code."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise

import regex
import sentencex

from apportion.prompts.lines import ENDS_SENTENCE, ITEM, unwrapped
from apportion.prompts.markdown import Piece, read_markdown
from apportion.prompts.rewriting import masked
from apportion.prompts.segmentation import BREAK, Offsets, trim, words

# In bytes, which measure what a text says about equally in every script.
_LONGEST_SENTENCE = 700
_LONGEST_UNFINISHED = 280
_PART = 120
_EDGE = 4

_ENDING = regex.compile(
    r"(?P<stop>[\p{STerm}…]++)(?P<closing>[\"'\p{Pe}\p{Pf}*_`]*+)(?:\[\^?\w{1,12}\])*+(?P<space>\s*+)"
    r"|(?P<clause>(?<=\p{Thai}{12}) ++(?=\p{Thai}{12})"
    r"|(?<=\)), (?=Document\()"
    # A few words that lead into a text are not part of its first sentence.
    r"|(?<=\b(?:following|this|these|below)(?: \w{1,20}){0,2}): ++(?=[\"“]?\p{Lu})"
    r"|: ++(?=[\"“«][^\"“”«»]{1,400}?\p{STerm}\s))"
)
_ROUGH_ENDING = re.compile(r"\S(?:[.!?]\s|[。！？]|[ \t\r]*+\n|\\n|</)")
_GREEK_QUESTION = regex.compile(r"(?<=\p{Greek});")
_NO_SPACE_NEEDED = regex.compile(r"[。！？｡।॥။។]")
_WORDS_BEFORE = regex.compile(r"(?r)(?:[\w.'’]{1,24} )?[\w.'’]{0,24}")
_WORDS_AFTER = regex.compile(r"[^\w\s]{0,4}([\w.'’]{0,24}(?: \w{1,24})?)")
_ABBREVIATION = regex.compile(
    r"(?ri)\b(?:approx|appr|ca|est|excl|incl|ext|max|min|avg|para|ref|sec|tel|qty|dept|resp|esp)"
)
_LISTED_NUMBER = regex.compile(r"(?r): \d{1,2}")
# English has some of these words too, so they need a German word before the day.
_GERMAN_DATE = regex.compile(
    r"(?<=\b[0-3]?\d)\.\s++(?:Januar|Jänner|Februar|März|Oktober|Dezember)\b"
    r"|(?<=\b(?i:(?<!\bI )am|vom|zum|bis|ab|seit|de[mnr])\s[0-3]?\d)"
    r"\.\s++(?:April|Mai|Ju[nl]i|August|September|November)\b"
)
_TAIL = regex.compile(r"(?:\[\^?\w{1,12}\]|\W)*+")
_CONTENT = regex.compile(r"[^\s!-/:-@\[-`{-~\p{Cf}\p{Box_Drawing}\p{Pd}]")
_PAUSE = regex.compile(r"[,;:，、；]$")


def sentences(text: str, language: str = "en") -> list[Offsets]:
    return [piece[:2] for piece in pieces(text, language)] or words(text)


def pieces(text: str, language: str = "en", shortest: int = 0) -> list[Piece]:
    """In reading order. Fences, rules, the heads of tables and lines of mere punctuation are in none.

    With `shortest`, they are runs of sentences of about that length, which are much quicker to find.
    """
    markdown = read_markdown(text)
    rest = masked(text, [(start, end, BREAK) for start, end in markdown.markup])
    lines = _runs(rest, shortest) if shortest else markdown.lines
    rest = masked(rest, [(start, end, BREAK) for start, end, _ in lines])
    joined = masked(
        rest,
        [(at, at + 1, "-") for start, end in markdown.inline for at in _spaces_after_stops(rest, start, end)],
    )
    if language == "el":
        joined = _GREEK_QUESTION.sub("?", joined)
    found = [Piece(*trim(text, start, end), kind) for start, end, kind in lines]
    for start, end, kind in unwrapped(rest):
        if kind == "row" and end - start <= _LONGEST_UNFINISHED:
            found.append(Piece(start, end, kind))
            continue
        cuts = [start, *_sentence_starts(joined, start, end, language), end]
        found += [Piece(*trim(text, *offsets), kind) for offsets in pairwise(cuts)]
    return [
        part
        for piece in sorted(found)
        if _CONTENT.search(text, piece.start, piece.end)
        for part in _parts(text, piece)
    ]


def _runs(text: str, shortest: int) -> list[Piece]:
    """The ends of a long text are left out, since a request may stand there."""
    pattern = rf"\S[^{BREAK}]{{0,{shortest}}}+(?:[^{BREAK}\n]{{0,200}}?(?:(?<=[.!?]\s)|(?<=[。！？])|$)|\S*)"
    runs = [Piece(*run.span(), "prose") for run in re.finditer(pattern, text, re.M)]
    return runs[_EDGE:-_EDGE] if len(runs) > 10 * _EDGE else runs


def count_endings(text: str) -> int:
    """A quick count of the lines, sentences and elements."""
    return len(_ROUGH_ENDING.findall(text))


def _spaces_after_stops(text: str, start: int, end: int) -> Iterator[int]:
    for ending in _ENDING.finditer(text, start, end):
        if ending["space"]:
            yield ending.start("space")


def _sentence_starts(text: str, start: int, end: int, language: str) -> Iterator[int]:
    # Punctuation before the first word is no sentence.
    content = _CONTENT.search(text, start, end)
    body = max(_after_item(text, start, end), content.start() if content else end)
    for ending in _ENDING.finditer(text, body, end):
        if ending.end() == end or ending.start() < body:
            continue
        if ending["clause"] or _ends_sentence(text, ending, body, end, language):
            if _TAIL.fullmatch(text, ending.end(), min(end, ending.end() + _PART)):
                continue
            yield ending.end()
            body = _after_item(text, ending.end(), end)


def _after_item(text: str, start: int, end: int) -> int:
    item = ITEM.match(text, start, end)
    return item.end() if item else start


def _ends_sentence(text: str, ending: regex.Match[str], start: int, end: int, language: str) -> bool:
    """The splitter sees only the nearest words. Given more, it joins all within a quotation or a list."""
    stop, at = ending["stop"], ending.start()
    if not ending["space"]:
        return bool(_NO_SPACE_NEEDED.search(stop))
    before, after = _WORDS_BEFORE.match(text, start, at), _WORDS_AFTER.match(text, ending.end(), end)
    last, following = before[0] if before else "", (after and after[1]) or "A"
    if ending["closing"] and following[0].islower():
        return False
    if stop == "." and (
        _LISTED_NUMBER.match(text, start, at)
        or _GERMAN_DATE.match(text, at, end)
        or (_ABBREVIATION.match(last) and not following[0].isupper())
    ):
        return False
    opening = f"It {last or 'is'}{stop[-3:]} "
    found = sentencex.get_sentence_boundaries(language, opening + following)
    return any(len(opening) - 1 <= sentence["start_index"] <= len(opening) for sentence in found)


def _parts(text: str, piece: Piece) -> list[Piece]:
    """A piece that runs on, in parts of about equal length that end at a comma where one is near."""
    start, end, kind = piece
    if 4 * (end - start) <= _LONGEST_UNFINISHED:
        return [piece]
    run = text[start:end]
    size = len(run.encode(errors="replace"))
    if size <= (_LONGEST_SENTENCE if ENDS_SENTENCE.match(run) else _LONGEST_UNFINISHED):
        return [piece]
    aim = len(run) / math.ceil(size / _PART)
    cuts = [0]
    for (left, right), (following, _) in pairwise(words(run)):
        length = right - cuts[-1]
        pause = length >= aim / 2 and _PAUSE.search(run, left, right)
        if (length >= aim or pause) and len(run) - following >= aim / 3:
            cuts.append(following)
    return [Piece(*trim(text, start + a, start + b), kind) for a, b in pairwise([*cuts, len(run)])]
