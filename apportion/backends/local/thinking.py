"""Lets a model finish its reasoning, so that `max_new_tokens` bounds only the reply that follows."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from apportion.answers.visible import only_reasoning, reasoning_end
from apportion.backends.base import Stream
from apportion.backends.local.runner import Completion, Decoding, Runner

# Enough to tell whether an answer opens with reasoning.
_OPENING_TOKENS = 16


@dataclass(frozen=True)
class Thinking:
    text_of: Callable[[Sequence[int]], str]
    """Generated tokens as a log would hold them."""
    allowed: int
    """Tokens of reasoning."""
    context: int | None

    def complete(
        self, runner: Runner, prompts: Sequence[list[int]], decoding: Decoding
    ) -> Stream[Completion]:
        """In steps that double. A batch holds room for each of its answers, and most reasoning is short."""
        reply = decoding.max_new_tokens
        most = [self._most(prompt, reply) for prompt in prompts]
        written = [Completion([], []) for _ in prompts]
        steps = dict.fromkeys(range(len(prompts)), max(reply, _OPENING_TOKENS))
        while steps:
            batches = defaultdict(list)
            for number, step in steps.items():
                batches[min(step, most[number] - len(written[number].tokens))].append(number)
            steps = {}
            for step, numbers in batches.items():
                begun = [prompts[number] + written[number].tokens for number in numbers]
                for chunk in runner.complete(begun, decoding._replace(max_new_tokens=step)):
                    ended = []
                    for at, more in chunk:
                        number = numbers[at]
                        tokens, logprobs = written[number]
                        tokens += more.tokens
                        logprobs += more.logprobs
                        limit = self._limit(tokens, most[number] - reply, reply)
                        if len(tokens) >= limit or tokens[-1] in decoding.stops:
                            ended.append((number, Completion(tokens[:limit], logprobs[:limit])))
                        else:
                            steps[number] = reply if limit - len(tokens) <= reply else len(tokens)
                    yield ended
            decoding = decoding._replace(draft=[])

    def reply_start(self, tokens: Sequence[int]) -> int:
        """How many tokens precede the reply: all of them while the model reasons."""

        def replies(last: int) -> bool:
            text = self.text_of(tokens[: last + 1])
            return reasoning_end(text) > 0 and not only_reasoning(text)

        if replies(len(tokens) - 1):
            return bisect_left(range(len(tokens)), True, key=replies)
        return len(tokens) if only_reasoning(self.text_of(tokens)) else 0

    def _most(self, prompt: list[int], reply: int) -> int:
        wanted = self.allowed + reply
        return min(wanted, self.context - len(prompt)) if self.context else wanted

    def _limit(self, tokens: list[int], allowed: int, reply: int) -> int:
        """Reasoning that takes more than is allowed gets no reply."""
        start = self.reply_start(tokens)
        if start > allowed:
            return start
        return (allowed if start == len(tokens) else start) + reply
