"""What the full coalition loses without chosen players. Studies check their cuts with it."""

import re
from collections.abc import Iterable

import numpy as np

from apportion.errors import RequestError
from apportion.games.estimator import Coalitions, Draws, Estimate, Estimator, Evidence, Option, Sampler, Task


def spell_steps(steps: Iterable[Iterable[int]]) -> str:
    return ", ".join(" ".join(map(str, step)) for step in steps)


def _steps(task: Task) -> Coalitions:
    """A row for each step, true for the players that it removes."""
    if (spelled := task.options["steps"]) is None:
        return np.eye(task.n, dtype=bool)
    steps = [step.split() for step in spelled.split(",")]
    players = [int(one) if re.fullmatch("[0-9]{1,9}", one) else task.n for step in steps for one in step]
    if not all(steps) or max(players) >= task.n or len(set(players)) < len(players):
        remedy = f'list players from 0 to {task.n - 1}, each once, with commas between steps: "0 2, 1"'
        raise RequestError("estimator_options.steps", remedy)
    removed = np.zeros((len(steps), task.n), dtype=bool)
    removed[np.repeat(np.arange(len(steps)), list(map(len, steps))), players] = True
    return removed


def _sample(task: Task, rng: np.random.Generator) -> Sampler:
    steps = _steps(task)
    yield Draws(~(np.logical_or.accumulate(steps) if task.options["cumulative"] else steps))


def _conclude(task: Task, evidence: Evidence) -> Estimate:
    steps, losses = _steps(task), evidence.total - evidence.payoffs
    if task.options["cumulative"]:
        losses = np.diff(losses, prepend=0.0)
    return Estimate((losses / steps.sum(axis=1)) @ steps)


ABLATION = Estimator(
    name="ablation",
    family="other",
    summary="What the full coalition loses without the players of each step, shared equally among them.",
    sample=_sample,
    conclude=_conclude,
    minimum_budget=lambda task: len(_steps(task)) + 2,
    minimum_budget_formula="steps + 2",
    space="Tn",
    consistent=False,
    estimands=("shapley",),
    options={
        "steps": Option(str, None, "Indices of players, with commas between steps; by default, each alone."),
        "cumulative": Option(bool, False, "The players of earlier steps stay out."),
    },
    caveat="These are the losses from removing chosen players, not Shapley values. A player that no step "
    "removes gets 0, whatever it does.",
)
