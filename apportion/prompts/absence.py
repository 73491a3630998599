"""Renders coalitions as conversations, under an absence policy.

Nothing is parsed here. A span's `syntax` says all that is needed, so stored players keep their prompts.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import regex
from numpy.typing import NDArray

from apportion.games.checkpoints import checkpointed
from apportion.games.estimator import Coalitions
from apportion.games.ledger import pack
from apportion.prompts.conversation import Conversation
from apportion.prompts.players import COMMA, ITEMS, TOOLS, Player, Source, Span, are_neighbours, texts_of
from apportion.prompts.segmentation import Offsets, line_breaks, trim, words
from apportion.schema.config import AbsencePolicy

PAD = "_"
NEUTRAL = "something"
NO_ARGUMENTS = "{}"
Mark = Callable[[int, str], str]
_ALWAYS = -1
# A string may lie within other strings, to any depth and in either kind of quotes.
_WITHOUT_ESCAPES = dict.fromkeys(range(32), " ") | str.maketrans("\"'\\", "\u201d\u2019/")

_COMMA_AFTER, _COMMA_BEFORE = regex.compile(COMMA), regex.compile(r"(?r),(?:\s|\\+[nrt])*")
_QUOTE = regex.compile(r"""(?<!\\)\\*+["']""")
_STRING = regex.compile(r'"type":\s*"\w+"|"(?P<inside>(?:[^"\\]|\\.)*+)"(?P<key>\s*:)?')


class Renderer:
    def __init__(
        self,
        conversation: Conversation,
        players: Sequence[Player],
        policy: AbsencePolicy,
        replacement: str | None = None,
    ) -> None:
        """`replacement` is the text of the policy `neutral`."""
        self._conversation = conversation
        owned: dict[Source, list[tuple[Span, int]]] = defaultdict(list)
        for owner, player in enumerate(players):
            for span in player.spans:
                owned[span.source].append((span, owner))
        texts = texts_of(conversation)
        self._layouts = {
            source: _Layout(texts[source], spans, policy, replacement or NEUTRAL)
            for source, spans in checkpointed(owned.items())
        }
        self.reading_order = sorted(range(len(players)), key=lambda owner: players[owner].spans[0].position())

    def render(self, coalitions: Coalitions) -> list[Conversation]:
        columns = {
            source: layout.render(coalitions) for source, layout in checkpointed(self._layouts.items())
        }
        return [
            self._with(
                {source: text for source, texts in columns.items() if (text := texts[row]) is not None}
            )
            for row in checkpointed(range(len(coalitions)))
        ]

    def marked(self, mark: Mark) -> Conversation:
        """The full conversation, with each stretch that goes when player i is absent as `mark(i, text)`.

        Templates parse arguments and tool definitions, so of their fields only the strings are marked.
        """
        return self._with({source: layout.marked(mark) for source, layout in self._layouts.items()})

    def marked_absent(self, mark: Mark) -> Conversation:
        """The empty coalition's conversation, with what stands for player i marked in the same way."""
        return self._with({source: layout.marked_absent(mark) for source, layout in self._layouts.items()})

    def _with(self, texts: Mapping[Source, str]) -> Conversation:
        messages, tools = list(self._conversation.messages), self._conversation.tools
        for (index, call), text in texts.items():
            if index is None:
                tools = None if text == "[]" else text
            elif call is None:
                messages[index] = messages[index].with_content(text)
            else:
                calls = list(messages[index].tool_calls)
                calls[call] = calls[call]._replace(arguments=text)
                messages[index] = messages[index]._replace(tool_calls=tuple(calls))
                if text == NO_ARGUMENTS and messages[index].content.isspace():
                    messages[index] = messages[index].with_content("")
        return self._conversation._replace(messages=tuple(messages), tools=tools)


