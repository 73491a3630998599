"""The estimator and task of a run, as its ledger records them. They turn the ledger into values."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from apportion import facts
from apportion.errors import BackendError, NotInstalled
from apportion.games.aggregators import ESTIMANDS, estimand_options, make_aggregator
from apportion.games.driver import anchor_keys, recorded_evidence
from apportion.games.estimator import Estimate, Estimator, Evidence, Stop, Task
from apportion.games.ledger import Ledger
from apportion.games.registry import find
from apportion.values.base import Output


def record_method(estimator: Estimator, task: Task, ledger: Ledger) -> None:
    method: facts.Method = {
        "estimator": estimator.name,
        "version": estimator.version,
        "players": task.n,
        "budget": task.budget,
        "estimand": task.aggregator.estimand,
        "estimand_options": estimand_options(task.aggregator),
        "options": dict(task.options),
        "interactions": task.interactions,
        "top_k": task.top_k,
        "stop": asdict(task.stop) if task.stop else None,
    }
    if task.aggregator.unions:
        method["unions"] = list(task.aggregator.unions)
    if ledger.once(facts.METHOD, lambda: method) != method:
        raise BackendError("the estimator changed since this job began; submit it again")


def recorded_method(ledger: Ledger) -> tuple[Estimator, Task]:
    """Raises `NotInstalled` for a ledger from a later release, or from a plugin that is missing."""
    method = ledger[facts.METHOD]
    estimator = find(method["estimator"], method["version"])
    if method["estimand"] not in ESTIMANDS:
        raise NotInstalled(f"the estimand {method['estimand']} is not installed")
    aggregator = make_aggregator(method["estimand"], method["estimand_options"], method.get("unions", ()))
    stop = Stop(**method["stop"]) if method["stop"] else None
    settings = (method["options"], method["interactions"], method["top_k"], stop)
    return estimator, Task(method["players"], method["budget"], aggregator, *settings)


def full_prompt_payoffs(n: int, ledger: Ledger) -> list[float]:
    """The full coalition's payoff, then that of each repeat."""
    return [ledger.payoffs[anchor_keys(n)[1]], *(ledger.get(facts.REPEAT_PAYOFFS) or ())]


def conclude(ledger: Ledger, payoff: Callable[[Output], float] | None = None, **changes: Any) -> Estimate:
    """A finished ledger's values. Needs no model and draws nothing.

    `payoff` values the recorded outputs anew, and `changes` are to the task.
    """
    estimator, task = recorded_method(ledger)
    evidence = _evidence(task.n, ledger, payoff)
    if not payoff:
        evidence = replace(evidence, repeats=tuple(full_prompt_payoffs(task.n, ledger)))
    if guide := ledger.parts.get(facts.GUIDE_PART):
        task = replace(task, guide=(_evidence(task.n, guide, payoff),) if payoff else _terms(task.n, guide))
    return estimator.conclude(replace(task, **changes), evidence)


def _evidence(n: int, ledger: Ledger, payoff: Callable[[Output], float] | None) -> Evidence:
    payoffs = {key: payoff(output) for key, output in ledger.outputs.items()} if payoff else ledger.payoffs
    return recorded_evidence(n, ledger.rounds, payoffs)


def _terms(n: int, guide: Ledger) -> tuple[Evidence, ...]:
    """What each stretch of the answer adds to the guide's payoffs."""
    running = [[0, *guide.outputs[key].get("subtotals", ()), total] for key, total in guide.payoffs.items()]
    columns = np.diff(running).T.tolist()
    return tuple(
        recorded_evidence(n, guide.rounds, dict(zip(guide.payoffs, one, strict=True))) for one in columns
    )
