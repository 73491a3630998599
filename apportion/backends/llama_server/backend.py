"""The `api` backend for `scoring = "llama-server"`."""

import asyncio
from collections.abc import Callable, Sequence
from functools import lru_cache
from http import HTTPStatus
from pathlib import PureWindowsPath
from typing import Any, TypeVar

from apportion.backends.api import ApiBackend
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import ApiModel
from apportion.backends.echo import scored_ids
from apportion.backends.http import Caller, Json, Root, Server
from apportion.backends.llama_server.forcing import Forcing
from apportion.backends.llama_server.vocabulary import ServerTokenizer, Vocabulary
from apportion.backends.loading import keeping
from apportion.backends.server_errors import ServerError
from apportion.errors import BackendError
from apportion.games.checkpoints import checkpoint
from apportion.prompts.conversation import Conversation, characters

T = TypeVar("T")

_IDENTITY = ("model_path", "chat_template", "chat_template_tool_use", "build_info", "model_alias")
_SAMPLE = "Refunds take 30 days, in Zürich too"
_COMPARED = 8
# Fewer than in English, so that the estimate of a prompt's tokens errs on the high side.
_CHARACTERS_PER_TOKEN = 3
_TEMPLATE_AND_ANSWER_TOKENS = 256


class LlamaServerBackend(ApiBackend):
    def __init__(self, declaration: ApiModel) -> None:
        super().__init__(declaration)
        # A tokenizer asks while a stream of scores is open.
        self._aside = Server(declaration)
        self._vocabulary = Vocabulary(
            lambda body: self._ask("/tokenize", body | {"model": declaration.model_id})
        )
        self._properties: Json = {}

    def describe(self) -> dict[str, Any]:
        """The server may have restarted with another model, so each job begins by asking what it runs."""
        self._connect()
        described = super().describe()
        # The name alone: a path can hold a user's name. This class takes either separator.
        described["settings"]["file"] = PureWindowsPath(self._properties["model_path"]).name
        return described | {"server": self._properties.get("build_info")}

    def _load_tokenizer(self) -> ChatTokenizer | None:
        return super()._load_tokenizer() if self._declaration.tokenizer else None

    def _connect(self) -> None:
        try:
            with keeping():
                properties = self._ask("/props", None, checkpoint)
        except ServerError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            properties = {}
        if "total_slots" not in properties:
            cause = f"the server of {self._declaration.name} is not a llama-server with this model"
            raise BackendError(f"{cause}; check its `base_url`, `model_id` and `scoring`")
        if any(properties.get(key) != self._properties.get(key) for key in _IDENTITY):
            if self._declaration.tokenizer:
                self._check_declared_tokenizer()
            else:
                self._tokenizer = ServerTokenizer(self._vocabulary, self._vocabulary_size(), properties)
            self._forcing = Forcing(self._vocabulary.pieces(["a"])[-1].id)
            self._plain = lru_cache(maxsize=256)(self._find_plain)
        self._properties = properties

    def _slots(self, prompts: Sequence[Conversation]) -> int:
        """A call beyond the slots would evict another's prompt, and the slots may share one context."""
        tokens = (
            max(map(characters, prompts), default=0) // _CHARACTERS_PER_TOKEN + _TEMPLATE_AND_ANSWER_TOKENS
        )
        fitting = self._properties["default_generation_settings"]["n_ctx"] // tokens
        return int(max(1, min(self._properties["total_slots"], fitting)))

    async def _logprobs(self, caller: Caller, prompt: Conversation, answer: str) -> list[float]:
        before, own = await asyncio.to_thread(scored_ids, self._scoring_tokenizer(), prompt, answer)
        plain = await asyncio.to_thread(self._plain, tuple(own))

        async def complete(body: Json, read: Callable[[Json], T]) -> T:
            body = body | {"model": self._declaration.model_id}
            return await self._call_natively(caller, "/completion", body, _usage, read)

        return await self._forcing.logprobs(complete, before, own, plain)

    def _find_plain(self, tokens: tuple[int, ...]) -> list[bool]:
        """Which tokens a grammar can force, by the server's own spelling: a wrong guess would abort it."""
        end = self._properties.get("eos_token")
        return [
            bool(piece.text)
            and piece.text != end
            and not piece.like_a_control
            and b"\0" not in piece.spelling
            for piece in self._vocabulary.pieces(tokens)
        ]

    def _check_declared_tokenizer(self) -> None:
        served = [piece.id for piece in self._vocabulary.pieces([_SAMPLE])]
        # The two may differ in the space that SentencePiece puts before a text.
        if served[-_COMPARED:] != self._scoring_tokenizer().answer_ids(_SAMPLE)[-_COMPARED:]:
            cause = f"the `tokenizer` is not that of the model on the server of {self._declaration.name}"
            raise BackendError(f"{cause}; remove the key, and the server's own is used")

    def _vocabulary_size(self) -> int:
        served = self._ask("/v1/models", None).get("data", [])
        named = [one for one in served if one.get("id") == self._declaration.model_id] or served
        match named:
            case [{"meta": {"n_vocab": int(size)}}]:
                return size
        raise BackendError(f"the server does not describe {self._declaration.name}; declare its `tokenizer`")

    def _ask(self, path: str, body: Json | None, waiting: Callable[[], None] = lambda: None) -> Json:
        async def call(_: None, caller: Caller) -> Json:
            return await caller.post(Root(path), body, dict)

        replies = []
        for chunk in self._aside.map(call, [None]):
            replies += chunk
            waiting()
        return replies[0][1]


def _usage(reply: Json) -> dict[str, int]:
    timings = reply["timings"]
    return {
        "prompt_tokens": reply["tokens_evaluated"],
        "completion_tokens": timings["predicted_n"],
        "cached_tokens": max(timings.get("cache_n", 0), 0),
    }
