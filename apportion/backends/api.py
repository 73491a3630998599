"""A model behind an OpenAI-compatible server."""

import asyncio
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from apportion.backends.amendments import (
    CHAT,
    NO_PENALTIES,
    PENALTIES,
    PLACEHOLDER,
    REASONING,
    TEMPLATE_KWARGS,
    Amender,
    Amendment,
    signed,
)
from apportion.backends.base import GeneratingModel, Generation, Scores, Stream
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import ApiModel
from apportion.backends.echo import Echo, prompt_ids
from apportion.backends.http import Caller, Json, Root, Server
from apportion.backends.media_turns import media_in_user_turns, openai_parts
from apportion.backends.replies import generation_of, refusal_in, usage_of
from apportion.backends.server_errors import ServerError
from apportion.errors import BackendError
from apportion.prompts.conversation import Conversation, Message
from apportion.prompts.plain import plain_answer

T = TypeVar("T")
Usage = Callable[[Json], dict[str, int]]

_SETTINGS = {"scoring", "tokenizer", "reasoning", "empty_placeholder", "extra_body"}
_ADAPTER = ("lora", "lora_path")
# OpenRouter cuts the middle out of a long prompt unless told not to. It has had two names for that.
_FOR_HOST: dict[str | None, Json] = {
    "openrouter.ai": {"transforms": [], "plugins": [{"id": "context-compression", "enabled": False}]}
}


def extra_body(declaration: ApiModel) -> Json:
    return _FOR_HOST.get(declaration.base_url.host, {}) | declaration.extra_body


