"""A helper's side of a shared job. It plays pieces into a copy of the ledger, and delivers the new lines."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, partial

from apportion.backends.loading import exclusive, interrupt
from apportion.backends.patience import impatient
from apportion.backends.reuse import on_behalf_of
from apportion.errors import BackendError
from apportion.games.ledger import Ledger
from apportion.plan import Plan
from apportion.sharing import Understudy, is_adoptable
from apportion.subjects.guide_evaluator import GuideEvaluator
from apportion_store.core import Store
from apportion_store.errors import Unavailable
from apportion_store.jobs import Job, read_ledger, split_lines
from apportion_store.plans import stored_plan
from apportion_store.queue import shares
from apportion_worker.interruptions import Interruption, patiently
from apportion_worker.pace import Pace
from apportion_worker.tab import Tab

_POLL_SECONDS = 0.015
# Between two batches the owner fits what it has. Leaving then would cost a guide's frozen keys.
_LINGER_SECONDS = 5


class Leaving(Interruption):
    pass


class Helper:
    def __init__(self, store: Store, job: Job) -> None:
        self._store, self.job = store, job
        self._lines: list[bytes] = []
        self._tab = Tab(store, job)
        self.evaluations = 0
        self.wanted_elsewhere = False
        """Set it from any thread. Calls in flight are delivered first."""

    @cached_property
    def _plan(self) -> Plan:
        return stored_plan(self._store, self.job)

    def work(self) -> None:
        """A failure ends the help. If it is the job's own, the owner meets it too."""
        with (
            suppress(Leaving),
            self._tab.running(),
            on_behalf_of(self.job.tenant),
            impatient(),
            exclusive(self._plan.declaration),
        ):
            self._play_batches()

    def _play_batches(self) -> None:
        understudy = None
        with ExitStack() as kept:
            for share, batch in self._batches():
                if not understudy or understudy.evaluator.ledger.name != batch.game:
                    ledger = Ledger(split_lines(read_ledger(self._store, self.job)), self._sink)
                    understudy = Understudy(self._plan, ledger, batch.game)
                    if isinstance(understudy.evaluator, GuideEvaluator):
                        # The last guide's keys stay for the real game, where they spare every prefix.
                        kept.close()
                        kept.callback(understudy.evaluator.close)
                    understudy.prepare()
                    pace = Pace(understudy.plan, understudy.evaluator)
                self._play(understudy, pace, share, batch)

    def _batches(self) -> Iterator[tuple[shares.Share, shares.Batch]]:
        give_up = time.monotonic() + _LINGER_SECONDS
        while not self.wanted_elsewhere and time.monotonic() < give_up:
            if not ((share := shares.find_share(self._store, self.job.number)) and share.current):
                return
            if share.open and (batch := shares.read_batch(self._store, self.job, share)):
                yield share, batch
                give_up = time.monotonic() + _LINGER_SECONDS
            else:
                time.sleep(_POLL_SECONDS)

    def _play(self, understudy: Understudy, pace: Pace, share: shares.Share, batch: shares.Batch) -> None:
        size_of = partial(pace.piece, hands=share.hands)
        while not self.wanted_elsewhere and (piece := shares.take(self._store, share, size_of, helping=True)):
            note, self._lines = pace.stopwatch(), []
            try:
                understudy.play(batch.keys[piece.start : piece.stop])
            finally:
                patiently(shares.deliver, self._store, self.job, share, piece, b"".join(self._lines))
            note(len(piece))
            self.evaluations += len(piece)

    def _sink(self, lines: list[bytes], _: int) -> None:
        if not all(map(is_adoptable, lines)):
            raise BackendError("the job's owner has not settled all that its payoffs depend on")
        self._lines += lines
        with suppress(Unavailable):
            if not (share := shares.find_share(self._store, self.job.number)):
                raise Leaving
            if not share.current:
                self.wanted_elsewhere = True
        if lines and self._tab.is_past_cap():
            self.wanted_elsewhere = True
        if self.wanted_elsewhere:
            interrupt(self._plan.declaration, Leaving())
