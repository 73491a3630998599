"""One attempt at one job: resume from its ledger, run until it ends or must make way, and record that."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pydantic_core import from_json

from apportion.backends.declarations import Declaration, RemoteModel
from apportion.backends.loading import another_run_waits, interrupt
from apportion.backends.patience import impatient
from apportion.backends.reuse import on_behalf_of
from apportion.bill.metering import Stopwatch
from apportion.errors import BackendError, RequestError, ServerBusy
from apportion.explain import run
from apportion.games.checkpoints import watched
from apportion.games.ledger import Ledger
from apportion.plan import Plan
from apportion.schema.result import Result
from apportion.sharing import divided_by
from apportion.stages import stage_of
from apportion_store.errors import Damaged, Erased, Fenced, Unavailable
from apportion_store.plans import stored_plan
from apportion_store.queue.attempts import Attempt
from apportion_store.queue.ending import Outcome, failure, finish, finish_damaged, finish_seized
from apportion_store.queue.line import someone_waits
from apportion_store.queue.recovery import TOO_LATE
from apportion_worker.crew import Crew
from apportion_worker.interruptions import Interruption, patiently
from apportion_worker.shared_game import SharedGame
from apportion_worker.tab import Tab

log = logging.getLogger("apportion")

# A resumed job runs for at least this many times what it took to get going again.
_RESUME_FACTOR = 4
_HELPER_LEAVES_SECONDS = 0.2
_CAP_REACHED = failure(
    "cap_reached",
    "your jobs used more than their estimates, and today's cap is spent; submit it again after 00:00 UTC",
)


class Overdue(Interruption):
    pass


class PastCap(Interruption):
    pass


class Superseded(Interruption):
    pass


class MakingWay(Interruption):
    pass


class Stopping(Interruption):
    pass


class Rebuffed(MakingWay):
    """The model's server asks for a long wait, which other models' jobs can use."""


class Shift:
    def __init__(
        self,
        attempt: Attempt,
        queues: list[str],
        stop: threading.Event,
        step_aside: Callable[[], bool],
        crew: Crew | None = None,
    ) -> None:
        """`step_aside` lets the worker take its next job while this one goes on, and says if it could."""
        self._step_aside, self._crew = step_aside, crew
        self._attempt, self._queues, self._stop = attempt, queues, stop
        self._store = attempt.store
        self._started = self._committed = time.monotonic()
        self._length = self._store.settings.turn_seconds
        self._resuming = attempt.job.evaluated > 0
        self._learned = False
        self._tab, self._stopwatch = Tab(self._store, attempt.job), Stopwatch(attempt.job.worked_seconds or 0)
        self._declaration: Declaration | None = None

    def work(self) -> None:
        with suppress(Superseded, Fenced):
            try:
                self._work()
            except (Damaged, Erased):
                patiently(finish_damaged, self._attempt)

    def _work(self) -> None:
        attempt = self._attempt
        about = {"job_id": attempt.job.id, "attempt": attempt.number}
        log.info("job started", extra=about)
        ledger = self._ledger = Ledger(patiently(attempt.load_ledger), self._sink)
        try:
            with (
                watched(partial(self._while_computing, ledger)),
                self._tab.running(),
                self._stopwatch.timing(),
            ):
                outcome = self._explain(ledger)
        except (MakingWay, Stopping) as reason:
            patiently(attempt.release, to_back=isinstance(reason, MakingWay))
            log.info("job handed back", extra=about | {"reason": type(reason).__name__})
            return
        if outcome.result:
            patiently(finish, attempt, outcome, ledger)
        else:
            patiently(finish_seized, attempt, outcome)

    def _explain(self, ledger: Ledger) -> Outcome:
        try:
            self._check_deadline()
            if self._must_stop_for_cap(ledger.evaluated):
                return _CAP_REACHED
            plan = patiently(stored_plan, self._store, self._attempt.job)
            self._declaration = plan.declaration
            result = self._run(plan, ledger)
            ledger.flush()
            return Outcome("succeeded", result.model_dump_json().encode(), seconds=self._stopwatch.seconds)
        except (Fenced, Damaged):
            raise
        except Overdue:
            return TOO_LATE
        except PastCap:
            return _CAP_REACHED
        except RequestError as error:
            return failure("invalid_request", str(error))
        except BackendError as error:
            return failure("backend_error", str(error))
        except Exception as error:
            log.exception("job failed unexpectedly", extra={"job_id": self._attempt.job.id})
            return failure("internal_error", f"{type(error).__name__}; the worker's log has the details")

    def _run(self, plan: Plan, ledger: Ledger) -> Result:
        divider = partial(SharedGame, self._crew) if self._crew else None
        try:
            with divided_by(divider), on_behalf_of(self._attempt.job.tenant), impatient():
                return run(plan, ledger)
        except ServerBusy as busy:
            ledger.flush()
            in_a_row = patiently(self._attempt.note_rebuff, busy.seconds, fruitless=not self._learned)
            if isinstance(plan.declaration, RemoteModel) and in_a_row >= plan.declaration.max_attempts:
                raise
            raise Rebuffed from None

    def _sink(self, lines: list[bytes], evaluated: int) -> None:
        progressed = evaluated > self._attempt.job.evaluated
        progress = {"stage": stage_of(self._ledger), "worked_seconds": self._stopwatch.seconds}
        # Charged first: a worker that dies in between has still used it.
        past_cap = bool(lines) and self._must_stop_for_cap(evaluated)
        try:
            if lines:
                patiently(self._attempt.commit, lines, evaluated, **progress)
            else:
                patiently(self._attempt.check)
        except Fenced:
            raise Superseded from None
        self._learned = self._learned or any(from_json(line)["type"] != "usage" for line in lines)
        self._check_deadline()
        if past_cap and progressed:
            self._interrupt(PastCap())
        # Only just after a commit, so that no turn is wasted and no call in hand is paid for twice.
        if progressed and self._stop.is_set():
            self._interrupt(Stopping())
        elif progressed and evaluated < self._attempt.job.planned and self._should_make_way():
            self._interrupt(MakingWay())
        if progressed:
            self._committed = time.monotonic()
        elif (
            time.monotonic() - self._committed >= self._store.settings.turn_seconds and self._someone_waits()
        ):
            # A slow server's calls in flight would be lost with the job's turn.
            self._step_aside()

    def _while_computing(self, ledger: Ledger) -> None:
        """Half a computation cannot be saved, so it goes on beside the next job if there is room."""
        ledger.checkpoint()
        if self._stop.is_set():
            self._interrupt(Stopping())
        elif time.monotonic() - self._started >= self._length:
            self._resuming = False
            if self._someone_waits() and not self._step_aside():
                self._interrupt(MakingWay())

    def _interrupt(self, reason: Interruption) -> None:
        if not self._declaration:
            raise reason
        interrupt(self._declaration, reason)

    def _must_stop_for_cap(self, evaluated: int) -> bool:
        """A job whose coalitions are all paid for may end."""
        return self._tab.is_past_cap() and evaluated < self._attempt.job.planned

    def _check_deadline(self) -> None:
        if (deadline := self._attempt.job.deadline_at) and time.time() > deadline:
            raise Overdue

    def _should_make_way(self) -> bool:
        elapsed = time.monotonic() - self._started
        if self._resuming:
            self._resuming, self._length = False, max(self._length, _RESUME_FACTOR * elapsed)
        if elapsed < self._length:
            return False
        if self._crew and self._crew.invited and self._someone_waits():
            # A helper that leaves for that job loses less than the owner would.
            time.sleep(_HELPER_LEAVES_SECONDS)
        return another_run_waits() or self._someone_waits()

    def _someone_waits(self) -> bool:
        job = self._attempt.job
        with suppress(Unavailable):
            return someone_waits(self._store.database, self._queues, job.tenant, job.study_id)
        return False