class ApiBackend(GeneratingModel):
    def __init__(self, declaration: ApiModel) -> None:
        self._declaration = declaration
        self._server = Server(declaration)
        self._amender = Amender()
        self._tokenizer = self._load_tokenizer() if declaration.scoring else None

    def describe(self) -> dict[str, Any]:
        settings = self._declaration.model_dump(mode="json", include=_SETTINGS)
        settings["tokenizer_revision"] = self._tokenizer and self._tokenizer.commit
        return {
            "revision": self._declaration.revision,
            "device": "remote",
            "settings": settings,
        } | self._declaration.template_record

    def usage(self) -> dict[str, int]:
        return dict(self._server.usage)

    def wind_down(self, reason: BaseException) -> bool:
        return self._server.calls.wind_down(reason)

    def answer_text(self, answer: Message) -> str:
        return self._tokenizer.answer_text(answer) if self._tokenizer else plain_answer(answer)

    def write(self, prompt: Conversation, answer: Message | str) -> str:
        if self._tokenizer:
            return self._tokenizer.write(prompt, answer)
        return answer if isinstance(answer, str) else plain_answer(answer)

    def token_offsets(self, answer: str) -> list[int]:
        return self._scoring_tokenizer().answer_offsets(answer)

    def score(
        self, prompts: Sequence[Conversation], answers: Sequence[str], reference: Conversation | None = None
    ) -> Stream[Scores]:
        async def score_one(prompt: Conversation, caller: Caller) -> Scores:
            return Scores([await self._logprobs(caller, prompt, answer) for answer in answers])

        return self._server.map(score_one, prompts, self._slots(prompts))

    def generate(
        self,
        prompts: Sequence[Conversation],
        max_new_tokens: int,
        *,
        logprobs: bool = False,
        draft: str | None = None,
    ) -> Stream[Generation]:
        async def generate_one(prompt: Conversation, caller: Caller) -> Generation:
            write = plain_answer if prompt.templating.before_0_3 else partial(self.write, prompt)
            open_tag = self._tokenizer.open_tag(prompt) if self._tokenizer and prompt.wants_reply else ""
            try:
                read = partial(generation_of, write=write, open_tag=open_tag)
                return await self._complete(caller, prompt, max_new_tokens, read, logprobs)
            except ServerError as error:
                if refusal := refusal_in(error):
                    return Generation("", refusal=refusal)
                raise

        return self._server.map(generate_one, prompts)

    def count_tokens(self, prompts: Sequence[Conversation]) -> Stream[int]:
        async def count_one(prompt: Conversation, caller: Caller) -> int:
            try:
                return (await self._complete(caller, prompt, 1, usage_of))["prompt_tokens"]
            except ServerError as error:
                if error.rejected or refusal_in(error):
                    return 0
                raise

        return self._server.map(count_one, prompts)

    def _load_tokenizer(self) -> ChatTokenizer | None:
        source = self._declaration.tokenizer or self._declaration.model_id
        try:
            return ChatTokenizer(source, self._declaration.tokenizer_revision)
        except (OSError, ValueError) as error:
            raise BackendError(f"cannot load the tokenizer {source}; declare `tokenizer`: {error}") from error

    def _slots(self, prompts: Sequence[Conversation]) -> int | None:
        """How many of these prompts the server keeps at once, if that is known to be few."""
        return None

    async def _logprobs(self, caller: Caller, prompt: Conversation, answer: str) -> list[float]:
        as_ids = self._declaration.scoring == "token_ids"
        echo = await asyncio.to_thread(Echo, self._scoring_tokenizer(), prompt, answer, as_ids)
        return await self._call(caller, "/completions", echo.body, echo.logprobs, [PENALTIES])

    async def _complete(
        self,
        caller: Caller,
        prompt: Conversation,
        limit: int,
        read: Callable[[Json], T],
        logprobs: bool = False,
    ) -> T:
        body: Json = {"max_tokens": limit + self._declaration.thinking_tokens, "temperature": 0}
        amendments = []
        if self._declaration.reasoning:
            amendments.append(REASONING)
        if logprobs:
            body["logprobs"] = 1 if prompt.continuation else True
        if prompt.continuation:
            body["prompt"] = self._text_to_continue(prompt)
            return await self._call(caller, "/completions", body, read, amendments)
        # Encoding an image would hold up every other call.
        body["messages"] = (
            await asyncio.to_thread(self._messages, prompt) if prompt.media else self._messages(prompt)
        )
        if tools := json.loads(prompt.tools or "[]"):
            body["tools"] = tools
        if kwargs := json.loads(prompt.templating.kwargs):
            body[TEMPLATE_KWARGS] = kwargs
        return await self._call(caller, "/chat/completions", body, read, [*amendments, *CHAT])

    async def _call(
        self,
        caller: Caller,
        path: str,
        body: Json,
        read: Callable[[Json], T],
        amendments: Sequence[Amendment],
    ) -> T:
        declared = self._declaration
        # A penalty that is declared for answers would fail the check of a score. The prompt's kwargs
        # already hold the declared ones.
        decided = {*NO_PENALTIES, TEMPLATE_KWARGS} & body.keys()
        extra = {key: value for key, value in extra_body(declared).items() if key not in decided}

        count_and_read = partial(self._read, caller, usage_of, read, "OpenAI")

        async def post(amended: Json) -> T:
            return await caller.post(path, {"model": declared.model_id, **amended, **extra}, count_and_read)

        result, applied = await self._amender.send(post, body, amendments)
        caller.count({amendment.counted_as: 1 for amendment in applied})
        return result

    async def _call_natively(
        self, caller: Caller, path: str, body: Json, usage: Usage, read: Callable[[Json], T]
    ) -> T:
        """On a route of the server's own. Of `extra_body`, only what picks an adapter bears on a score."""
        adapter = {key: value for key, value in self._declaration.extra_body.items() if key in _ADAPTER}
        count_and_read = partial(self._read, caller, usage, read, str(self._declaration.scoring))
        return await caller.post(Root(path), body | adapter, count_and_read)

    def _read(
        self, caller: Caller, usage: Usage, read: Callable[[Json], T], format_of: str, reply: Json
    ) -> T:
        try:
            caller.count({"calls": 1} | usage(reply))
            return read(reply)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            cause = f"the reply of {self._declaration.name} is not in {format_of}'s format ({error!r:.200})"
            raise BackendError(f"{cause}; check its `base_url`") from None

    def _text_to_continue(self, prompt: Conversation) -> str | list[int]:
        if self._declaration.scoring not in (None, "text"):
            return prompt_ids(self._scoring_tokenizer(), prompt)
        # llama-server answers an empty prompt with nothing, and others reject it.
        return prompt.messages[0].content or self._declaration.empty_placeholder or PLACEHOLDER

    def _messages(self, prompt: Conversation) -> list[Json]:
        return [self._message(one) for one in media_in_user_turns(prompt).messages]

    def _message(self, message: Message) -> Json:
        sent = message.as_openai()
        if message.media:
            return sent | {"content": openai_parts(message)}
        if not message.tool_calls:
            return sent | {"content": message.content or self._declaration.empty_placeholder or ""}
        calls = map(signed, sent["tool_calls"], (call.signature for call in message.tool_calls))
        return sent | {"content": message.content or None, "tool_calls": list(calls)}

    def _scoring_tokenizer(self) -> ChatTokenizer:
        if self._tokenizer is None:
            raise BackendError(f"{self._declaration.name} is declared without `scoring`")
        return self._tokenizer
