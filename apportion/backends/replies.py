"""Reads an OpenAI-compatible server's reply. Only an ending that is known to be good makes an answer."""

import math
from collections.abc import Callable
from typing import Any

from apportion.backends.base import Generation
from apportion.backends.http import Json
from apportion.backends.message_forms import REASONING_KEYS
from apportion.backends.server_errors import ServerError
from apportion.errors import BackendError
from apportion.prompts.conversation import Message, ToolCall
from apportion.prompts.plain import plain_answer

_COMPLETE = {"stop", "tool_calls", "eos", "eos_token", "end_turn", "stop_sequence", "tool_use"}
_CUT_OFF = {"length", "max_tokens"}
_FILTERED = {"content_filter", "refusal", "safety", "recitation"}
_NO_ROOM = "it reached the token limit before any text; raise max_new_tokens, or `reasoning_tokens`"


def usage_of(reply: Json) -> dict[str, int]:
    usage = reply.get("usage") or {}
    return {
        "calls": 1,
        "prompt_tokens": int(usage.get("prompt_tokens") or 0),
        "completion_tokens": int(usage.get("completion_tokens") or 0),
        "cached_tokens": int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
    }


def ending_of(choice: Json) -> str:
    """The finish reason, without Gemini's detail after a colon. Any that is not known is tried again."""
    reason = choice.get("finish_reason")
    ending = str(reason).lower().partition(":")[0]
    if ending not in _COMPLETE | _CUT_OFF | _FILTERED:
        raise ServerError(f"the server did not finish its answer (finish_reason {reason!r:.100})")
    return ending


def generation_of(
    reply: Json, write: Callable[[Message], str] = plain_answer, open_tag: str = ""
) -> Generation:
    """From the chat route or the completions route. `write` gives the text of a message with calls.

    `open_tag` is that with which the chat template opens the reasoning, which a server may leave in the text.
    """
    choice = reply["choices"][0]
    ending = ending_of(choice)
    # The completions route sends `text`, and a filtered choice may hold neither.
    message = choice.get("message") or {"content": choice.get("text")}
    content, declined = message.get("content"), message.get("refusal")
    if isinstance(content, list):
        content = "\n".join(part["text"] for part in content if part["type"] == "text")
    calls = tuple(
        ToolCall("", call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls") or ()
    )
    text = content or declined or ""
    if text and ending in _CUT_OFF and not (calls or any(map(message.get, REASONING_KEYS))):
        text = open_tag + text
    text = _whole(str(write(Message("assistant", text, tool_calls=calls))) if calls else text)
    refusal = None
    if declined:
        refusal = _whole(f"it refused: {declined}")
    elif ending in _FILTERED:
        refusal = (
            f"its content filter stopped the answer, with finish_reason {choice['finish_reason']!r:.100}"
        )
    elif not text and ending in _CUT_OFF:
        refusal = _NO_ROOM
    elif not text and content is None:
        refusal = f"its content is null, with finish_reason {ending!r}"
    given = choice.get("logprobs") or {}
    logprobs = given.get("token_logprobs") or [token["logprob"] for token in given.get("content") or ()]
    return Generation(text, checked_logprobs(logprobs) or None, refusal, cut_off=ending in _CUT_OFF)


def refusal_in(error: ServerError) -> str | None:
    """Some servers send as an error what others send as a reply with no answer."""
    match error.status, error.details:
        case 403, {"metadata": {"reasons": _} | {"flagged_input": _}}:
            return str(error)
        case 403, _ if "moderation" in str(error).lower():
            return str(error)
        case _, {"code": "content_filter" | "content_policy_violation" | "invalid_prompt"}:
            return str(error)
        case 400, _ if "output limit was reached" in str(error):
            return _NO_ROOM
    return None


def checked_logprobs(logprobs: list[Any]) -> list[float]:
    if not all(type(logprob) in (int, float) and math.isfinite(logprob) for logprob in logprobs):
        raise BackendError("the server left tokens of the answer without a finite log-probability")
    return logprobs


def _whole(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BackendError("the server's answer holds half of a character (a lone surrogate)") from None
    return text
