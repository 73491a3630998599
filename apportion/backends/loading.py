"""Models stay loaded for the life of the process."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import Any

from apportion.backends.base import HasCallsInFlight
from apportion.backends.declarations import Declaration
from apportion.bill.metering import untimed
from apportion.context import holding
from apportion.games.checkpoints import SECONDS, checkpoint, watched

_loaded: dict[str, Any] = {}
_loading = Lock()


def load(declaration: Declaration) -> Any:
    key = declaration.model_dump_json()
    # A loaded model does not wait for one that is loading.
    if key not in _loaded:
        with untimed(), _loading:
            if key not in _loaded:
                _loaded[key] = declaration.load()
    return _loaded[key]


class _Loan:
    """One run's hold on a model."""

    def __init__(self, lock: Lock, waiting: set["_Loan"]) -> None:
        self.lock, self.waiting, self.held = lock, waiting, False
        self.mid_call = False

    def rest(self) -> None:
        if not self.mid_call:
            self.give_back()

    def give_back(self) -> None:
        if self.held:
            self.held = False
            self.lock.release()


_loan: ContextVar[_Loan | None] = ContextVar("loan", default=None)
_shared: dict[str, tuple[Lock, set[_Loan]]] = {}


@contextmanager
def exclusive(declaration: Declaration) -> Iterator[None]:
    """Around a run. A loaded model keeps state between calls, so threads take turns with it.

    The run has the model from `borrow` until it ends, or until it is found computing without the model.
    """
    if outer := _loan.get():
        # The inner model may be the same one, or be held by a run that waits for the outer.
        outer.rest()
    loan = _Loan(*_shared.setdefault(declaration.name, (Lock(), set())))
    try:
        with holding(_loan, loan), watched(loan.rest):
            yield
    finally:
        loan.give_back()


def borrow() -> bool:
    """Wait for this run's turn with its model. Whether another run may have used it since the last call."""
    if not (loan := _loan.get()) or loan.held:
        return False
    loan.waiting.add(loan)
    try:
        with untimed():
            while not loan.lock.acquire(timeout=SECONDS):
                checkpoint()
        loan.held = True
    finally:
        loan.waiting.remove(loan)
    return True


@contextmanager
def keeping() -> Iterator[None]:
    """Around an open stream whose reader computes: checkpoints leave the model with this run."""
    if not (loan := _loan.get()) or loan.mid_call:
        yield
        return
    loan.mid_call = True
    try:
        yield
    finally:
        loan.mid_call = False


def another_run_waits() -> bool:
    """For the model that this run has."""
    return bool((loan := _loan.get()) and loan.held and loan.waiting)


def interrupt(declaration: Declaration, reason: BaseException) -> None:
    """From a ledger's sink: end the run with `reason`, after a server's calls in flight have been saved."""
    loan = _loan.get()
    model = _loaded.get(declaration.model_dump_json()) if loan and loan.held else None
    if not (isinstance(model, HasCallsInFlight) and model.wind_down(reason)):
        raise reason
