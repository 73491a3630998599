"""Archived ledgers are verified with `conclude`, so a version's output must never change.

Running this file as a module records the versions that `stored_runs.jsonl` lacks.
"""

import json
from pathlib import Path

import pytest

from apportion.games.aggregators import make_aggregator
from apportion.games.driver import Chunk, collect, recorded_evidence
from apportion.games.estimator import Task
from apportion.games.ledger import Ledger, pack
from apportion.games.registry import estimators, find, resolve, versions
from apportion.games.toolbox.subsets import all_coalitions
from tests.games.known_games import minimum_budget, spiky_game

PATH = Path(__file__).with_name("stored_runs.jsonl")
RUNS = [json.loads(line) for line in PATH.read_text().splitlines()]
PAYOFFS = dict(zip(pack(all_coalitions(8)), spiky_game(all_coalitions(8)), strict=True))


def unrecorded():
    recorded = {(run["estimator"], run["version"]) for run in RUNS}
    return [one for key, one in versions().items() if key not in recorded]


def conclusion(run, estimator):
    task = Task(8, run["budget"], make_aggregator(run["estimand"]), run["options"])
    evidence = recorded_evidence(8, Ledger(map(json.dumps, run["rounds"])).rounds, PAYOFFS)
    result = estimator.conclude(task, evidence)
    return [*result.values, *([] if result.intervals is None else result.intervals.ravel())]


def test_every_version_is_recorded():
    assert not unrecorded(), "run: python -m tests.games.test_stored_runs"


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run['estimator']}-{run['version']}")
def test_a_stored_run_still_gives_its_values_and_intervals(run):
    estimator = find(run["estimator"], run["version"])
    assert conclusion(run, estimator) == pytest.approx(run["conclusion"], abs=1e-8)


def test_the_newest_version_concludes_from_the_draws_of_every_earlier_one():
    for run in RUNS:
        values = conclusion(run, estimators()[run["estimator"]])[:8]
        assert values == pytest.approx(run["conclusion"][:8], abs=0.05), run["estimator"]


def record(estimator):
    lines, estimand = [], estimator.estimands[0]
    budget = max(64, minimum_budget(estimator.name, 8, estimand))
    _, task = resolve(estimator.name, Task(8, budget, make_aggregator(estimand)), estimator)
    ledger = Ledger(sink=lambda new, _: lines.extend(map(json.loads, new)))
    collect(estimator, task, 0, lambda batch: [Chunk(range(len(batch)), spiky_game(batch).tolist())], ledger)
    run = {
        "estimator": estimator.name,
        "version": estimator.version,
        "estimand": estimand,
        "budget": budget,
        "options": task.options,
        "rounds": [line for line in lines if line["type"] == "round"],
    }
    return json.dumps(run | {"conclusion": conclusion(run, estimator)}, separators=(",", ":")) + "\n"


if __name__ == "__main__":
    with PATH.open("a") as file:
        file.writelines(map(record, unrecorded()))
