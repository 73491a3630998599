"""Runs can be stopped while they compute, and share a model meanwhile."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from apportion import estimate
from apportion.backends.declarations import MockModel
from apportion.backends.loading import another_run_waits, borrow, exclusive, keeping
from apportion.games.checkpoints import checkpoint, watched
from tests.service.harness import wait_until


@pytest.fixture(autouse=True)
def _every_checkpoint_counts(monkeypatch):
    monkeypatch.setattr("apportion.games.checkpoints.SECONDS", 0)


@pytest.mark.parametrize("name", ["surrogate", "kernel", "regression_msr", "shapiq", "sgd"])
def test_an_estimator_offers_checkpoints_that_change_nothing(name):
    def values():
        return estimate(lambda rows: np.sin(rows @ np.arange(10)), 10, 80, name).values.tolist()

    looks = []
    with watched(lambda: looks.append(1)):
        watched_values = values()
    assert len(looks) > 3
    assert values() == watched_values


def test_a_model_goes_to_a_waiting_run_at_a_checkpoint_but_not_in_the_middle_of_a_call():
    served = threading.Event()

    def second_run():
        with exclusive(MockModel()):
            borrow()
            served.set()

    with ThreadPoolExecutor(1) as threads, exclusive(MockModel()):
        assert (borrow(), borrow()) == (True, False)
        threads.submit(second_run)
        wait_until(another_run_waits)
        with keeping():
            checkpoint()
        assert another_run_waits()
        checkpoint()
        assert served.wait(60)
        assert borrow()
