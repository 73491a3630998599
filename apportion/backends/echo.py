"""Scores a given answer on a completions route: the server echoes the prompt with its log-probabilities."""

from typing import Any

from apportion.backends.amendments import NO_PENALTIES, PLACEHOLDER
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.http import Json
from apportion.backends.replies import checked_logprobs, ending_of
from apportion.errors import BackendError
from apportion.prompts.conversation import Conversation

_REMEDY = "if it cannot score, declare the model without `scoring`"
_MISCOUNT = (
    'either the declared `tokenizer` is not the model\'s, or `scoring` is "text" and the conversation holds '
    "something that the server reads as a control token, or the server cut the prompt to fit its context"
)
# Some servers read `max_tokens: 0` as no limit. Under a penalty, the token chosen is not the likeliest.
_SETTINGS = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0, **NO_PENALTIES}


def prompt_ids(tokenizer: ChatTokenizer, prompt: Conversation) -> list[int]:
    """Nothing predicts from nothing, so an emptied prompt is the end-of-text token."""
    return tokenizer.prompt_ids([prompt])[0] or [tokenizer.end_id or 0]


def scored_ids(tokenizer: ChatTokenizer, prompt: Conversation, answer: str) -> tuple[list[int], list[int]]:
    """The tokens that stand before the answer, and the answer's own."""
    placed = tokenizer.place([answer])
    return placed.after(prompt_ids(tokenizer, prompt)), placed.answers[0]


class Echo:
    """One request, and the check that its reply really scored the answer's tokens."""

    def __init__(self, tokenizer: ChatTokenizer, prompt: Conversation, answer: str, as_ids: bool) -> None:
        if not as_ids and prompt.continuation and not prompt.messages[0].content:
            prompt = prompt._replace(messages=(prompt.messages[0].with_content(PLACEHOLDER),))
        before, answer_ids = scored_ids(tokenizer, prompt, answer)
        ids = before + answer_ids
        self._tokens, self._answer_tokens = len(ids), len(answer_ids)
        sent = ids if as_ids else tokenizer.render_answered(prompt, answer)
        self.body = {"prompt": sent, **_SETTINGS}

    def logprobs(self, reply: Json) -> list[float]:
        choice = reply["choices"][0]
        if choice.get("finish_reason"):
            ending_of(choice)
        echoed = choice.get("logprobs") or {}
        every: list[Any] = echoed.get("token_logprobs") or []
        # Counted from the end, since llama-cpp-python leaves every start-of-text token out of its lists.
        end = len(every) - reply["usage"]["completion_tokens"]
        if end <= self._answer_tokens:
            raise BackendError(f"the server ignored `echo` and did not score the answer; {_REMEDY}")
        if (counted := reply["usage"]["prompt_tokens"]) != self._tokens or end > counted:
            cause = f"the server read {counted} tokens and scored {end}, where {self._tokens} were sent"
            raise BackendError(f"{cause}; {_MISCOUNT}")
        found = checked_logprobs(every[end - self._answer_tokens : end])
        # The token that it chose greedily must be its most likely one, or the lists are shifted.
        if len(every) > end and every[end] < max(echoed["top_logprobs"][end].values()) - 0.1:
            raise BackendError(f"the server's log-probabilities do not line up with its tokens; {_REMEDY}")
        return found
