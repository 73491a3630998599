"""Scores a given answer on a completions route: the server echoes the prompt with its log-probabilities."""

from typing import Any

from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.errors import BackendError
from apportion.prompts.conversation import Conversation

_REMEDY = "if it cannot score, declare the model without `scoring`"
_MISCOUNT = (
    'either the declared `tokenizer` is not the model\'s, or `scoring` is "text" and the conversation holds '
    "something that the server reads as a control token"
)


class Echo:
    """One request, and the check that its reply really scored the answer's tokens."""

    def __init__(self, tokenizer: ChatTokenizer, prompt: Conversation, answer: str, as_ids: bool) -> None:
        (prompt_ids,) = tokenizer.prompt_ids([prompt])
        answer_ids = tokenizer.answer_ids(answer)
        ids = prompt_ids + answer_ids
        self._tokens, self._answer_tokens = len(ids), len(answer_ids)
        sent = ids if as_ids else tokenizer.render(prompt) + answer
        # Some servers read `max_tokens: 0` as no limit.
        self.body = {"prompt": sent, "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}

    def logprobs(self, reply: dict[str, Any]) -> list[float]:
        echoed = reply["choices"][0].get("logprobs") or {}
        every: list[Any] = echoed.get("token_logprobs") or []
        # Counted from the end, since llama-cpp-python leaves every start-of-text token out of its lists.
        end = len(every) - reply["usage"]["completion_tokens"]
        if end <= self._answer_tokens:
            raise BackendError(f"the server ignored `echo` and did not score the answer; {_REMEDY}")
        if (counted := reply["usage"]["prompt_tokens"]) != self._tokens or end > counted:
            cause = f"the server read {counted} tokens and scored {end}, where {self._tokens} were sent"
            raise BackendError(f"{cause}; {_MISCOUNT}")
        found = every[end - self._answer_tokens : end]
        if not all(isinstance(logprob, int | float) for logprob in found):
            raise BackendError(f"the server left tokens of the answer without a log-probability; {_REMEDY}")
        # The token that it chose greedily must be its most likely one, or the lists are shifted.
        if len(every) > end and every[end] < max(echoed["top_logprobs"][end].values()) - 0.1:
            raise BackendError(f"the server's log-probabilities do not line up with its tokens; {_REMEDY}")
        return found
