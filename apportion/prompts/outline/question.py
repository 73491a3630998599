"""Picks out the request in a user's message, which may also hold the material that it is about."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile

import regex

from apportion.prompts.lines import ENDS_SENTENCE, ITEM
from apportion.prompts.outline.layout import REQUEST_NAMES, Layout, Unit
from apportion.prompts.segmentation import line_breaks

SHORT_REQUEST = 500
FEW_SENTENCES = 4
_LAST_PARAGRAPHS = 3

TOOL_OUTPUT = re.compile(
    r"\s*(?:observation:|call id:|tool[ _](?:result|output|response)|<(?:tool|function)_re"
    r"|(?:function|execution)[ _](?:result|output|response)s?:)",
    re.I,
)
"""Agents without a tool role send their results as the user."""
_OUTPUT_LABEL = re.compile(
    r"\s*+[-=#*\[( ]{0,20}+(?:here(?: is| are|['’]s) )?(?:the )?"
    r"(?:(?!(?:the|this|these|that|those|an?|my|our|your|I|you)\b)[\w`'.-]{1,40}+ ){0,3}"
    r"(?:results?|outputs?|responses?|contents?|observations?|stdout|stderr|(?:retrieved|fetched) \w++"
    r"|returned(?: the following(?: \w++)?)?)"
    r"(?: (?:for|of|from) [^\n:]{1,200}+| ?\([^\n)]{0,200}+\)| \d++)?[-=* ]{0,20}+(?:[:\]]|\r?\n)",
    re.I,
)
_ACTS = re.compile(
    r"\b(?:action:|let me(?! know)|I(?:['’]ll| will| need to)"
    r"|searching|looking|checking|calling|searched|moment)",
    re.I,
)
_ENDS_ANSWER = regex.compile(r"(?r)(?<!\.)\p{STerm}(?: ?\[[^\[\]]{1,80}\])*")
_LABEL = re.compile(rf"[#* ]*(?:{REQUEST_NAMES}|q|frage|pregunta|问题|質問)[* ]*(?:[:：]|$)", re.I)
_ANSWERED = re.compile(r"[#* ]*(?:answer|a)[* ]*:[* ]*\S", re.I)
_ASKS = regex.compile(
    r"(?:[?？؟]|か。|หรือไม่|ไหม|อย่างไร)[\s\"'\p{Pe}\p{Pf}*_]*$"
    r"|^(?i:who|what|when|where|why|which|how|can|could|does|is|are)\b[^.!]*\w$"
)
_COMMANDS = regex.compile(
    r"^\W*(?:(?:now|then|also|so|and|briefly|just|only)\W+"
    r"|(?:based on|given|using|according to)\b[^,]{0,80}, )?"
    r"(?:please|summari[sz]e|explain|respond|tell|write|rewrite|translate|describe|classify|extract|compare"
    r"|identify|find|give|analy[sz]e|say|choose|continue|be (?:brief|concise)|tl;?dr"
    r"|i (?:need|want) (?:you|to)"
    # These are nouns as well.
    r"|(?:answer|reply|list|draft|review|fix|help|state|name|rate|pick)"
    r" (?:the|an?|this|these|me|my|all|each|with|in|only|yes|it|\w+ly))\b|^(?:请|請)",
    regex.I,
)
_ANNOUNCES = re.compile(r"\b(?:read|consider|use|help|answer|question|request|task)s?\b", re.I)

Paragraph = list[Unit]


def has_output_label(text: str) -> bool:
    """`Search results:` and the like open a tool's output, but also the material for a user's question."""
    label = _OUTPUT_LABEL.match(text)
    return label is not None and not _COMMANDS.match(label[0])


def is_an_answer(text: str) -> bool:
    """Unlike an assistant's turn that calls a tool in its text, or says that it is about to."""
    ending = text.rstrip()[-SHORT_REQUEST:]
    return bool(_ENDS_ANSWER.match(ending)) and not _ACTS.search(ending)


