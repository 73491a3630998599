"""Archived ledgers are verified with `conclude`, so a version's output must never change.

Running this file as a module records the cases that `stored_runs.jsonl` lacks.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from apportion.games.driver import Chunk, collect, recorded_evidence
from apportion.games.estimator import Task
from apportion.games.ledger import Ledger, pack
from apportion.games.registry import estimators, find, resolve, versions
from apportion.games.toolbox.subsets import all_coalitions
from apportion.verification import TOLERANCE
from tests.games.known_games import aggregator_for, minimum_budget, spiky_game

PATH = Path(__file__).with_name("stored_runs.jsonl")
RUNS = [{"game": "spiky"} | json.loads(line) for line in PATH.read_text().splitlines()]
GAMES = {
    "spiky": spiky_game,
    "additive": lambda rows: rows @ np.linspace(-1, 2, 8),
    "rule": lambda rows: 1.0 * (rows[:, 0] & rows[:, 1] & ~rows[:, 2]),
    "constant": lambda rows: np.zeros(len(rows)),
}
CASE = ("estimator", "version", "estimand", "game")


def cases():
    """Every version once, and the other ways through the code for those that stand for many."""
    for (name, version), one in versions().items():
        estimands = one.estimands if name == "surrogate" else one.estimands[:1]
        yield from ((name, version, estimand, "spiky") for estimand in estimands)
        if name in ("surrogate", "permutation", "leverage"):
            yield from ((name, version, "shapley", game) for game in GAMES if game != "spiky")


def unrecorded():
    recorded = {tuple(run[key] for key in CASE) for run in RUNS}
    return [case for case in cases() if case not in recorded]


def conclusion(run, estimator):
    task = Task(8, run["budget"], aggregator_for(8, run["estimand"]), run["options"])
    payoffs = dict(zip(pack(all_coalitions(8)), GAMES[run["game"]](all_coalitions(8)), strict=True))
    evidence = recorded_evidence(8, Ledger(map(json.dumps, run["rounds"])).rounds, payoffs)
    result = estimator.conclude(task, evidence)
    return [*result.values, *([] if result.intervals is None else result.intervals.ravel())]


def test_every_version_is_recorded():
    assert not unrecorded(), "run: python -m tests.games.test_stored_runs"


@pytest.mark.parametrize("run", RUNS, ids=lambda run: "-".join(str(run[key]) for key in CASE))
def test_a_stored_run_still_gives_its_values_and_intervals(run):
    estimator = find(run["estimator"], run["version"])
    # The first surrogate's intervals around a nearly exact fit depend more on the processor's rounding.
    tolerance = TOLERANCE if (run["version"], run["game"]) == (1, "rule") else 1e-8
    assert conclusion(run, estimator) == pytest.approx(run["conclusion"], abs=tolerance)


def test_the_newest_version_concludes_from_the_draws_of_every_earlier_one():
    for run in RUNS:
        values = conclusion(run, estimators()[run["estimator"]])[:8]
        # Only the correction of `surrogate_regression` reads the error bars, which are all that changed.
        tolerance = 0.05 if run["estimator"] == "surrogate_regression" else 1e-8
        assert values == pytest.approx(run["conclusion"][:8], abs=tolerance), run["estimator"]


def record(case):
    name, version, estimand, game = case
    lines, estimator = [], find(name, version)
    budget = max(64, minimum_budget(name, 8, estimand))
    _, task = resolve(name, Task(8, budget, aggregator_for(8, estimand)), estimator)
    ledger = Ledger(sink=lambda new, _: lines.extend(map(json.loads, new)))
    collect(estimator, task, 0, lambda batch: [Chunk(range(len(batch)), GAMES[game](batch).tolist())], ledger)
    run = dict(zip(CASE, case, strict=True)) | {"budget": budget, "options": task.options}
    run["rounds"] = [line for line in lines if line["type"] == "round"]
    return json.dumps(run | {"conclusion": conclusion(run, estimator)}, separators=(",", ":")) + "\n"


if __name__ == "__main__":
    with PATH.open("a") as file:
        file.writelines(map(record, unrecorded()))
