"""The fast path: scoring and greedy decoding on a prefix tree."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

import torch
from torch import Tensor

from apportion.backends import reuse
from apportion.backends.base import Stream
from apportion.backends.local.attention import Branch, Path
from apportion.backends.local.network import Network
from apportion.backends.local.readout import likeliest
from apportion.backends.local.runner import Completion, Decoding, Query
from apportion.backends.local.shelf import Shelf
from apportion.backends.local.tree import Known, Leaf, Tree, shared_length
from apportion.backends.local.tuning import Tuning


@dataclass
class Row:
    """An answer being written. Its last token is not in the tree yet."""

    number: int
    path: Path
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    def ended(self, decoding: Decoding) -> bool:
        return len(self.tokens) >= decoding.max_new_tokens or self.tokens[-1] in decoding.stops

    def guess(self, decoding: Decoding, limit: int) -> list[int]:
        """The draft's next tokens, as long as this answer has followed it."""
        written = len(self.tokens)
        if self.tokens != decoding.draft[:written]:
            return []
        return decoding.draft[written : min(written + limit, decoding.max_new_tokens - 1)]


class TreeRunner:
    def __init__(self, network: Network, tuning: Tuning) -> None:
        self.network = network
        self.tuning = tuning
        self.known: Callable[[], Known | None] = lambda: None
        """While a guide holds a job's full prompt, no prefix of it is computed again."""
        self._idle = Shelf[Tree](1)
        self._openings = Shelf[Tensor](tuning.opening_bytes, lambda keys_values: keys_values.nbytes)

    def for_length(self, tokens: int) -> "TreeRunner":
        """The runner whose keys are those of a sequence this long."""
        return self

    def logits(self, states: Tensor) -> Iterator[Tensor]:
        head, width = self.network.head, max(1, self.tuning.tile_logits // len(states) // 64) * 64
        return (head.of(slice(start, start + width))(states) for start in range(0, len(head.weight), width))

    def states(self, queries: Sequence[Query]) -> Stream[Tensor]:
        for _, leaves in self.leaves(queries):
            yield [(leaf.number, leaf.states) for leaf in leaves]

    def leaves(self, queries: Sequence[Query]) -> Iterator[tuple[Tree, list[Leaf]]]:
        """Each query's leaf, whose slots in the tree can be read until the next step."""
        with self._tree() as tree:
            if (known := self.known()) and known.owner == tree.owner:
                ordered = tree.start_from(known, queries)
            else:
                yield from ((tree, []) for _ in tree.start(queries))
                ordered = sorted(enumerate(queries), key=lambda item: item[1])
            for leaves in tree.grow(ordered):
                yield tree, leaves
                tree.keep([])

    def complete(self, prompts: Sequence[list[int]], decoding: Decoding) -> Stream[Completion]:
        queries = [Query(prompt, 1) for prompt in prompts]
        waiting = deque(sorted(enumerate(queries), key=lambda item: item[1]))
        rows: list[Row] = []
        with self._tree() as tree:
            yield from tree.start(queries, decoding.max_new_tokens)
            while waiting or rows:
                if admitted := self._admit(tree, waiting, rows, decoding):
                    for leaves in tree.grow(admitted):
                        if leaves:
                            new = [Row(leaf.number, leaf.path) for leaf in leaves]
                            self._accept(
                                new, [[]] * len(new), torch.cat([leaf.states for leaf in leaves]), decoding
                            )
                            rows += new
                        yield []
                else:
                    yield from self._step(tree, rows, decoding)
                yield [
                    (row.number, Completion(row.tokens, row.logprobs)) for row in rows if row.ended(decoding)
                ]
                rows = [row for row in rows if not row.ended(decoding)]
                if waiting:
                    tree.cut_back(waiting[0][1].tokens)
                tree.keep(row.path for row in rows)

    def _admit(
        self, tree: Tree, waiting: deque[tuple[int, Query]], rows: list[Row], decoding: Decoding
    ) -> list[tuple[int, Query]]:
        """Once half of the batch is empty, the next prompts whose answers are sure to fit in the pool."""
        if len(rows) > self.tuning.rows // 2:
            return []
        free = tree.free_slots - sum(decoding.max_new_tokens - len(row.tokens) for row in rows)
        previous, count = tree.last_tokens, 0
        for _, (tokens, *_) in islice(waiting, self.tuning.rows - len(rows)):
            free -= len(tokens) - shared_length(previous, tokens) + decoding.max_new_tokens
            if free < 0:
                break
            previous, count = tokens, count + 1
        return [waiting.popleft() for _ in range(count)]

    def _step(self, tree: Tree, rows: list[Row], decoding: Decoding) -> Stream[Completion]:
        guesses = [row.guess(decoding, max(0, self.tuning.idle_tokens // len(rows) - 1)) for row in rows]
        branches = []
        for row, guess in zip(rows, guesses, strict=True):
            tokens = [row.tokens[-1], *guess]
            row.path = tree.extend(row.path, len(tokens))
            branches.append(Branch(row.path, tokens, len(tokens)))
        self._accept(rows, guesses, (yield from tree.run(branches)), decoding)

    def _accept(self, rows: list[Row], guesses: list[list[int]], states: Tensor, decoding: Decoding) -> None:
        """Give each row its next token, and one more for each token of its guess that proves right."""
        tokens, logprobs = likeliest(self, states, decoding.logprobs)
        start = 0
        for row, guess in zip(rows, guesses, strict=True):
            right = 0
            while right < len(guess) and guess[right] == tokens[start + right] not in decoding.stops:
                right += 1
            row.tokens += tokens[start : start + right + 1]
            row.logprobs += logprobs[start : start + right + 1]
            row.path = row.path[: len(row.path) - len(guess) + right]
            start += len(guess) + 1

    @contextmanager
    def _tree(self) -> Iterator[Tree]:
        """Calls that overlap get a tree each. One is kept, with its trunk, for its tenant's next call."""
        tree = self._idle.take("tree")
        if tree is None or tree.owner != reuse.owner.get():
            tree = Tree(self.network, self.tuning, self._openings)
        try:
            yield tree
        finally:
            tree.finish()
            self._idle.put("tree", tree)
