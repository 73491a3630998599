"""A model behind an OpenAI-compatible server."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import Any

from apportion.backends.base import GeneratingModel, Generation, Scores, Stream
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import ApiModel
from apportion.backends.echo import Echo
from apportion.backends.http import Post, Server, ServerError
from apportion.errors import BackendError
from apportion.prompts.conversation import Conversation, Message, ToolCall
from apportion.prompts.plain import plain_answer

_SETTINGS = {"scoring", "tokenizer", "reasoning", "empty_placeholder", "extra_body"}


class ApiBackend(GeneratingModel):
    def __init__(self, declaration: ApiModel) -> None:
        self._declaration = declaration
        self._server = Server(declaration)
        self.wind_down = self._server.calls.wind_down
        self._usage: Counter[str] = Counter()
        self._counting = Lock()
        self._tokenizer = None
        if declaration.scoring:
            source = declaration.tokenizer or declaration.model_id
            try:
                self._tokenizer = ChatTokenizer(source, declaration.tokenizer_revision)
            except (OSError, ValueError) as error:
                raise BackendError(
                    f"cannot load the tokenizer {source}; declare `tokenizer`: {error}"
                ) from error

    def describe(self) -> dict[str, Any]:
        settings = self._declaration.model_dump(mode="json", include=_SETTINGS)
        settings["tokenizer_revision"] = self._tokenizer and self._tokenizer.commit
        return {"revision": self._declaration.revision, "device": "remote", "settings": settings}

    def usage(self) -> dict[str, int]:
        with self._counting:
            return dict(self._usage)

    def answer_text(self, answer: Message) -> str:
        return self._tokenizer.answer_text(answer) if self._tokenizer else plain_answer(answer)

    def token_offsets(self, answer: str) -> list[int]:
        return self._scoring_tokenizer().answer_offsets(answer)

    def score(
        self, prompts: Sequence[Conversation], answers: Sequence[str], reference: Conversation | None = None
    ) -> Stream[Scores]:
        tokenizer, as_ids = self._scoring_tokenizer(), self._declaration.scoring == "token_ids"

        def score_one(prompt: Conversation, post: Post) -> Scores:
            logprobs = []
            for answer in answers:
                echo = Echo(tokenizer, prompt, answer, as_ids)
                reply = self._call(post, "/completions", echo.body)
                with self._reading():
                    logprobs.append(echo.logprobs(reply))
            return Scores(logprobs)

        return self._server.map(score_one, prompts)

    def generate(
        self,
        prompts: Sequence[Conversation],
        max_new_tokens: int,
        *,
        logprobs: bool = False,
        draft: str | None = None,
    ) -> Stream[Generation]:
        settings: dict[str, Any] = {"max_tokens": max_new_tokens, "temperature": 0}
        if self._declaration.reasoning:
            settings = {"max_completion_tokens": max_new_tokens + self._declaration.reasoning_tokens}
        if logprobs:
            settings["logprobs"] = True

        def generate_one(prompt: Conversation, post: Post) -> Generation:
            body = {"messages": [self._message(one) for one in prompt.messages], **settings}
            if prompt.tools:
                body["tools"] = json.loads(prompt.tools)
            try:
                reply = self._call(post, "/chat/completions", body)
            except ServerError as error:
                # Azure blocks a prompt with a 400.
                if error.code == "content_filter":
                    return Generation("", refusal=str(error))
                raise
            with self._reading():
                return _generation(reply["choices"][0])

        return self._server.map(generate_one, prompts)

    def _call(self, post: Post, path: str, body: dict[str, Any]) -> dict[str, Any]:
        reply: dict[str, Any] = post(
            path, {"model": self._declaration.model_id, **body, **self._declaration.extra_body}
        )
        with self._counting, self._reading():
            usage = reply.get("usage") or {}
            self._usage.update(
                calls=1,
                prompt_tokens=usage.get("prompt_tokens") or 0,
                completion_tokens=usage.get("completion_tokens") or 0,
                cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
            )
        return reply

    def _message(self, message: Message) -> dict[str, Any]:
        if_empty = None if message.tool_calls else self._declaration.empty_placeholder or ""
        return message.as_openai() | {"content": message.content or if_empty}

    def _scoring_tokenizer(self) -> ChatTokenizer:
        if self._tokenizer is None:
            raise BackendError(f"{self._declaration.name} is declared without `scoring`")
        return self._tokenizer

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, AttributeError) as error:
            cause = f"the reply of {self._declaration.name} is not in OpenAI's format ({error!r})"
            raise BackendError(f"{cause}; check its `base_url`") from None


def _generation(choice: dict[str, Any]) -> Generation:
    message, reason = choice["message"], choice.get("finish_reason")
    content = message.get("content")
    if isinstance(content, list):
        content = "\n".join(part["text"] for part in content if part["type"] == "text")
    calls = tuple(
        ToolCall("", call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls") or ()
    )
    text = plain_answer(Message("assistant", content or message.get("refusal") or "", tool_calls=calls))
    refusal = None
    if message.get("refusal"):
        refusal = f"it refused: {message['refusal']}"
    elif reason == "content_filter":
        refusal = "its content filter stopped the answer"
    elif not text and reason == "length":
        refusal = "it reached the token limit before any text; raise max_new_tokens"
    elif not text and content is None:
        refusal = f"its content is null, with finish_reason {reason!r}"
    tokens = (choice.get("logprobs") or {}).get("content") or ()
    return Generation(text, [token["logprob"] for token in tokens] or None, refusal)