def is_a_question(text: str, units: Sequence[Unit]) -> bool:
    return any(_asks(text, unit) for unit in units)


def find_request(text: str, layout: Layout, alone: bool) -> list[Unit]:
    """`layout.regions` are the text's documents. `alone` is true where no other message gives a task."""
    starts = [region.start for region in layout.regions]

    def enclosed(unit: Unit, loosely: bool = False) -> bool:
        region = layout.regions[at] if (at := bisect_right(starts, unit.start) - 1) >= 0 else None
        return region is not None and unit.start < region.end and (loosely or not region.open_ended)

    if named := _named(layout, enclosed):
        return named
    free = [one for one in layout.units if one.kind in ("prose", "heading") and not enclosed(one)]
    paragraphs = _paragraphs(text, free)
    if not paragraphs:
        return []
    if labelled := _labelled(text, paragraphs):
        return labelled
    # What seems to lie in a document is a request only if it ends like one.
    own = [
        one
        for one in (*paragraphs[:1], *paragraphs[1:][-_LAST_PARAGRAPHS:])
        if _is_short(one, among_prose=not layout.regions)
        and len(one) < len(layout.units)
        and (not enclosed(one[0], True) or (_is_cue(text, one[-1]) and _opens_paragraph(text, one[0])))
    ]
    first, last = paragraphs[0], paragraphs[-1]
    if cued := sorted(set(_cued(text, first, last, own))):
        # Nothing marks where the material ends, so a later order may have been injected into it.
        if layout.plain and _sets_the_task(text, first, own) and not is_a_question(text, last):
            return [*first, *(one for one in cued if one not in first and _asks(text, one))]
        return cued
    # No word or mark shows a request, so go by the layout.
    leads_in = first in own and text[first[-1].end - 1] in ":："
    if not layout.plain:
        beside = [
            one for one in own if not enclosed(one[0], True) and (alone or one is not first or not leads_in)
        ]
        return last if last in beside else next(iter(beside), [])
    if leads_in or (alone and first in own and len(first) == 1 < len(last) and _is_sentence(text, first[0])):
        return first
    return last[-1:] if alone and (last in own or _is_sentence(text, last[-1])) else []


def _cued(text: str, first: Paragraph, last: Paragraph, own: Sequence[Paragraph]) -> list[Unit]:
    """What asks or orders, at the ends of the text. `own` are the short paragraphs there."""
    questions = [one for one in own if is_a_question(text, one)]
    if last in questions:
        closing = _from_cued_line(text, last)
        opens = first is not last and (first in questions or _sets_the_task(text, first, own))
        if not opens or _asks(text, last[-1]):
            return closing
        # It may be the end of the material, such as an entry of an FAQ. What it states stays in play.
        return first + [one for one in closing if _asks(text, one) or ITEM.match(text, one.start)]
    found = [unit for one in questions[-1:] for unit in one] + _closing_cues(text, last)
    if first in own and (_is_cue(text, first[0]) or (not found and _is_cue(text, first[-1]))):
        found += first
    if last in own and any(_is_cue(text, unit) for unit in last):
        found += _from_cued_line(text, last)
    opening = list(takewhile(partial(_is_cue, text), first[:FEW_SENTENCES]))
    return found or opening or [unit for unit in (last[0], *last[-FEW_SENTENCES:]) if _asks(text, unit)]


def _sets_the_task(text: str, first: Paragraph, own: Sequence[Paragraph]) -> bool:
    """Unlike a title, such as "How to pay", or an opening that only announces the request."""
    words = text[first[0].start : first[-1].end]
    cued = _COMMANDS.match(words) or (_asks(text, first[0]) and _is_sentence(text, first[0]))
    return first in own and bool(cued) and not _ANNOUNCES.search(words)


