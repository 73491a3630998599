"""A GGUF's own tokenizer and chat template, through the server that has loaded it."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import regex

from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.http import Json
from apportion.backends.tokenizer_files import TokenizerFiles
from apportion.errors import BackendError
from apportion.prompts.conversation import Conversation
from apportion.prompts.segmentation import Offsets

# The server does not say which tokens are special. Few others have a word between punctuation.
_LIKE_A_CONTROL = regex.compile(r"\s*[\p{P}\p{S}].*[\p{L}\p{N}].*[\p{P}\p{S}]|<\|.+\|>")


class Piece(NamedTuple):
    id: int
    spelling: bytes

    @property
    def text(self) -> str | None:
        """None for part of a character."""
        text = self.spelling.decode(errors="ignore")
        return text if text.encode() == self.spelling else None

    @property
    def like_a_control(self) -> bool:
        return bool(_LIKE_A_CONTROL.fullmatch(self.text or ""))


class _Stretch(NamedTuple):
    content: str | int
    """Text, or the id of a control token."""
    start: int
    end: int


class Vocabulary:
    def __init__(self, tokenize: Callable[[Json], Json]) -> None:
        """`tokenize` posts a body to `/tokenize`."""
        self._tokenize = tokenize

    def pieces(
        self, content: Sequence[str | int], *, controls: bool = False, whole: bool = False
    ) -> list[Piece]:
        """Each text is tokenized on its own, and each id stands for itself.

        `controls` reads control tokens in the texts. `whole` adds those that start and end a prompt.
        """
        body = {
            "content": list(content),
            "parse_special": controls,
            "add_special": whole,
            "with_pieces": True,
        }
        return [
            Piece(one["id"], one["piece"].encode() if isinstance(one["piece"], str) else bytes(one["piece"]))
            for one in self._tokenize(body)["tokens"]
        ]


class ServerTokenizer(ChatTokenizer):
    """Renders the template here, so that control tokens go to the server as ids and all text as text.

    It encodes prompts and answers, which is all that scoring needs.
    """

    def __init__(self, vocabulary: Vocabulary, size: int, properties: Json) -> None:
        self._vocabulary = vocabulary
        names = {name: properties.get(name) or "" for name in ("bos_token", "eos_token")}
        self._specials = {
            piece.id: piece.text
            for piece in vocabulary.pieces(range(size))
            if piece.text and (piece.like_a_control or piece.text in names.values())
        }
        added = [
            {"id": token, "content": text, "special": True, "lstrip": False}
            for token, text in self._specials.items()
        ]
        templates = properties.get("chat_template"), properties.get("chat_template_tool_use")
        self._load(TokenizerFiles(None, {"added_tokens": added}, *templates, names))

    def prompt_ids(self, conversations: Sequence[Conversation]) -> list[list[int]]:
        """With the start-of-text token that the server adds where a template does not write it."""
        texts = ("".join(self._pieces(conversation)) for conversation in conversations)
        prompts = ([piece.id for piece in self._tokenized(list(self._stretches(text)))] for text in texts)
        return [ids if ids[: len(self._opening)] == self._opening else self._opening + ids for ids in prompts]

    def _open(self, definition: dict[str, Any]) -> None:
        pieces, specials = self._vocabulary.pieces, self._specials
        self._real_ids = {}
        self._adds_space = pieces(["a"])[0].spelling.startswith(b" ")
        marked = [piece.id for piece in pieces(["a"], whole=True)]
        self._opening = list(takewhile(specials.__contains__, marked))
        # Some, such as Phi-3's, swallow the whitespace after them.
        spaced = [piece.id for piece in pieces([f"{text}\n" for text in specials.values()], controls=True)]
        self._stripping = {
            token for token, after in pairwise([*spaced, *spaced[:1]]) if {token, after} <= specials.keys()
        }
        # The server reads a user-defined token such as <tool_call> in any text, unless the text is cut in it.
        read = [re.escape(specials[one.id]) for one in pieces(list(specials.values())) if one.id in specials]
        self._cuts = re.compile(f"(?={self._initial.pattern})(?={'|'.join(read) or '(?!)'}).", re.DOTALL)

    def _encode(self, text: str) -> list[tuple[int, Offsets]]:
        stretches = list(self._stretches(text))
        # Of each byte that the tokens spell, the code points that it stands for.
        spelled, origins = b"", list[Offsets]()
        for content, start, end in stretches:
            if isinstance(content, int):
                spelled += self._specials[content].encode()
                origins += [(start, end)] * (len(spelled) - len(origins))
            else:
                spelled += content.encode()
                origins += [(at, at + 1) for at in range(start, end) for _ in text[at].encode()]
        tokens, at = [], 0
        for token, spelling in self._tokenized(stretches):
            added_space = spelling.startswith(b" ") and not spelled.startswith(spelling, at)
            first, at = min(at, len(origins) - 1), at + len(spelling) - added_space
            last = min(max(first, at - 1), len(origins) - 1)
            tokens.append((token, (origins[first][0], origins[last][1])))
        return tokens

    def _stretches(self, text: str) -> Iterator[_Stretch]:
        start = 0
        for alias in [*self._aliases.finditer(text), None]:
            end = alias.start() if alias else len(text)
            cuts = [start, *(cut.end() for cut in self._cuts.finditer(text, start, end)), end]
            yield from (
                _Stretch(text[first:last], first, last) for first, last in pairwise(cuts) if first < last
            )
            if alias:
                yield _Stretch(token := int(alias[1]), *alias.span())
                start = alias.end()
                if token in self._stripping:
                    start = len(text) - len(text[start:].lstrip())

    def _tokenized(self, stretches: list[_Stretch]) -> list[Piece]:
        content = [stretch.content for stretch in stretches]
        pieces = self._vocabulary.pieces(content)
        if [one.id for one in pieces if one.id in self._specials] != [
            one for one in content if isinstance(one, int)
        ]:
            remedy = "declare the model's Hugging Face `tokenizer`"
            raise BackendError(f"the server reads some of this text as a control token; {remedy}")
        return pieces
