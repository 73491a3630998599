"""What the plan checks and counts of a conversation's images and audio."""

import math
from collections.abc import Sequence

from apportion.backends.declarations import Declaration
from apportion.catalog import Limits
from apportion.errors import RequestError
from apportion.media.audio import AudioFile
from apportion.media.images import ImageFile
from apportion.prompts.conversation import Conversation, Medium, Message
from apportion.prompts.players import Player, Span, media_of
from apportion.schema.config import Budget, Explanation

_VERBS = {"image": "see images", "audio": "hear audio"}
_EXAMPLES = {"image": "HuggingFaceTB/SmolVLM-256M-Instruct", "audio": "openai/whisper-small"}
MOST_UNGUIDED = 48
"""With up to this many other players, a guide that is blind to the media does more harm than good."""
# Media make a prompt dear, and each coalition of regions or stretches is another file to encode.
_PER_PLAYER, _LEAST_EVALUATIONS = 4, 16
_SPOKEN_TOKENS_PER_SECOND = 7


def check_senses(prompt: Conversation, declaration: Declaration) -> None:
    """For a stored job too: only its worker may be able to read what the model is."""
    senses, media = declaration.senses, prompt.media
    for file in (one.file for one in media if one.file.kind not in senses.media):
        remedy = (
            f"choose a model that can, or ask the operator to declare one, such as {_EXAMPLES[file.kind]}"
        )
        raise file.error(f"{declaration.name} cannot {_VERBS[file.kind]}; {remedy}")
    if not senses.window_seconds:
        return
    if not media:
        remedy = "add an `input_audio` part, or choose another model"
        raise RequestError("snapshot", f"{declaration.name} transcribes speech, and there is none; {remedy}")
    # An MP3's encoder pads it a little.
    if math.floor(10 * (seconds := _seconds(prompt))) > 10 * senses.window_seconds:
        cause = (
            f"the audio lasts {seconds:.1f} seconds, and {declaration.name} hears {senses.window_seconds:g}"
        )
        raise media[-1].file.error(f"{cause} at once; send the part that you want explained")


def check_files(prompt: Conversation, limits: Limits) -> None:
    """Nothing is decoded until all headers are within the limits."""
    files = [medium.file for medium in prompt.media]
    if len(files) > limits.media_files:
        cause = f"the prompt has {len(files)} images and recordings, over the limit of {limits.media_files}"
        raise RequestError("snapshot", f"{cause}; remove some")
    pixels, seconds = 0, 0.0
    for file in files:
        if isinstance(file, ImageFile) and (pixels := pixels + file.pixels) > limits.image_pixels:
            cause = f"the images up to here have {pixels} pixels, over the limit of {limits.image_pixels}"
            raise file.error(f"{cause}; scale them down")
        if isinstance(file, AudioFile) and (seconds := seconds + file.seconds) > limits.audio_seconds:
            cause = f"the audio up to here lasts {seconds:.1f} seconds, over the limit"
            raise file.error(f"{cause} of {limits.audio_seconds:g}; send the part that you want explained")
    for file in files:
        file.check()


def media_tokens(medium: Medium, declaration: Declaration) -> float:
    least = declaration.senses.least_image_tokens if medium.file.kind == "image" else 0
    return max(medium.file.tokens, least)


def transcript_tokens(prompt: Conversation, declaration: Declaration) -> float:
    """What a model that transcribes may need for its answer."""
    return _SPOKEN_TOKENS_PER_SECOND * _seconds(prompt) if declaration.senses.window_seconds else 0


def as_long_as_text(prompt: Conversation, declaration: Declaration, bytes_per_token: int) -> Conversation:
    """With a filler of as many tokens for each medium, to be measured like any other prompt."""

    def filled(message: Message) -> Message:
        texts = (
            one.spelt("x" * round(bytes_per_token * media_tokens(one, declaration)))
            if isinstance(one, Medium)
            else one.text
            for one in message.parts
        )
        return message.with_content("\n".join(texts)) if message.media else message

    return prompt._replace(messages=tuple(map(filled, prompt.messages)))


def played_whole(prompt: Conversation, players: Sequence[Player]) -> list[Medium]:
    spans = {span for player in players for span in player.spans} if prompt.media else ()
    return [medium for span, medium in media_of(prompt).items() if span in spans]


def blind_spots(prompt: Conversation, players: Sequence[Player], declaration: Declaration) -> int:
    """How many players hold what no guide can see: a region, a stretch, or a file that has no frozen keys."""
    places = media_of(prompt)

    def is_blind(span: Span) -> bool:
        return bool(span.cut) or (not declaration.senses.images_like_text and any(map(span.holds, places)))

    return sum(any(map(is_blind, player.spans)) for player in players) if places else 0


def unguided_budget(asked: Explanation, n: int, limits: Limits) -> Budget:
    if asked.budget != Budget() or asked.estimator == "exact":
        return asked.budget
    return Budget(evaluations=min(max(_PER_PLAYER * n, _LEAST_EVALUATIONS), limits.evaluations))


def _seconds(prompt: Conversation) -> float:
    return sum(one.file.seconds for one in prompt.media if isinstance(one.file, AudioFile))
