"""Conversations and answers as a model's token ids, without PyTorch or transformers."""

import json
import re
import secrets
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, takewhile
from os.path import commonprefix
from typing import Any

from tokenizers import Tokenizer

from apportion.backends.answer_turn import AnswerTurn
from apportion.backends.base import END_OF_TURN, Continuation, Written
from apportion.backends.chat_template import ChatTemplate, probe_of
from apportion.backends.marks import FIXED, SEPARATORS, unmark
from apportion.backends.placement import Placement, place, unplaced
from apportion.backends.tokenizer_files import TokenizerFiles, read_tokenizer
from apportion.prompts.conversation import Conversation, Message
from apportion.prompts.plain import ANSWER_HEADING, plain_answer, transcript
from apportion.prompts.segmentation import Offsets

# Added tokens such as <tool_call> steer a model without being flagged special. Runs of spaces do not.
MARKUP = re.compile(r"<.+>|\[.+\]")
# SentencePiece puts a space before a text. It goes to this character, which joins no token.
_LEAD_IN = "\U0010fffd"


class ChatTokenizer:
    """The tokenizer and chat template of a Hugging Face id at a revision, or of a folder.

    Only the template can write a control token such as `<|im_end|>`. The same characters in a conversation or
    an answer are ordinary text, because this tokenizer knows its control tokens by secret aliases alone.
    """

    template_class = ChatTemplate
    prefers_processor = False
    """Whether the processor's template comes before the tokenizer's own."""

    def __init__(self, model_id: str, revision: str = "main") -> None:
        self._load(read_tokenizer(model_id, revision))

    def _load(self, files: TokenizerFiles) -> None:
        self.commit = files.commit
        self._own_template, self._tool_template, of_processor = (
            self.template_class(source, files.token_names) if source else None
            for source in (files.template, files.tool_template, files.processor_template)
        )
        self._template = (self.prefers_processor and of_processor) or self._own_template or of_processor
        self._turn_of = lru_cache(maxsize=16)(
            lambda template, probe: AnswerTurn(template, probe, self._escape, self._control)
        )
        self._secret = f"Q{secrets.randbits(96)}Z"
        self._load_aliased(files.definition)
        end = self._controls.get(files.token_names.get("eos_token", ""))
        self.end_id: int | None = end["id"] if end else None
        self._turn_end, self._own_turn_end = map(self._closing_token, (self._template, self._own_template))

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

    def write(self, prompt: Conversation, answer: Message | str) -> Written:
        """A logged message as the model would have written it, or a text that it has generated."""
        if not (turn := self._turn(prompt)):
            return Written(answer if isinstance(answer, str) else plain_answer(answer), prompt)
        text, markup = "", []
        parts = self._control.split(turn.adopt(answer) if isinstance(answer, str) else turn.write(answer))
        for position, part in enumerate(parts):
            if position % 2:
                markup.append((len(text), len(text) + len(part)))
            text += self._unescape(part)
        return Written(text, prompt, markup)

    def place(self, answers: Sequence[str]) -> Placement:
        """The answers to one prompt, and how that prompt ends before them."""
        written = [answer for answer in answers if isinstance(answer, Written)]
        if not written:
            return unplaced(list(map(self.answer_ids, answers)))
        opened = self._in_turn(self._leads(written[0])[0], Written("", written[0].prompt))[0]
        leads, ids, _ = zip(*(self._in_turn(self._leads(one)[1], one) for one in written), strict=True)
        return place(opened, list(leads), list(ids))

    def render_answered(self, conversation: Conversation, answer: str) -> str:
        """The prompt and the answer, for a server that takes text."""
        text = self.render(conversation)
        if isinstance(answer, Written) and self.place([answer]).fits(self.prompt_ids([conversation])[0]):
            opened, lead = map(self._unescape, self._leads(answer))
            shared = len(commonprefix([opened, lead]))  # noqa: RUF071
            text = text.removesuffix(opened[shared:]) + lead[shared:]
        return text + self.spell(answer)

    def answer_ids(self, answer: str) -> list[int]:
        """The answer's own tokens. It has an end-of-turn token only for a final `END_OF_TURN`."""
        if isinstance(answer, Written):
            return self._in_turn(self._leads(answer)[1], answer)[1]
        if answer.endswith(END_OF_TURN) and (end := self._controls.get(self._own_turn_end)):
            return [*self.answer_ids(answer[:-1]), end["id"]]
        return self._real([token for token, *_ in self._tokens(self.spell(answer))])

    def spell(self, answer: str) -> str:
        """The answer for a server that takes text."""
        turn_end = self._turn_end if isinstance(answer, Written) else self._own_turn_end
        return answer[:-1] + turn_end if answer.endswith(END_OF_TURN) else answer

    def answer_offsets(self, answer: str) -> list[int]:
        """The code point at which each of `answer_ids` starts."""
        if isinstance(answer, Written):
            return self._in_turn(self._leads(answer)[1], answer)[2]
        return [start for _, start, _ in self._tokens(answer)]

    def answer_text(self, answer: Message) -> str:
        """A logged assistant message as 0.2.0 scored it."""
        return self._own_template.answer(answer) if self._own_template else plain_answer(answer)

    def generated(self, ids: Sequence[int], prompt: Conversation) -> str:
        """The answer that these tokens are to the prompt, with the markup of its calls and its reasoning."""
        if prompt.templating.before_0_3 or not (turn := self._turn(prompt)):
            return self.decode(ids, prompt.continuation)
        text = self._tokenizer.decode(
            [self._alias_ids.get(token, token) for token in ids], skip_special_tokens=False
        )

        def shown(alias: re.Match[str]) -> str:
            content = self._contents[int(alias[1])]
            return content if content in turn.markup or not self._controls[content]["special"] else ""

        return turn.as_logged(self._aliases.sub(shown, text))

    def open_tag(self, prompt: Conversation) -> str:
        """The tag with which the prompt opens the model's reasoning, if it does."""
        return turn.open_tag if (turn := self._turn(prompt)) else ""

    def decode(self, ids: Sequence[int], continuation: bool = False) -> str:
        """Generated tokens as text, without the special ones. A continuation keeps its first space."""
        lead_in = self._tokenizer.encode("a", add_special_tokens=False).ids if continuation else []
        text: str = self._tokenizer.decode([*lead_in, *(self._alias_ids.get(token, token) for token in ids)])
        text = text.removeprefix(self._tokenizer.decode(lead_in))
        return self._aliases.sub(lambda match: self._contents[int(match[1])], text)

    def _tokens(self, answer: str) -> list[tuple[int, int, int]]:
        """Each token, and the code points at which it starts and ends."""
        lead_in = _LEAD_IN if self._adds_space and isinstance(answer, Continuation) else ""
        tokens, shift = self._encode(lead_in + answer), len(lead_in)
        return [(token, start - shift, end - shift) for token, (start, end) in tokens if start >= shift]

    def _encode(self, text: str) -> list[tuple[int, Offsets]]:
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        return list(zip(encoding.ids, encoding.offsets, strict=True))

    def _template_for(self, conversation: Conversation) -> ChatTemplate | None:
        if conversation.continuation:
            return None
        if conversation.templating.before_0_3:
            return self._own_template
        return (conversation.tools and self._tool_template) or self._template

    def _closing_token(self, template: ChatTemplate | None) -> str:
        """Not always the end of text: Gemma's turns close with a token of their own."""
        closing = self._control.search(template.around_answer()[1]) if template else None
        return closing[0] if closing else "\n"

    def _turn(self, prompt: Conversation) -> AnswerTurn | None:
        template = self._template_for(prompt)
        return self._turn_of(template, probe_of(prompt)) if template else None

    def _leads(self, answer: Written) -> tuple[str, str]:
        """How the prompt ends when it is to be answered, and how it ends before this answer."""
        if not (turn := self._turn(answer.prompt)):
            return ANSWER_HEADING, ANSWER_HEADING
        return turn.opened, turn.lead(answer)

    def _in_turn(self, lead: str, answer: Written) -> tuple[list[int], list[int], list[int]]:
        """Tokenized together: the lead's tokens, the answer's, and the code points at which those start.

        A token that holds some of both, such as a space and a word, is the answer's.
        """
        text, markup = self.spell(answer), list(answer.markup)
        if answer.endswith(END_OF_TURN):
            markup.append((len(answer) - 1, len(text)))
        before = "".join(self._aliased(lead))
        spelled, origins, at = "", [], 0
        for start, end in [*markup, (len(text), len(text))]:
            # A guide's tokenizer may lack the token.
            token = self._controls[text[start:end]]["content"] if text[start:end] in self._controls else None
            spelled += text[at:start] + (token or text[start:end])
            origins += [*range(at, start), *([start] * len(token) if token else range(start, end))]
            at = end
        tokens = self._tokens(Continuation(before + spelled))
        own = [(token, start) for token, start, end in tokens if end > len(before)]
        ids = self._real([token for token, *_ in tokens])
        offsets = [origins[max(start - len(before), 0)] for _, start in own]
        return ids[: len(ids) - len(own)], ids[len(ids) - len(own) :], offsets

    def _real(self, ids: list[int]) -> list[int]:
        return [self._real_ids.get(token, token) for token in ids] if self._real_ids else ids

    def _load_aliased(self, definition: dict[str, Any]) -> None:
        added = definition["added_tokens"]
        self._controls = {t["content"]: t for t in added if t["special"] or MARKUP.fullmatch(t["content"])}
        self._contents = {token["id"]: content for content, token in self._controls.items()}
        for token in self._controls.values():
            token["content"] = f"<{self._secret}{token['id']}>"
        longest_first = sorted(self._controls, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._initial = re.compile("|".join({re.escape(content[0]) for content in longest_first}) or "(?!)")
        self._escaped = re.compile(rf"{self._secret}(\d{{7}})")
        self._aliases = re.compile(rf"<{self._secret}(\d+)>")
        self._open(definition)

    def _open(self, definition: dict[str, Any]) -> None:
        """Set up whatever encodes text, from a definition whose control tokens have their aliases."""
        for token in self._controls.values():
            # A unigram model would otherwise find the token in its own vocabulary.
            if definition["model"].get("type") == "Unigram" and token["id"] < len(
                definition["model"]["vocab"]
            ):
                definition["model"]["vocab"][token["id"]][0] = token["content"]
        self._tokenizer = Tokenizer.from_str(json.dumps(definition))
        # An added token that the model's vocabulary lacks is numbered on loading, so aliases shift its id.
        vocabulary = self._tokenizer.get_vocab()
        added = definition["added_tokens"]
        self._alias_ids: dict[int, int] = {token["id"]: vocabulary[token["content"]] for token in added}
        self._real_ids = {alias: real for real, alias in self._alias_ids.items() if alias != real}
        marked = self._tokenizer.encode("a")
        self._adds_space = any(token.startswith(("▁", "Ġ")) for token in marked.tokens)
        self._opening = marked.ids[: len(list(takewhile(bool, marked.special_tokens_mask)))]
        self._tokenizer.post_processor = None  # It trims spaces from offsets.

    def _pieces(self, conversation: Conversation) -> list[str]:
        """The prompt, cut before each control token that the template wrote. No token spans such a cut."""
        if not (template := self._template_for(conversation)):
            return [transcript(conversation)]
        return self._aliased(template.prompt(conversation, self._escape))

    def _aliased(self, escaped: str) -> list[str]:
        parts = self._control.split(escaped)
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
