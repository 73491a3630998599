"""The estimator and task of a run, as its ledger records them. They turn the ledger into values."""

from dataclasses import asdict, replace
from typing import Any

from apportion.errors import BackendError, NotInstalled
from apportion.games.aggregators import ESTIMANDS, estimand_options, make_aggregator
from apportion.games.driver import anchor_keys, recorded_evidence
from apportion.games.estimator import Estimate, Estimator, Stop, Task
from apportion.games.ledger import Ledger
from apportion.games.registry import find


def record_method(estimator: Estimator, task: Task, ledger: Ledger) -> None:
    method = {
        "estimator": estimator.name,
        "version": estimator.version,
        "players": task.n,
        "budget": task.budget,
        "estimand": task.aggregator.estimand,
        "estimand_options": estimand_options(task.aggregator),
        "options": dict(task.options),
        "interactions": task.interactions,
        "top_k": task.top_k,
        "stop": task.stop and asdict(task.stop),
    }
    if ledger.fact("method", lambda: method) != method:
        raise BackendError("the estimator changed since this job began; submit it again")


def recorded_method(ledger: Ledger) -> tuple[Estimator, Task]:
    """Raises `NotInstalled` for a ledger from a later release, or from a plugin that is missing."""
    method: dict[str, Any] = ledger.facts["method"]
    estimator = find(method["estimator"], method["version"])
    if method["estimand"] not in ESTIMANDS:
        raise NotInstalled(f"the estimand {method['estimand']} is not installed")
    aggregator = make_aggregator(method["estimand"], method["estimand_options"])
    stop = Stop(**method["stop"]) if method["stop"] else None
    settings = (method["options"], method["interactions"], method["top_k"], stop)
    return estimator, Task(method["players"], method["budget"], aggregator, *settings)


def full_prompt_payoffs(n: int, ledger: Ledger) -> list[float]:
    """The full coalition's payoff, then that of each repeat."""
    return [ledger.payoffs[anchor_keys(n)[1]], *ledger.facts.get("repeat payoffs", ())]


def conclude(ledger: Ledger) -> Estimate:
    """A finished ledger's values. Needs no model and draws nothing."""
    estimator, task = recorded_method(ledger)
    evidence = recorded_evidence(task.n, ledger.rounds, ledger.payoffs)
    return estimator.conclude(task, replace(evidence, repeats=tuple(full_prompt_payoffs(task.n, ledger))))
