"""Renders the coalitions of a conversation that holds images or audio.

While the text is rendered, each medium is a character of its own that no request can hold. It comes and goes
like any other text, and then loses the regions or stretches of the absent players.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import count

import numpy as np

from apportion.games.estimator import Coalitions
from apportion.media.files import Cut
from apportion.prompts.absence import Mark, Renderer
from apportion.prompts.conversation import Conversation, Medium, Message, Part, Text
from apportion.prompts.players import Player, Span, media_of

_FIRST_SURROGATE = 0xD800
# The line breaks beside a medium only join the message's parts.
STAND_IN = re.compile("\n?([\ud800-\udfff])\n?")


class MediaRenderer:
    def __init__(
        self,
        conversation: Conversation,
        players: Sequence[Player],
        render_text: Callable[[Conversation, Sequence[Player]], Renderer],
    ) -> None:
        media = media_of(conversation)
        self._media = list(media.values())
        self._cuts: dict[int, list[tuple[int, Cut]]] = defaultdict(list)
        numbers = {span: number for number, span in enumerate(media)}
        # The players of the text, and for each the players of whom any keeps it in the prompt.
        in_text: list[tuple[Player, list[int]]] = []
        regions: dict[Span, list[int]] = defaultdict(list)
        for owner, player in enumerate(players):
            if whole := tuple(span for span in player.spans if not span.cut):
                in_text.append((Player(whole), [owner]))
            for span in player.spans:
                if span.cut:
                    self._cuts[numbers[span.uncut()]].append((owner, span.cut))
                if span.region:
                    regions[span.uncut()].append(owner)
        self._marked = len(in_text)
        # An image goes with its last region, so that its regions share all of its value.
        in_text += [(Player((span,)), owners) for span, owners in regions.items()]
        self._owners = [owners for _, owners in in_text]
        self._text = render_text(with_stand_ins(conversation), [player for player, _ in in_text])
        self.reading_order = sorted(range(len(players)), key=lambda owner: players[owner].spans[0].position())

    def render(self, coalitions: Coalitions) -> list[Conversation]:
        present = np.zeros((len(coalitions), len(self._owners)), bool)
        for column, owners in enumerate(self._owners):
            present[:, column] = coalitions[:, owners].any(axis=1)
        return [
            self._restored(
                text, {n: [cut for i, cut in cuts if not row[i]] for n, cuts in self._cuts.items()}
            )
            for text, row in zip(self._text.render(present), coalitions, strict=True)
        ]

    def marked(self, mark: Mark) -> Conversation:
        return self._restored(self._text.marked(self._by_owner(mark)), {})

    def marked_absent(self, mark: Mark) -> Conversation:
        return self._restored(self._text.marked_absent(self._by_owner(mark)), {})

    def _by_owner(self, mark: Mark) -> Mark:
        """A medium that is cut has no one owner, so it counts as fixed."""

        def by_owner(column: int, text: str) -> str:
            return mark(self._owners[column][0], text) if column < self._marked else text

        return by_owner

    def _restored(self, conversation: Conversation, hidden: Mapping[int, Sequence[Cut]]) -> Conversation:
        media = [one._replace(hidden=tuple(hidden.get(n, ()))) for n, one in enumerate(self._media)]
        messages = (one._replace(parts=_parts(one.content, media)) for one in conversation.messages)
        return conversation._replace(messages=tuple(messages))


def with_stand_ins(conversation: Conversation) -> Conversation:
    """As text alone, with the same offsets. Half a surrogate pair stands for each medium."""
    codes = count(_FIRST_SURROGATE)

    def as_text(message: Message) -> Message:
        texts = (one.text if isinstance(one, Text) else chr(next(codes)) for one in message.parts)
        return message.with_content("\n".join(texts))

    return conversation._replace(messages=tuple(map(as_text, conversation.messages)))


def _parts(text: str, media: Sequence[Medium]) -> tuple[Part, ...]:
    """The inverse, for one message. `media` are those of its conversation."""
    pieces = enumerate(STAND_IN.split(text))
    parts = [media[ord(one) - _FIRST_SURROGATE] if at % 2 else Text(one) for at, one in pieces if one]
    return tuple(parts or [Text("")])
