"""A slow or busy server holds neither a worker nor the next job."""

import threading
import time
from contextlib import suppress

import pytest

from apportion import BackendError
from apportion.backends.patience import impatient
from apportion.errors import ServerBusy
from apportion.explain import run
from apportion.games.ledger import Ledger
from tests.backends.api_jobs import job, keyword, planned_job
from tests.backends.fake_server import DRIP, completion, last_message, serving
from tests.engine.builders import assistant

SLOW_DOWN = {"error": {"message": "Slow down."}}


def cancel_after(calls, server):
    def sink(lines, evaluated):
        if len(server.bodies) >= calls:
            raise InterruptedError

    return Ledger(sink=sink)


def test_the_time_limit_holds_for_a_reply_that_drips():
    with serving(lambda body: DRIP) as server, pytest.raises(BackendError, match=r"no whole reply .* 0\.3 s"):
        job(server, "refund", model={"timeout_seconds": 0.3, "max_attempts": 1})


def test_a_cancel_hangs_up_on_every_call_and_the_next_job_has_them_all():
    together = threading.Barrier(4, timeout=20)

    def respond(body):
        together.wait()
        return DRIP if len(server.bodies) <= 4 else keyword(body)

    with serving(respond) as server:
        planned = planned_job(server, "a refund", assistant("yes"), model={"concurrency": 4})
        with pytest.raises(InterruptedError) as still_referenced:
            run(planned, cancel_after(4, server))
        assert all(server.hung_up.acquire(timeout=5) for _ in range(4)), still_referenced
        assert run(planned, Ledger()).values == pytest.approx([0, 1])


def test_a_canceled_jobs_calls_are_not_counted_for_the_next():
    next_job_began = threading.Event()

    def respond(body):
        if len(server.bodies) <= 4:
            next_job_began.wait(20)
            return completion("late") | {"usage": {"prompt_tokens": 1000}}
        next_job_began.set()
        time.sleep(0.2)
        return keyword(body)

    ledger = Ledger()
    with serving(respond) as server:
        planned = planned_job(server, "a refund", assistant("yes"))
        with pytest.raises(InterruptedError):
            run(planned, cancel_after(4, server))
        run(planned, ledger)
    assert ledger.usage == {"calls": 4, "prompt_tokens": 40, "completion_tokens": 8}


def test_a_long_wait_is_left_to_an_impatient_caller_with_the_calls_in_flight_saved():
    def respond(body):
        if last_message(body):
            return time.sleep(0.3) or keyword(body)
        return 429, SLOW_DOWN, {"Retry-After": "60"}

    ledger = Ledger()
    with serving(respond) as server, impatient():
        planned = planned_job(server, "a refund", assistant("yes"))
        for _ in range(2):
            with pytest.raises(ServerBusy, match="Slow down") as busy:
                run(planned, ledger)
            assert 30 < busy.value.seconds <= 60
    assert len(ledger.payoffs) == len(server.bodies) - 1 == 3


def test_a_rate_limit_without_a_time_is_left_to_an_impatient_caller_too():
    with serving(lambda body: (429, SLOW_DOWN)) as server, impatient(0.1), pytest.raises(ServerBusy) as busy:
        job(server, "refund")
    assert (busy.value.seconds, len(server.bodies)) == (15, 1)


def test_a_job_ends_on_a_server_that_allows_one_call_a_turn():
    allowance = []

    def respond(body):
        return allowance.pop()(body) if allowance else (429, SLOW_DOWN, {"retry-after-ms": "100"})

    ledger, results = Ledger(), []
    with serving(respond) as server, impatient(0):
        messages = ("refund " * 200, assistant("yes"))
        planned = planned_job(
            server, *messages, players="messages", noise_repeats=3, model={"concurrency": 1}
        )
        for _ in range(planned.summary().model_calls):
            allowance.append(keyword)
            time.sleep(0.1)
            with suppress(ServerBusy):
                results.append(run(planned, ledger))
    assert [(result.values, result.audit.reproduction.repeats) for result in results] == [([1], 3)]
