"""Makes llama-server write a given answer, as the only way to get its log-probabilities.

A grammar of token ids forces the answer, and the server reports each token's probability from before any
sampler. That fails for two kinds of token:

- Part of a character. The grammar rejects a token that completes none, which leaves no token to choose,
  and the server then aborts. Its reply also leaves out each token after which a character is unfinished.
- One that ends a turn. The grammar allows it only at its own end, and then allows every such token.

So the server never writes these. A plain stand-in is forced in the token's place, and the token is either
among the likeliest there or is measured against the stand-in by a second call.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from apportion.backends.http import Json
from apportion.backends.replies import checked_logprobs
from apportion.backends.server_errors import ServerError
from apportion.errors import BackendError

Complete = Callable[[Json, Callable[[Json], Any]], Awaitable[Any]]
"""Posts a body to `/completion`, and reads the reply with a function that may ask to try again."""

_ALWAYS = {
    "cache_prompt": True,
    # Keys that were moved to another position are not those of this prompt.
    "n_cache_reuse": 0,
    "samplers": ["top_k"],
    "mirostat": 0,
    "backend_sampling": False,
    "stop": [],
    "ignore_eos": False,
    "response_fields": ["completion_probabilities", "tokens_evaluated", "timings", "truncated"],
}
_LIKELIEST = 20
# In nats. A token is lifted above all others, and the stand-in so far above it that it is the one sampled.
_LIFT, _LEAD = 70, 12
# Where a probability underflows, the server sends the lowest float.
_UNDERFLOW = -1e30
_TOO_UNLIKELY = "a token of the answer is too unlikely for the server to give its probability"


class Forcing:
    def __init__(self, stand_in: int) -> None:
        self._stand_in = stand_in
        self._speculates = False

    async def logprobs(
        self, complete: Complete, before: list[int], answer: list[int], plain: Sequence[bool]
    ) -> list[float]:
        """One for each token of the answer. `plain` says which of them a grammar can force."""
        found: list[float] = []
        while (start := len(found)) < len(answer):
            odd = next((at for at in range(start, len(answer)) if not plain[at]), len(answer))
            run = answer[start:odd] + [self._stand_in] * (odd < len(answer))
            listed = _LIKELIEST if odd < len(answer) else 1
            forced = await self._force(complete, before + answer[:start], run, listed)
            found += map(_logprob, forced[: odd - start])
            if len(forced) > odd - start:
                found.append(await self._measure(complete, before + answer[:odd], answer[odd], forced[-1]))
        return found

    async def _force(self, complete: Complete, prompt: list[int], run: list[int], listed: int) -> list[Json]:
        """The server's entries for the run, or for its first token alone."""
        run = run[:1] if self._speculates else run

        def read(reply: Json) -> list[Json]:
            entries = _entries(reply, len(prompt))
            if [entry["id"] for entry in entries] != run:
                raise BackendError("the server did not write the answer that it was given; update llama.cpp")
            # With speculative decoding, tokens after the first are reported as certain, with no rivals.
            if not all(entry["top_logprobs"] for entry in entries):
                self._speculates = True
                return entries[:1]
            return entries

        grammar = "root ::= " + " ".join(f"<[{token}]>" for token in run)
        body = {"prompt": prompt, "grammar": grammar, "n_predict": len(run), "n_probs": listed, "top_k": 1}
        # Where its first choice fits the grammar, the server need not try the whole vocabulary against it.
        biases = [[token, _LIFT] for token in dict.fromkeys(run)]
        forced: list[Json] = await complete(_ALWAYS | body | {"logit_bias": biases}, read)
        return forced

    async def _measure(self, complete: Complete, prompt: list[int], token: int, stand_in: Json) -> float:
        """`stand_in` is the entry of the token that was forced in this one's place."""
        for likely in stand_in["top_logprobs"]:
            if likely["id"] == token:
                return _logprob(likely)

        def read(reply: Json) -> float:
            entries = _entries(reply, len(prompt))
            if [entry["id"] for entry in entries] != [self._stand_in]:
                raise ServerError("the server did not sample the token that its bias makes all but certain")
            chances = {one["id"]: one["prob"] for one in entries[0]["top_probs"]}
            if not chances.get(token):
                raise BackendError(_TOO_UNLIKELY)
            return math.log(chances[token] / chances[self._stand_in]) + _LEAD

        # After these biases, the log-odds of the token against the stand-in are log p(token) - _LEAD.
        biases = [[token, _LIFT], [self._stand_in, _LIFT + _LEAD - _logprob(stand_in)]]
        body = {"prompt": prompt, "logit_bias": biases, "n_predict": 1, "n_probs": 2, "top_k": 2}
        measured: float = await complete(_ALWAYS | body | {"post_sampling_probs": True}, read)
        return measured


def _entries(reply: Json, sent: int) -> list[Json]:
    if reply["truncated"] or reply["tokens_evaluated"] != sent:
        raise BackendError("the prompt and the answer do not fit the server's context; raise its --ctx-size")
    return list(reply.get("completion_probabilities") or ())


def _logprob(entry: Json) -> float:
    (logprob,) = checked_logprobs([entry["logprob"]])
    if logprob < _UNDERFLOW:
        raise BackendError(_TOO_UNLIKELY)
    return logprob
