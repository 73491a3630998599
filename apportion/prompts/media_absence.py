"""Renders the coalitions of a conversation that holds images or audio.

While the text is rendered, each medium is a character of its own that no request can hold. It comes and goes
like any other text, and then loses the regions or stretches of the absent players.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from apportion.games.estimator import Coalitions
from apportion.media.files import Cut
from apportion.prompts.absence import Mark, Renderer
from apportion.prompts.conversation import Conversation, Medium, Message, Text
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
        texts = self._text.render(present)
        return [_restored(text, self._shown(row)) for text, row in zip(texts, coalitions, strict=True)]

    def marked(self, mark: Mark) -> Conversation:
        return self._with_marks(self._text.marked, mark)

    def marked_absent(self, mark: Mark) -> Conversation:
        return self._with_marks(self._text.marked_absent, mark)

    def _with_marks(self, render: Callable[[Mark], Conversation], mark: Mark) -> Conversation:
        """A medium that is cut has no one owner, so it counts as fixed."""
        media = list(self._media)

        def by_owner(column: int, text: str) -> str:
            if column >= self._marked:
                return text
            owner, pieces = self._owners[column][0], STAND_IN.split(text)
            # A mark beside a medium would be a text part, and a template writes those otherwise.
            for number in (ord(one) - _FIRST_SURROGATE for one in pieces[1::2]):
                media[number] = media[number]._replace(text=mark(owner, media[number].text))
            return "".join(one if at % 2 or not one else mark(owner, one) for at, one in enumerate(pieces))

        return _restored(render(by_owner), media)

    def _shown(self, present: Coalitions) -> list[Medium]:
        hidden = ([cut for i, cut in self._cuts[n] if not present[i]] for n in range(len(self._media)))
        return [one._replace(hidden=tuple(cuts)) for one, cuts in zip(self._media, hidden, strict=True)]


def with_stand_ins(conversation: Conversation) -> Conversation:
    """As text alone, with the same offsets. Half a surrogate pair stands for each medium."""
    codes = count(_FIRST_SURROGATE)

    def as_text(message: Message) -> Message:
        texts = (one.text if isinstance(one, Text) else chr(next(codes)) for one in message.parts)
        return message.with_content("\n".join(texts))

    return conversation._replace(messages=tuple(map(as_text, conversation.messages)))


def _restored(conversation: Conversation, media: Sequence[Medium]) -> Conversation:
    def with_media(message: Message) -> Message:
        pieces = enumerate(STAND_IN.split(message.content))
        parts = [media[ord(one) - _FIRST_SURROGATE] if at % 2 else Text(one) for at, one in pieces if one]
        return message._replace(parts=tuple(parts or [Text("")]))

    return conversation._replace(messages=tuple(map(with_media, conversation.messages)))
