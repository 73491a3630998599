"""Work on a large job's ledger can take gigabytes, so it gets a process that ends with it."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import IO, TypeVar, TypeVarTuple, cast

from apportion.errors import RequestError
from apportion.games.checkpoints import SECONDS, checkpoint
from apportion_store.core import Store, open_store
from apportion_store.errors import Refusal, Unavailable
from apportion_store.jobs import Job, StoredLedger

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
# A fit's memory grows with the square of the evaluations. Below this, starting a process takes longer.
MOST_EVALUATIONS_IN_PROCESS = 512
_MOST_BYTES_IN_PROCESS = 2**24


def is_small(store: Store, job: Job, most_evaluations: int = MOST_EVALUATIONS_IN_PROCESS) -> bool:
    return job.evaluated <= most_evaluations and StoredLedger(store, job).size() <= _MOST_BYTES_IN_PROCESS


def apart(work: Callable[[Store, Job, *Arguments], T], store: Store, job: Job, *arguments: *Arguments) -> T:
    """`work(store, job, *arguments)`. It can be stopped at a checkpoint, wherever it runs."""
    if is_small(store, job):
        return work(store, job, *arguments)
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    # A traceback might quote a caller, so it stays out of the log.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        questions, answers = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)
        try:
            with questions:
                pickle.dump((work, store.settings, job, arguments), questions)
            while not wait([answers.fileno()], SECONDS):
                checkpoint()
            outcome: T | Exception = pickle.load(answers)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            cause = f"exit code {child.wait()}"
            raise Unavailable("the process that reads this job's ledger ended early", cause) from None
        finally:
            child.kill()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _serve() -> None:
    # Whatever a plugin prints must not reach the pipe.
    answer, sys.stdout = sys.stdout.buffer, sys.stderr
    work, settings, job, arguments = pickle.load(sys.stdin.buffer)
    try:
        outcome = work(open_store(settings), job, *arguments)
    except (Refusal, RequestError) as refusal:
        outcome = refusal
    except Exception as error:
        outcome = RuntimeError(f"{type(error).__name__} in {work.__name__}")
    pickle.dump(outcome, answer)
    answer.flush()


if __name__ == "__main__":
    _serve()
