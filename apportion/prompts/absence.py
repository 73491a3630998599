"""Renders coalitions as conversations, under an absence policy."""

from collections.abc import Callable, Sequence
from itertools import pairwise, repeat

import numpy as np
from numpy.typing import NDArray

from apportion.games.estimator import Coalitions
from apportion.games.ledger import pack
from apportion.prompts.conversation import Conversation, Message
from apportion.prompts.partitions import Player, Span
from apportion.prompts.segmentation import line_breaks, trim, words
from apportion.schema.config import AbsencePolicy

PAD = "_"
NEUTRAL = "something"
NO_ARGUMENTS = "{}"
_ALWAYS = -1


class Renderer:
    def __init__(self, conversation: Conversation, players: Sequence[Player], policy: AbsencePolicy) -> None:
        self._conversation = conversation
        owned: dict[int, list[tuple[Span, int]]] = {}
        for owner, player in enumerate(players):
            for span in player.spans:
                owned.setdefault(span.message_index, []).append((span, owner))
        self._layouts = {i: _Layout(conversation.messages[i], spans, policy) for i, spans in owned.items()}
        self.reading_order = sorted(range(len(players)), key=lambda owner: players[owner].spans[0][:2])

    def render(self, coalitions: Coalitions) -> list[Conversation]:
        columns = [
            self._layouts[index].render(coalitions) if index in self._layouts else repeat(message)
            for index, message in enumerate(self._conversation.messages)
        ]
        return [self._conversation._replace(messages=messages) for messages in zip(*columns, strict=False)]

    def marked(self, mark: Callable[[int, str], str]) -> Conversation:
        """The full conversation, with each stretch that goes when player i is absent as `mark(i, text)`."""
        messages = [
            self._layouts[index].marked(mark) if index in self._layouts else message
            for index, message in enumerate(self._conversation.messages)
        ]
        return self._conversation._replace(messages=tuple(messages))


class _Layout:
    """One message as pieces, each a player's or always present, and the whitespace between them."""

    def __init__(self, message: Message, owned: list[tuple[Span, int]], policy: AbsencePolicy) -> None:
        self._message, self._policy = message, policy
        self._players = sorted({owner for _, owner in owned})
        column = {owner: position for position, owner in enumerate(self._players)}
        self._calls = {span.tool_call: column[owner] for span, owner in owned if span.tool_call is not None}

        text = message.content
        theirs = {(span.start, span.end): column[owner] for span, owner in owned if span.tool_call is None}
        cuts = sorted({0, len(text), *(offset for offsets in theirs for offset in offsets)})
        pieces = [(*trim(text, *piece), theirs.get(piece, _ALWAYS)) for piece in pairwise(cuts)]
        pieces = [(start, end, owner) for start, end, owner in pieces if start < end]
        gaps = [text[left[1] : right[0]] for left, right in pairwise(pieces)]

        self._owners = np.array([owner for *_, owner in pieces], dtype=int)
        self._texts = np.array([text[start:end] for start, end, _ in pieces], dtype=object)
        self._fillers = np.array([_filler(piece, policy) for piece in self._texts], dtype=object)
        self._gaps = np.array(gaps, dtype=object)
        self._edges = (text[: pieces[0][0]], text[pieces[-1][1] :]) if pieces else ("", "")
        # More line breaks win, then any whitespace, then the later gap: it indents the piece that stays.
        strengths = [line_breaks(gap) + bool(gap) for gap in gaps]
        self._gap_ranks = np.array(strengths, dtype=int) * len(gaps) + np.arange(len(gaps))

    def render(self, coalitions: Coalitions) -> list[Message]:
        present = coalitions[:, self._players]
        keys = pack(present)
        distinct = {key: row for row, key in enumerate(keys)}
        rendered = {key: self._message_with(present[row]) for key, row in distinct.items()}
        return [rendered[key] for key in keys]

    def marked(self, mark: Callable[[int, str], str]) -> Message:
        if not len(self._texts):
            return self._message
        texts = [
            text if owner == _ALWAYS else mark(self._players[owner], text)
            for owner, text in zip(self._owners, self._texts, strict=True)
        ]
        body = "".join(text + gap for text, gap in zip(texts, [*self._gaps, ""], strict=True))
        return self._message._replace(content=self._edges[0] + body + self._edges[1])

    def _message_with(self, present: NDArray[np.bool_]) -> Message:
        if present.all():
            return self._message
        calls = tuple(
            call._replace(arguments=NO_ARGUMENTS)
            if i in self._calls and not present[self._calls[i]]
            else call
            for i, call in enumerate(self._message.tool_calls)
        )
        kept = (self._owners == _ALWAYS) | present[self._owners]
        return self._message.with_content(self._content(kept))._replace(tool_calls=calls)

    def _content(self, kept: NDArray[np.bool_]) -> str:
        if self._policy == "delete":
            positions = np.flatnonzero(kept)
            texts, gaps = self._texts[positions], self._gaps[:0]
            if len(positions) > 1:
                strongest = np.maximum.reduceat(self._gap_ranks[: positions[-1]], positions[:-1])
                gaps = self._gaps[strongest % len(self._gaps)]
        else:
            texts, gaps = np.where(kept, self._texts, self._fillers), self._gaps
        if not len(texts):
            return ""
        parts = np.empty(2 * len(texts) + 1, dtype=object)
        parts[0], parts[-1] = self._edges
        parts[1::2], parts[2:-1:2] = texts, gaps
        return "".join(parts.tolist())


def _filler(text: str, policy: AbsencePolicy) -> str:
    if policy != "pad":
        return NEUTRAL
    return PAD + "".join(text[left[1] : right[0]] + PAD for left, right in pairwise(words(text)))
