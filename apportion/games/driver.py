"""Runs any estimator against any game, paying for each coalition once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from apportion.errors import BackendError
from apportion.games.checkpoints import checkpoint
from apportion.games.estimator import Coalitions, Draws, Estimator, Evidence, Round, Task
from apportion.games.ledger import Ledger, pack, unpack

LARGEST_PAYOFF = 1e100
"""Variances of anything much larger would overflow."""


@dataclass(frozen=True)
class Chunk:
    """Results for some rows of a batch. `outputs` is the JSON that each payoff was computed from."""

    rows: Sequence[int]
    payoffs: Sequence[float]
    outputs: Sequence[Any] | None = None


Game = Callable[[Coalitions], Iterable[Chunk]]
"""Sees a whole batch of distinct coalitions, and streams every row back once, in any order."""


def anchor_keys(n: int) -> list[bytes]:
    """The empty and the full coalition."""
    return pack(np.array([[False] * n, [True] * n]))


def drawn_keys(n: int, ledger: Ledger) -> list[bytes]:
    """The empty and the full coalition, then every recorded draw, repeats included."""
    return anchor_keys(n) + [key for draws in ledger.rounds for key in pack(draws.coalitions)]


def collect(estimator: Estimator, task: Task, seed: int, game: Game, ledger: Ledger) -> Evidence:
    """Run the estimator's rounds, replaying those that the ledger already holds."""
    anchors = anchor_keys(task.n)
    asked = set(anchors)
    rounds: list[Round] = []
    if ledger.rounds:
        # Before the sampler, which may take long to catch up with what it drew already.
        evaluate(game, drawn_keys(task.n, ledger), task.n, ledger)
    with closing(estimator.sample(task, np.random.default_rng(seed))) as sampler:
        draws = next(sampler, None)
        for index in count():
            if draws is None and index >= len(ledger.rounds):
                break
            if draws is not None and index == len(ledger.rounds):
                ledger.add_round(draws)
            keys = pack(ledger.rounds[index].coalitions)
            asked.update(keys)
            if len(asked) > task.budget:
                raise RuntimeError(f"{estimator.name} drew {len(asked)} coalitions, over its budget")
            evaluate(game, anchors + keys, task.n, ledger)
            rounds.append(_round(ledger.rounds[index], keys, ledger.payoffs, anchors[0]))
            try:
                draws = sampler.send(_evidence(rounds, ledger.payoffs, anchors))
            except StopIteration:
                draws = None
    evaluate(game, anchors, task.n, ledger)
    ledger.flush()
    return _evidence(rounds, ledger.payoffs, anchors)


def revalue(n: int, game: Game, ledger: Ledger) -> Evidence:
    """The evidence of rounds that another run drew. Nothing more is drawn."""
    evaluate(game, drawn_keys(n, ledger), n, ledger)
    return recorded_evidence(n, ledger.rounds, ledger.payoffs)


def evaluate(game: Game, keys: Iterable[bytes], n: int, ledger: Ledger) -> None:
    """Put these coalitions into the ledger, asking the game only for those that it lacks."""
    missing = [key for key in dict.fromkeys(keys) if key not in ledger.payoffs]
    if not missing:
        return
    for chunk in game(unpack(missing, n)):
        if not np.all(np.abs(chunk.payoffs) <= LARGEST_PAYOFF):
            raise BackendError(
                f"the game returned a payoff that is not a finite number within ±{LARGEST_PAYOFF:g}"
            )
        ledger.add_evaluations([missing[row] for row in chunk.rows], chunk.payoffs, chunk.outputs)


def recorded_evidence(n: int, rounds: Sequence[Draws], payoffs: Mapping[bytes, float]) -> Evidence:
    """A finished run's evidence, from its ledger's rounds and any payoffs for the same coalitions."""
    anchors = anchor_keys(n)
    observed = [_round(draws, pack(draws.coalitions), payoffs, anchors[0]) for draws in rounds]
    return _evidence(observed, payoffs, anchors)


def _round(draws: Draws, keys: list[bytes], payoffs: Mapping[bytes, float], empty: bytes) -> Round:
    checkpoint()
    observed = np.fromiter(map(payoffs.__getitem__, keys), dtype=float, count=len(keys))
    return Round(draws.coalitions, draws.notes, observed - payoffs[empty])


def _evidence(rounds: list[Round], payoffs: Mapping[bytes, float], anchors: list[bytes]) -> Evidence:
    empty, full = anchors
    return Evidence(payoffs[full] - payoffs[empty], tuple(rounds))
