"""The fast path for LongRoPE, whose frequencies change for all of a sequence that passes some length."""

from collections.abc import Sequence

from torch import Tensor

from apportion.backends.base import Stream
from apportion.backends.local.runner import Completion, Decoding, Query
from apportion.backends.local.tree_runner import TreeRunner


class SwitchingRunner:
    """Short and long sequences share no keys, so each kind has a tree of its own."""

    def __init__(self, short: TreeRunner, long: TreeRunner, threshold: int) -> None:
        self._short, self._long, self._threshold = short, long, threshold
        self.logits = short.logits

    def for_length(self, tokens: int) -> TreeRunner:
        return self._long if tokens > self._threshold else self._short

    def states(self, queries: Sequence[Query]) -> Stream[Tensor]:
        for runner in self._short, self._long:
            if numbers := [
                n for n, query in enumerate(queries) if self.for_length(len(query.tokens)) is runner
            ]:
                for chunk in runner.states([queries[number] for number in numbers]):
                    yield [(numbers[at], states) for at, states in chunk]

    def complete(self, prompts: Sequence[list[int]], decoding: Decoding) -> Stream[Completion]:
        """An answer that takes its sequence past the threshold goes on from fresh keys."""
        by_room: dict[int, list[int]] = {}
        for number, prompt in enumerate(prompts):
            room = min(max(self._threshold + 1 - len(prompt), 0), decoding.max_new_tokens)
            by_room.setdefault(room, []).append(number)
        for room, numbers in by_room.items():
            begun = dict.fromkeys(numbers, Completion([], []))
            if room:
                first = decoding._replace(max_new_tokens=room)
                for chunk in self._short.complete([prompts[number] for number in numbers], first):
                    begun |= {numbers[at]: completion for at, completion in chunk}
                    yield [
                        (numbers[at], begun.pop(numbers[at]))
                        for at, completion in chunk
                        if first == decoding or completion.tokens[-1] in decoding.stops
                    ]
            if begun:
                rest = decoding._replace(
                    max_new_tokens=decoding.max_new_tokens - room, draft=decoding.draft[room:]
                )
                yield from self._go_on(prompts, begun, rest)

    def _go_on(
        self, prompts: Sequence[list[int]], begun: dict[int, Completion], decoding: Decoding
    ) -> Stream[Completion]:
        numbers, starts = zip(*begun.items(), strict=True)
        for chunk in self._long.complete(
            [prompts[number] + begun[number].tokens for number in numbers], decoding
        ):
            yield [
                (
                    numbers[at],
                    Completion(starts[at].tokens + rest.tokens, starts[at].logprobs + rest.logprobs),
                )
                for at, rest in chunk
            ]
