"""Texts as token ids for a model with no chat template, through transformers' own tokenizer."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import transformers

from apportion.backends.base import END_OF_TURN, Continuation
from apportion.backends.declarations import TransformersModel
from apportion.backends.model_files import fetch
from apportion.backends.placement import Placement, unplaced
from apportion.prompts.bare import bare_text
from apportion.prompts.conversation import Conversation, Message
from apportion.prompts.plain import plain_answer

# Attention's memory grows with the square of the length, and relative positions set it no limit.
_LONGEST_UNLIMITED = 4096


class BareTokenizer:
    """Only the tokenizer can write a control token such as `[SEP]`. In a text, it is ordinary text."""

    def __init__(self, declaration: TransformersModel) -> None:
        self.commit = fetch(declaration.model_id, declaration.revision, ["config.json"])[1]
        library: Any = transformers
        self._tokenizer = library.AutoTokenizer.from_pretrained(
            declaration.model_id, revision=self.commit, trust_remote_code=False, split_special_tokens=True
        )
        self.end_id: int | None = self._tokenizer.eos_token_id
        self.pad_id: int | None = self._tokenizer.pad_token_id
        self._controls = frozenset(self._tokenizer.all_special_ids)

    def longest(self, positions: int | None) -> int:
        """The tokens that a model with so many positions reads. A tokenizer with no limit states 1e30."""
        return min(positions, self._tokenizer.model_max_length) if positions else _LONGEST_UNLIMITED

    def encode(
        self, texts: Sequence[str], seconds: Sequence[str] | None = None
    ) -> dict[str, list[list[int]]]:
        """`input_ids`, and `token_type_ids` if the model takes them, of texts or of pairs. Nothing is cut."""
        encoded = self._tokenizer(
            texts, seconds, truncation=False, return_attention_mask=False, return_special_tokens_mask=True
        )
        rows = zip(encoded["input_ids"], encoded.pop("special_tokens_mask"), strict=True)
        ids = [
            [token if own else self._as_text(token) for token, own in zip(*row, strict=True)] for row in rows
        ]
        return {**encoded, "input_ids": ids}

    def prompt_ids(self, conversations: Sequence[Conversation]) -> list[list[int]]:
        return self.encode([bare_text(one) for one in conversations])["input_ids"]

    def answer_opening(self) -> list[int]:
        """The control tokens with which each answer starts, such as BART's `<s>`."""
        ids = self._tokenizer(text_target="a")["input_ids"]
        return list(takewhile((self._controls - {self._tokenizer.unk_token_id}).__contains__, ids))

    def answer_text(self, answer: Message) -> str:
        return plain_answer(answer)

    def answer_ids(self, answer: str) -> list[int]:
        return [token for token, _ in self._tokens(answer)]

    def answer_offsets(self, answer: str) -> list[int]:
        return [start for _, start in self._tokens(answer)]

    def place(self, answers: Sequence[str]) -> Placement:
        return unplaced(list(map(self.answer_ids, answers)))

    def generated(self, ids: Sequence[int], prompt: Conversation) -> str:
        return self.decode(ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True)).strip()

    def _tokens(self, answer: str) -> list[tuple[int, int]]:
        """Each token, and the code point at which it starts. A line break ends a label after `prompt`."""
        if answer.endswith("\n" if isinstance(answer, Continuation) else END_OF_TURN):
            end = [] if self.end_id is None else [(self.end_id, len(answer) - 1)]
            return self._tokens(answer[:-1]) + end
        fast = self._tokenizer.is_fast
        encoded = self._tokenizer(text_target=answer, add_special_tokens=False, return_offsets_mapping=fast)
        ids = encoded["input_ids"]
        if fast:
            starts = [start for start, _ in encoded["offset_mapping"]]
        else:
            starts = [min(len(self.decode(ids[:count])), len(answer) - 1) for count in range(len(ids))]
        return list(zip(map(self._as_text, ids), starts, strict=True))

    def _as_text(self, token: int) -> int:
        """A unigram model finds a control token in its own vocabulary, though it was told to split it."""
        unknown = self._tokenizer.unk_token_id if token in self._controls else None
        return token if unknown is None else unknown
