"""Images and recordings as players: whole, or cut into regions and stretches."""

from collections.abc import Collection

from apportion.media.audio import AudioFile
from apportion.media.images import WHOLE_IMAGE, grid
from apportion.media.pauses import pieces
from apportion.prompts.conversation import Medium
from apportion.prompts.outline import Outline
from apportion.prompts.players import Player, Source, Span

# Each coalition of these is another file, which a model must encode afresh.
_MOST_STRETCHES, _MOST_INNER_STRETCHES = 24, 6
_INNER_SIDE = 2


def media_players(outline: Outline, sources: Collection[Source], side: int) -> list[Player]:
    """Each image as `side` rows of `side` regions, and each recording cut at its pauses."""
    media = outline.media
    each = max(1, _MOST_STRETCHES // (sum(one.file.kind == "audio" for one in media.values()) or 1))
    return [
        Player((span,), document=outline.document_of(span))
        for whole, medium in media.items()
        if whole.source in sources
        for span in _cut(whole, medium, side, each)
    ]


def media_parts(outline: Outline, player: Player) -> list[Player]:
    """The next level in the media that a player holds. Beside anything else, an image is still one part."""
    held = [(whole, span) for whole in outline.media for span in player.spans if span.holds(whole)]
    alone = len(player.spans) == 1 and player.spans[0].end - player.spans[0].start == 1
    return [
        Player((part,), document=player.document)
        for whole, span in held
        for part in _cut(
            span if span.cut else whole,
            outline.media[whole],
            _INNER_SIDE if alone else 1,
            _MOST_INNER_STRETCHES,
        )
    ]


def _cut(span: Span, medium: Medium, side: int, most: int) -> list[Span]:
    if isinstance(medium.file, AudioFile):
        return [span._replace(seconds=one) for one in pieces(medium.file.samples(), span.seconds, most)]
    if side == 1:
        return [span]
    return [span._replace(region=one) for one in grid(span.region or WHOLE_IMAGE, side, side)]
