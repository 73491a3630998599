"""Conversations and answers as a model's token ids, without PyTorch or transformers."""

import json
import re
import secrets
from collections.abc import Sequence
from itertools import chain, takewhile
from typing import Any

from tokenizers import Tokenizer

from apportion.backends.base import END_OF_TURN, Continuation
from apportion.backends.chat_template import ChatTemplate
from apportion.backends.marks import FIXED, SEPARATORS, unmark
from apportion.backends.tokenizer_files import read_tokenizer
from apportion.prompts.conversation import Conversation, Message
from apportion.prompts.plain import plain_answer, transcript

# Added tokens such as <tool_call> steer a model without being flagged special. Runs of spaces do not.
MARKUP = re.compile(r"<.+>|\[.+\]")
# SentencePiece puts a space before a text. It goes to this character, which joins no token.
_LEAD_IN = "\U0010fffd"


class ChatTokenizer:
    """The tokenizer and chat template of a Hugging Face id at a revision, or of a folder.

    Only the template can write a control token such as `<|im_end|>`. The same characters in a conversation or
    an answer are ordinary text, because this tokenizer knows its control tokens by secret aliases alone.
    """

    def __init__(self, model_id: str, revision: str = "main") -> None:
        files = read_tokenizer(model_id, revision)
        self.commit = files.commit
        self._template = ChatTemplate(files.template, files.token_names) if files.template else None
        self._secret = f"Q{secrets.randbits(96)}Z"
        self._load_aliased(files.definition)
        end = self._controls.get(files.token_names.get("eos_token", ""))
        self.end_id: int | None = end["id"] if end else None
        # Not always the end of text: Gemma's turns close with a token of their own.
        closing = self._control.search(self._template.around_answer()[1]) if self._template else None
        self._turn_end = closing[0] if closing else "\n"

    def render(self, conversation: Conversation) -> str:
        """The prompt as text, up to where the answer starts. Text cannot mark control tokens: prefer ids."""
        if not (template := self._template_for(conversation)):
            return transcript(conversation)
        return self._unescape(template.prompt(conversation, self._escape))

    def prompt_ids(self, conversations: Sequence[Conversation]) -> list[list[int]]:
        """Each prompt up to where the answer starts. A turn that several prompts share is tokenized once."""
        prompts = [self._pieces(conversation) for conversation in conversations]
        distinct = list(dict.fromkeys(chain.from_iterable(prompts)))
        encodings = self._tokenizer.encode_batch_fast(distinct, add_special_tokens=False)
        ids = {piece: self._real(encoding.ids) for piece, encoding in zip(distinct, encodings, strict=True)}
        openings = [[] if self._template_for(one) else self._opening for one in conversations]
        return [
            list(chain(opening, *(ids[piece] for piece in pieces)))
            for opening, pieces in zip(openings, prompts, strict=True)
        ]

    def owned_ids(self, marked: Conversation) -> tuple[list[int], list[int]]:
        """The prompt of a conversation whose players are marked, and the owner of each token."""
        ids = [] if self._template_for(marked) else list(self._opening)
        owners = [FIXED] * len(ids)
        for text, of_character in map(unmark, self._pieces(marked)):
            encoding = self._tokenizer.encode(text, add_special_tokens=False)
            ids += self._real(encoding.ids)
            # A token that holds anything of a player's goes with that player.
            owners += [int(of_character[start:end].max(initial=FIXED)) for start, end in encoding.offsets]
        return ids, owners

    def reopen(self, player: list[int], leader: list[int]) -> list[int]:
        """A player's tokens when it begins as `leader` does, and not with its own separator."""
        text, first = self.decode(player), self.decode(leader)
        opening = first[: len(first) - len(first.lstrip())]
        return self.answer_ids(opening + text.lstrip(SEPARATORS)) or player

    def answer_ids(self, answer: str) -> list[int]:
        """The answer tokenized on its own. It has an end-of-turn token only for a final `END_OF_TURN`."""
        if answer.endswith(END_OF_TURN) and (end := self._controls.get(self._turn_end)):
            return [*self.answer_ids(answer[:-1]), end["id"]]
        return self._real([token for token, _ in self._tokens(self.spell(answer))])

    def spell(self, answer: str) -> str:
        """The answer for a server that takes text."""
        return answer[:-1] + self._turn_end if answer.endswith(END_OF_TURN) else answer

    def answer_offsets(self, answer: str) -> list[int]:
        """The code point at which each of `answer_ids` starts."""
        return [start for _, start in self._tokens(answer)]

    def answer_text(self, answer: Message) -> str:
        """A logged assistant message, tool calls included, as this model would have written it."""
        return self._template.answer(answer) if self._template else plain_answer(answer)

    def decode(self, ids: Sequence[int], continuation: bool = False) -> str:
        """Generated tokens as text, without the special ones. A continuation keeps its first space."""
        lead_in = self._tokenizer.encode("a", add_special_tokens=False).ids if continuation else []
        text: str = self._tokenizer.decode([*lead_in, *(self._alias_ids.get(token, token) for token in ids)])
        text = text.removeprefix(self._tokenizer.decode(lead_in))
        return self._aliases.sub(lambda match: self._contents[int(match[1])], text)

    def _tokens(self, answer: str) -> list[tuple[int, int]]:
        """Each token, and the code point at which it starts."""
        lead_in = _LEAD_IN if self._adds_space and isinstance(answer, Continuation) else ""
        encoding = self._tokenizer.encode(lead_in + answer, add_special_tokens=False)
        tokens = zip(encoding.ids, encoding.offsets, strict=True)
        return [(token, start - len(lead_in)) for token, (start, _) in tokens if start >= len(lead_in)]

    def _template_for(self, conversation: Conversation) -> ChatTemplate | None:
        return None if conversation.continuation else self._template

    def _real(self, ids: list[int]) -> list[int]:
        return [self._real_ids.get(token, token) for token in ids] if self._real_ids else ids

    def _load_aliased(self, definition: dict[str, Any]) -> None:
        added = definition["added_tokens"]
        self._controls = {t["content"]: t for t in added if t["special"] or MARKUP.fullmatch(t["content"])}
        self._contents = {token["id"]: content for content, token in self._controls.items()}
        for token in self._controls.values():
            token["content"] = f"<{self._secret}{token['id']}>"
            # A unigram model would otherwise find the token in its own vocabulary.
            if definition["model"].get("type") == "Unigram" and token["id"] < len(
                definition["model"]["vocab"]
            ):
                definition["model"]["vocab"][token["id"]][0] = token["content"]
        self._tokenizer = Tokenizer.from_str(json.dumps(definition))
        # An added token that the model's vocabulary lacks is numbered on loading, so aliases shift its id.
        vocabulary = self._tokenizer.get_vocab()
        self._alias_ids: dict[int, int] = {token["id"]: vocabulary[token["content"]] for token in added}
        self._real_ids = {alias: real for real, alias in self._alias_ids.items() if alias != real}
        marked = self._tokenizer.encode("a")
        self._adds_space = any(token.startswith(("▁", "Ġ")) for token in marked.tokens)
        self._opening = marked.ids[: len(list(takewhile(bool, marked.special_tokens_mask)))]
        self._tokenizer.post_processor = None  # It trims spaces from offsets.

        longest_first = sorted(self._controls, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._initial = re.compile("|".join({re.escape(content[0]) for content in longest_first}) or "(?!)")
        self._escaped = re.compile(rf"{self._secret}(\d{{7}})")
        self._aliases = re.compile(rf"<{self._secret}(\d+)>")

    def _pieces(self, conversation: Conversation) -> list[str]:
        """The prompt, cut before each control token that the template wrote. No token spans such a cut."""
        if not (template := self._template_for(conversation)):
            return [transcript(conversation)]
        parts = self._control.split(template.prompt(conversation, self._escape))
        pieces = [self._unescape(parts[0])]
        for content, text in zip(parts[1::2], parts[2::2], strict=True):
            token = self._controls[content]
            if token["lstrip"]:
                pieces[-1] = pieces[-1].rstrip()
            pieces.append(token["content"] + self._unescape(text))
        return pieces

    def _escape(self, text: str) -> str:
        """Hide every character that could start a control token, even with the next field's help."""
        return self._initial.sub(lambda match: f"{self._secret}{ord(match[0]):07}", text)

    def _unescape(self, text: str) -> str:
        return self._escaped.sub(lambda match: chr(int(match[1])), text)
