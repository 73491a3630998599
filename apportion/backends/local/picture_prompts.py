"""Conversations with images as token ids. The template places each image, and the processor spells it."""

from collections.abc import Sequence
from itertools import chain

from apportion.backends.chat_template import ChatTemplate, Json, text_part
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.local.pictures import ROWS, Pictures
from apportion.backends.media_turns import media_in_user_turns
from apportion.backends.message_forms import Escape
from apportion.errors import BackendError
from apportion.prompts.conversation import Conversation
from apportion.prompts.media_absence import STAND_IN, with_stand_ins


class _PartsTemplate(ChatTemplate):
    def prompt(self, conversation: Conversation, escape: Escape) -> str:
        if conversation.media:
            conversation = with_stand_ins(media_in_user_turns(conversation))
        return super().prompt(conversation, escape)

    def _content(self, text: str | None) -> str | list[Json] | None:
        if len(pieces := STAND_IN.split(text or "")) == 1:
            return super()._content(text)
        return [
            {"type": "image"} if at % 2 else text_part(one) for at, one in enumerate(pieces) if at % 2 or one
        ]


class PictureTokenizer(ChatTokenizer):
    """A prompt's pictures must be encoded first, and held while its ids are in use."""

    template_class = _PartsTemplate
    prefers_processor = True

    def show(self, pictures: Pictures, placeholder: int) -> None:
        self._pictures, self._placeholder = pictures, placeholder

    def prompt_ids(self, conversations: Sequence[Conversation]) -> list[list[int]]:
        return list(map(self._with_own_ids, super().prompt_ids(conversations), conversations))

    def owned_ids(self, marked: Conversation) -> tuple[list[int], list[int]]:
        ids, owners = super().owned_ids(marked)
        return self._with_own_ids(ids, marked), owners

    def reopen(self, player: list[int], leader: list[int]) -> list[int]:
        return player if max(player + leader) >= ROWS else super().reopen(player, leader)

    def _pieces(self, conversation: Conversation) -> list[str]:
        if not (media := conversation.media):
            return super()._pieces(conversation)
        template = self._template_for(conversation)
        written = template.prompt(conversation, self._escape) if template else ""
        *before, end = written.split(self._pictures.processor.image_token)
        if len(before) != len(media):
            cause = f"the model's chat template shows {len(before)} of the prompt's {len(media)} images"
            raise BackendError(f"{cause}; choose a model that was trained to chat about images")
        texts = (text + one.spelt(self._pictures[one].text) for text, one in zip(before, media, strict=True))
        return self._aliased("".join(texts) + end)

    def _with_own_ids(self, ids: list[int], conversation: Conversation) -> list[int]:
        if not (media := conversation.media):
            return ids
        own = list(chain.from_iterable(part.ids for one in media for part in self._pictures[one].encodings))
        if (places := ids.count(self._placeholder)) != len(own):
            raise BackendError(f"the model's processor leaves {places} tokens for {len(own)} rows of images")
        following = iter(own)
        return [next(following) if token == self._placeholder else token for token in ids]