class _Layout:
    """One text as pieces, each a player's or always present, and the separators between them."""

    def __init__(self, text: str, owned: list[tuple[Span, int]], policy: AbsencePolicy, neutral: str) -> None:
        self._players = sorted({owner for _, owner in owned})
        column = {owner: position for position, owner in enumerate(self._players)}
        pieces: list[tuple[int, int, int, Span | None]] = []
        before = None
        for span, owner in sorted(owned, key=lambda one: one[0].start):
            offsets = (0, len(text)) if _is_arguments(text, span) else trim(text, span.start, span.end)
            pieces += [(*_between(text, before, span), _ALWAYS, None), (*offsets, column[owner], span)]
            before = span
        pieces.append((*_between(text, before, None), _ALWAYS, None))
        pieces = [piece for piece in pieces if piece[0] < piece[1]]
        gaps = [text[left[1] : right[0]] for left, right in pairwise(pieces)]

        self._text, self._spans = text, [span for *_, span in pieces]
        self._owners = np.array([owner for _, _, owner, _ in pieces], dtype=int)
        self._texts = np.array([text[start:end] for start, end, *_ in pieces], dtype=object)
        self._fillers = np.array(
            [span and _filler(text, span, policy, neutral) for span in self._spans], dtype=object
        )
        self._stays = (self._owners == _ALWAYS) | self._fillers.astype(bool)
        self._gaps = np.array(gaps, dtype=object)
        self._edges = (text[: pieces[0][0]], text[pieces[-1][1] :]) if pieces else ("", "")
        # More line breaks win, then any whitespace, then the later gap: it indents the piece that stays.
        # A comma loses to all, so that none is left beside a bracket.
        strength = {gap: 0 if "," in gap else 1 + line_breaks(gap) + bool(gap) for gap in set(gaps)}
        self._gap_ranks = np.array([strength[gap] for gap in gaps], dtype=int) * len(gaps) + np.arange(
            len(gaps)
        )

    def render(self, coalitions: Coalitions) -> list[str | None]:
        """None where the text is as it was."""
        present = coalitions[:, self._players]
        keys = pack(present)
        distinct = {key: row for row, key in enumerate(keys)}
        rendered = {
            key: None if present[row].all() else self._text_with(present[row], self._fillers)
            for key, row in distinct.items()
        }
        return [rendered[key] for key in keys]

    def marked(self, mark: Mark) -> str:
        return self._joined(self._marked(self._texts, mark), self._gaps)

    def marked_absent(self, mark: Mark) -> str:
        return self._text_with(np.zeros(len(self._players), dtype=bool), self._marked(self._fillers, mark))

    def _marked(self, pieces: NDArray[np.object_], mark: Mark) -> NDArray[np.object_]:
        texts = pieces.copy()
        for position, span in enumerate(self._spans):
            if span:
                owner, text = self._players[self._owners[position]], texts[position]
                parsed = span.syntax != "string" and (span.source == TOOLS or span.tool_call is not None)
                texts[position] = _strings_marked(owner, text, mark) if parsed else mark(owner, text)
        return texts

    def _text_with(self, present: NDArray[np.bool_], fillers: NDArray[np.object_]) -> str:
        kept = (self._owners == _ALWAYS) | present[self._owners]
        positions = np.flatnonzero(kept | self._stays)
        gaps = self._gaps[:0]
        if len(positions) > 1:
            strongest = np.maximum.reduceat(self._gap_ranks[: positions[-1]], positions[:-1])
            gaps = self._gaps[strongest % len(self._gaps)]
        return self._joined(np.where(kept, self._texts, fillers)[positions], gaps)

    def _joined(self, texts: NDArray[np.object_], gaps: NDArray[np.object_]) -> str:
        if not len(texts):
            return ""
        parts = np.empty(2 * len(texts) + 1, dtype=object)
        parts[0], parts[-1] = self._edges
        parts[1::2], parts[2:-1:2] = texts, gaps
        return "".join(parts.tolist())


def _between(text: str, left: Span | None, right: Span | None) -> Offsets:
    """What is always present between two spans, without the separators that may go with them."""
    start, end = left.end if left else 0, right.start if right else len(text)
    if left and right and are_neighbours(text, left, right):
        return start, start
    if left and left.syntax in ITEMS and (comma := _COMMA_AFTER.match(text, start, end)):
        start = comma.end()
    if right and right.syntax in ITEMS and (comma := _COMMA_BEFORE.match(text, start, end)):
        end = comma.start()
    return trim(text, start, end)


def _is_arguments(text: str, span: Span) -> bool:
    return span.tool_call is not None and span.end - span.start == len(text)


def _filler(text: str, span: Span, policy: AbsencePolicy, neutral: str) -> str:
    """What stands for an absent span. Empty if it is left out."""
    if _is_arguments(text, span):
        return NO_ARGUMENTS
    if span.syntax == "value":
        return "null"
    if policy == "delete" or (span.syntax in ITEMS and span.source == TOOLS):
        return ""
    piece = text[span.start : span.end].strip()
    filler = neutral.translate(_WITHOUT_ESCAPES) if span.syntax or span.tool_call is not None else neutral
    if policy == "pad":
        filler = PAD + "".join(piece[left[1] : right[0]] + PAD for left, right in pairwise(words(piece)))
    if span.syntax not in ITEMS:
        return filler
    # Within a string the quotation mark is escaped, so take the one that the item uses.
    quote = _QUOTE.search(piece)
    string = f"{quote[0]}{' '.join(filler.split())}{quote[0]}" if quote else "null"
    return f"{string}: null" if span.syntax == "member" else string


def _strings_marked(owner: int, text: str, mark: Mark) -> str:
    def marked(string: regex.Match[str]) -> str:
        return string[0] if string["key"] or not string["inside"] else f'"{mark(owner, string["inside"])}"'

    return _STRING.sub(marked, text)