def _from_cued_line(text: str, paragraph: Paragraph) -> list[Unit]:
    """Earlier lines may be the last of the material."""
    cue = next(unit for unit in paragraph if _is_cue(text, unit))
    line = text.rfind("\n", 0, cue.start)
    return [unit for unit in paragraph if unit.end > line]


def _named(layout: Layout, enclosed: Callable[[Unit], bool]) -> list[Unit]:
    starts = [unit.start for unit in layout.units] if layout.requests else []
    for start, end in sorted(layout.requests, reverse=True):
        units = layout.units[bisect_left(starts, start) : bisect_left(starts, end)]
        if (
            units
            and not enclosed(units[0])
            and len(units) < len(layout.units)
            and end - start <= 2 * SHORT_REQUEST
        ):
            return units
    return []


def _labelled(text: str, paragraphs: Sequence[Paragraph]) -> list[Unit]:
    """From the last `Question:`, unless an answer or another question follows it, as after an example."""
    for position in reversed(range(len(paragraphs))):
        paragraph = paragraphs[position]
        for at in reversed(range(len(paragraph))):
            if label := _LABEL.match(text[paragraph[at].start : paragraph[at].end]):
                following = paragraphs[position + 1][:FEW_SENTENCES] if position + 1 < len(paragraphs) else []
                units = paragraph[at:]
                if len(units) == 1 and label.end() == len(label.string):
                    units += following
                if any(_ANSWERED.match(text, one.start, one.end) for one in (*units, *following[:1])):
                    return []
                if units[-1] not in paragraphs[-1] and _asks(text, paragraphs[-1][-1]):
                    return []
                asked = 1 + next((i for i, one in enumerate(units) if _asks(text, one)), 0)
                return [*units[:asked], *takewhile(partial(_goes_on, text, units), units[asked:])]
    return []


def _goes_on(text: str, units: Paragraph, unit: Unit) -> bool:
    """Whether a sentence after a question still belongs to it, and not to what another label opens."""
    words = text[unit.start : unit.end]
    return _is_cue(text, unit) or bool(ITEM.match(words)) or (_is_short(units) and ":" not in words[:-1])


def _closing_cues(text: str, paragraph: Paragraph) -> list[Unit]:
    """A question or an order at the end of a long paragraph, and the options or orders that follow it."""
    ending = list(
        takewhile(lambda unit: _is_cue(text, unit) or ITEM.match(text, unit.start), paragraph[:-13:-1])
    )[::-1]
    cues = [i for i, unit in enumerate(ending) if _is_cue(text, unit) and not ITEM.match(text, unit.start)]
    # An order before the question may be the material's own.
    starts = [i for i in cues if _asks(text, ending[i])] or cues
    return ending[starts[0] :] if starts else []


def _paragraphs(text: str, units: Sequence[Unit]) -> list[Paragraph]:
    found: list[Paragraph] = []
    for unit in units:
        gap = text[found[-1][-1].end : unit.start] if found else "?"
        if (len(gap) > 1 and (gap.strip() or line_breaks(gap) > 1)) or not found:
            found.append([])
        found[-1].append(unit)
    return found


def _opens_paragraph(text: str, unit: Unit) -> bool:
    return text[: unit.start].rstrip(" \t").endswith(("\n\n", "\n\r\n"))


def _is_short(paragraph: Paragraph, among_prose: bool = True) -> bool:
    few = len(paragraph) <= FEW_SENTENCES or not among_prose
    return few and paragraph[-1].end - paragraph[0].start <= SHORT_REQUEST


def _is_sentence(text: str, unit: Unit) -> bool:
    return bool(ENDS_SENTENCE.match(text, 0, unit.end))


def _asks(text: str, unit: Unit) -> bool:
    return bool(_ASKS.search(text[unit.start : unit.end]))


def _is_cue(text: str, unit: Unit) -> bool:
    return _asks(text, unit) or bool(_COMMANDS.match(text[unit.start : unit.end]))
