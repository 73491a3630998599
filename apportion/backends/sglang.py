"""Scores on SGLang's own route. Unlike `echo` on its completions route, that uses the prefix cache."""

import asyncio
from functools import partial

from apportion.backends.api import ApiBackend
from apportion.backends.echo import scored_ids
from apportion.backends.http import Caller, Json
from apportion.backends.replies import checked_logprobs, ending_of
from apportion.errors import BackendError
from apportion.prompts.conversation import Conversation


class SglangBackend(ApiBackend):
    async def _logprobs(self, caller: Caller, prompt: Conversation, answer: str) -> list[float]:
        before, own = await asyncio.to_thread(scored_ids, self._scoring_tokenizer(), prompt, answer)
        body = {
            "input_ids": before + own,
            "sampling_params": {"max_new_tokens": 0, "temperature": 0},
            "return_logprob": True,
            # The cache serves the tokens before this one, which gets no log-probability itself.
            "logprob_start_len": len(before) - 1,
        }
        return await self._call_natively(caller, "/generate", body, _usage, partial(_read, len(before), own))


def _usage(reply: Json) -> dict[str, int]:
    return {key: int(reply["meta_info"].get(key) or 0) for key in ("prompt_tokens", "cached_tokens")}


def _read(before: int, own: list[int], reply: Json) -> list[float]:
    meta = reply["meta_info"]
    ending_of({"finish_reason": meta["finish_reason"]["type"]})
    if (read := meta["prompt_tokens"]) != before + len(own):
        cause = f"the server read {read} tokens, where {before + len(own)} were sent"
        raise BackendError(f"{cause}; give the model a longer context, or shorten the prompt")
    scored = meta["input_token_logprobs"][1:]
    # It reports the vocabulary's last id as 0.
    if any(token not in (sent, 0) for (_, token, *_), sent in zip(scored, own, strict=True)):
        raise BackendError("the server's log-probabilities do not line up with the answer's tokens")
    return checked_logprobs([logprob for logprob, *_ in scored])
