"""The owner's side of a shared job. It plays pieces of a batch like any helper, and alone records them."""

import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any

from apportion.backends.loading import interrupt
from apportion.errors import BackendError
from apportion.games.driver import Chunk
from apportion.games.estimator import Coalitions
from apportion.games.ledger import Ledger, pack, unpack
from apportion.plan import Plan
from apportion.subjects.base import Evaluator
from apportion_store.jobs import split_lines
from apportion_store.queue import shares
from apportion_worker.crew import Crew
from apportion_worker.interruptions import Interruption, patiently
from apportion_worker.pace import Pace

# Less work than this is done before a helper has read the job.
WORTH_SHARING_SECONDS = 1
_BATCH_BYTES = 2**17
# A piece is overdue after this many times what the owner would need, and a little for the database.
_OVERDUE_FACTOR, _OVERDUE_SECONDS = 2, 0.25
_POLL_SECONDS = 0.01


class HelpAtHand(Interruption):
    pass


class SharedGame:
    def __init__(self, crew: Crew, plan: Plan, evaluator: Evaluator[Any]) -> None:
        self._crew, self._plan, self._evaluator = crew, plan, evaluator
        self._attempt, self._store = crew.attempt, crew.attempt.store
        self._left: dict[bytes, int] = {}
        """The row of each coalition of the batch that has no payoff yet."""

    @cached_property
    def _pace(self) -> Pace:
        return Pace(self._plan, self._evaluator)

    def __call__(self, coalitions: Coalitions) -> Iterator[Chunk]:
        self._left = {key: row for row, key in enumerate(pack(coalitions))}
        if self._attempt.number > 1:
            # Helpers of the last attempt may still have calls in flight, so their pieces come last.
            in_flight = patiently(self._in_flight)
            yield from self._delivered()
            yield from self._all_but(in_flight)
            yield from self._delivered()
        yield from self._all_but(set())

    def _all_but(self, spared: set[bytes]) -> Iterator[Chunk]:
        while keys := [key for key in self._left if key not in spared]:
            yield from self._together(keys) if self._pays() else self._alone(keys)

    def _in_flight(self) -> set[bytes]:
        share = shares.find_share(self._store, self._attempt.job.number)
        if not (share and (batch := shares.read_batch(self._store, self._attempt.job, share))):
            return set()
        return {
            key
            for piece in shares.held(self._store, share)
            for key in batch.keys[piece.start :][: piece.size]
        }

    def _pays(self) -> bool:
        count, pace = len(self._left), self._pace
        large = pace.seconds(count) >= WORTH_SHARING_SECONDS and pace.piece(count, 2) < count
        return large and self._crew.hands() > 1

    def _alone(self, keys: list[bytes]) -> Iterator[Chunk]:
        """All in one call, as with no service, unless it turns out large while another worker is idle."""

        def stop_for_help() -> None:
            if self._pays():
                interrupt(self._evaluator.declaration, HelpAtHand())

        with suppress(HelpAtHand):
            yield from self._play(keys, stop_for_help)

    def _together(self, keys: list[bytes]) -> Iterator[Chunk]:
        """What is given back, overdue or not taken stays in `_left`."""
        self._evaluator.prepare()
        in_order = self._evaluator.in_order(unpack(keys, self._plan.task.n))
        keys = [keys[row] for row in islice(in_order, _BATCH_BYTES // len(keys[0]))]
        batch = shares.Batch(game=self._evaluator.ledger.name, keys=keys)
        share = patiently(shares.post, self._attempt, batch, self._crew.hands())
        take = partial(patiently, shares.take, self._store, share)
        own_size = partial(self._pace.piece, hands=share.hands)
        piece = take(own_size)
        self._crew.invite()
        while piece:
            yield from self._play([key for key in keys[piece.start : piece.stop] if key in self._left])
            yield from self._delivered()
            if self._crew.hands() == 1:
                take(lambda left: left)
            piece = take(own_size)
        while pieces := [one for one in patiently(shares.held, self._store, share) if self._awaited(one)]:
            if any(one.delivered for one in pieces):
                yield from self._delivered()
            else:
                self._evaluator.ledger.checkpoint()
                time.sleep(_POLL_SECONDS)

    def _awaited(self, piece: shares.Held) -> bool:
        patience = _OVERDUE_FACTOR * self._pace.seconds(piece.size) + _OVERDUE_SECONDS
        return piece.delivered or piece.seconds < patience

    def _play(self, keys: list[bytes], after_chunk: Callable[[], None] = lambda: None) -> Iterator[Chunk]:
        if not keys:
            return
        played, note = 0, self._pace.stopwatch()
        chunks = self._evaluator.play(unpack(keys, self._plan.task.n))
        try:
            for chunk in chunks:
                note(played := played + len(chunk.rows))
                yield Chunk([self._left.pop(keys[row]) for row in chunk.rows], chunk.payoffs, chunk.outputs)
                if chunk.rows:
                    after_chunk()
        finally:
            if isinstance(chunks, Generator):
                chunks.close()
        if played < len(keys):
            # They would be played, and paid for, again and again.
            raise BackendError(f"the model gave no output for {len(keys) - played} coalitions")

    def _delivered(self) -> Iterator[Chunk]:
        """One chunk, committed with its usage. A piece that was played again meanwhile is dropped."""
        ledger, usage = self._evaluator.ledger, Counter[str]()
        rows: list[int] = []
        payoffs: list[float] = []
        outputs: list[Any] = []
        for lines in patiently(shares.collect, self._attempt):
            piece = Ledger(split_lines([lines])).at(ledger.name)
            if piece.payoffs and piece.payoffs.keys() <= self._left.keys():
                payoffs += self._evaluator.adopt(piece)
                usage.update(piece.usage)
                rows += [self._left.pop(key) for key in piece.payoffs]
                outputs += piece.outputs.values()
        if rows:
            ledger.add_usage(usage)
            yield Chunk(rows, payoffs, outputs or None)
