"""Every estimator by name and version, and the choice of the one that runs."""

from dataclasses import replace
from functools import cache
from typing import Any

from apportion.errors import NotInstalled, RequestError
from apportion.games.aggregators import ESTIMANDS, ShapleyAggregator
from apportion.games.estimator import Estimator, Option, Task
from apportion.games.estimators.catalogue import CATALOGUE
from apportion.games.estimators.exact import EXACT
from apportion.games.guided import GUIDED
from apportion.games.guided.conclusion import enough_alone
from apportion.games.surrogate import SURROGATES, surrogate_for
from apportion.plugins import plugins

AUTO = "auto"


@cache
def versions() -> dict[tuple[str, int], Estimator]:
    """Every version that was ever released stays here, for the records that name it."""
    installed = [*plugins("estimators").values(), EXACT, *SURROGATES, GUIDED, *CATALOGUE]
    return {(estimator.name, estimator.version): estimator for estimator in installed}


def estimators() -> dict[str, Estimator]:
    """The newest version of each, which new jobs get."""
    newest: dict[str, Estimator] = {}
    for (name, version), estimator in versions().items():
        if name not in newest or version > newest[name].version:
            newest[name] = estimator
    return newest


def find(name: str, version: int | None) -> Estimator:
    """The estimator that a record names. With no version, the first one."""
    if version is None:
        version = min((number for known, number in versions() if known == name), default=1)
    if (name, version) not in versions():
        raise NotInstalled(f"version {version} of the estimator {name} is not installed")
    return versions()[name, version]


def describe_estimators() -> list[dict[str, Any]]:
    """The properties of `auto` and of every estimator, ready for JSON."""
    usual = _automatic(Task(n=32, budget=512, aggregator=ShapleyAggregator()))
    automatic = replace(
        usual,
        name=AUTO,
        family=AUTO,
        summary=f"`exact` when the budget covers every coalition, `{GUIDED.name}` for long prompts, "
        f"and otherwise usually `{usual.name}`.",
        estimands=tuple(ESTIMANDS),
        options={},
        maximum_players=None,
    )
    return [estimator.describe() for estimator in (automatic, *estimators().values())]


def resolve(name: str, task: Task, pinned: Estimator | None = None) -> tuple[Estimator, Task]:
    """The estimator that will run and its task with defaults filled in, or a `RequestError`.

    `pinned` is what a stored job got for this name and task. It wins over today's choice.
    """
    if pinned and name in (AUTO, pinned.name):
        estimator = pinned
    else:
        estimator = _automatic(task) if name == AUTO else _named(name)
    task = replace(task, budget=min(task.budget, 2**task.n), options=_options(estimator, task))
    _check_serves(estimator, task)
    if estimator.consistent and task.budget == 2**task.n:
        estimator, task = pinned or _named(EXACT.name), replace(task, options={})
    if estimator.maximum_players is not None and task.n > estimator.maximum_players:
        raise RequestError(
            "estimator",
            f"{estimator.name} takes at most {estimator.maximum_players} players, not {task.n}; "
            "use 'auto' with a budget below 2^n, or fewer players",
        )
    minimum = min(estimator.minimum_budget(task), 2**task.n)
    if task.budget < minimum:
        raise RequestError(
            "budget",
            f"{name} needs a minimum of {minimum} evaluations for {task.n} players and the budget is "
            f"{task.budget}; raise the budget, or use fewer players",
        )
    return estimator, task


def _automatic(task: Task) -> Estimator:
    # A guide's work is not counted in evaluations, so such a budget gets one only if nothing else can run.
    unguided = min(task.n + 2, 2**task.n) if task.passes is None else enough_alone(task.n)
    if task.prices and task.budget < unguided:
        return _named(GUIDED.name)
    return _named((EXACT if task.budget >= 2**task.n else surrogate_for(task)).name)


def _named(name: str) -> Estimator:
    if name not in estimators():
        known = ", ".join([AUTO, *estimators()])
        raise RequestError("estimator", f"unknown estimator {name!r}; choose one of {known}")
    return estimators()[name]


def _check_serves(estimator: Estimator, task: Task) -> None:
    if task.aggregator.estimand not in estimator.estimands:
        raise RequestError(
            "estimator",
            f"{estimator.name} estimates {', '.join(estimator.estimands)}, not {task.aggregator.estimand}; "
            "use 'auto', which serves every estimand",
        )
    # `auto` may itself have chosen `guided` for a parent job.
    other = f"'auto' with a budget of {task.n + 2} evaluations or more" if estimator.guided else "'auto'"
    if task.interactions and not estimator.interactions:
        raise RequestError("interactions", f"{estimator.name} reports no interactions; use {other}")
    if task.stop and not estimator.stops_early:
        raise RequestError("stop", f"{estimator.name} cannot stop early; use {other}, or remove 'stop'")


def _options(estimator: Estimator, task: Task) -> dict[str, Any]:
    given = dict(task.options)
    for name, value in task.options.items():
        if name not in estimator.options:
            takes = ", ".join(estimator.options) or "no options"
            raise RequestError(
                f"estimator_options.{name}", f"{estimator.name} takes {takes}; remove this key"
            )
        if estimator.options[name].kind is int and isinstance(value, float) and value.is_integer():
            given[name] = int(value)
        if remedy := _remedy(estimator.options[name], given[name]):
            raise RequestError(f"estimator_options.{name}", remedy)
    return {name: given.get(name, option.default) for name, option in estimator.options.items()}


def _remedy(option: Option, value: Any) -> str | None:
    if value is None and option.default is None:
        return None
    if option.choices:
        return None if value in option.choices else f"choose one of {', '.join(option.choices)}"
    if option.bounds is None:
        return None if type(value) is option.kind else f"use a value of type {option.kind.__name__}"
    low, high = option.bounds
    if type(value) in (int, option.kind) and low <= value <= high:
        return None
    return f"use {'a whole number' if option.kind is int else 'a number'} from {low:g} to {high:g}"
