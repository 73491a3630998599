"""The estimator and task of a run, as its ledger records them. They turn the ledger into values."""

from dataclasses import asdict, replace
from statistics import stdev
from typing import Any

import numpy as np
from scipy.special import stdtrit

from apportion.errors import BackendError
from apportion.games.aggregators import estimand_options, make_aggregator
from apportion.games.driver import anchor_keys, recorded_evidence
from apportion.games.estimator import CONFIDENCE, Estimate, Estimator, Stop, Task
from apportion.games.ledger import Ledger
from apportion.games.registry import estimators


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
    method: dict[str, Any] = ledger.facts["method"]
    estimator = estimators().get(method["estimator"])
    if estimator is None or estimator.version != method["version"]:
        raise LookupError(
            f"version {method['version']} of the estimator {method['estimator']} is not installed"
        )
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
    estimate = estimator.conclude(task, recorded_evidence(task.n, ledger.rounds, ledger.payoffs))
    repeated = full_prompt_payoffs(task.n, ledger)
    if estimator.name != "exact" or len(set(repeated)) == 1:
        return estimate
    # A full table of noisy payoffs is not exact. Samplers already see the noise in their variances.
    aggregator = task.aggregator
    error = stdev(repeated) * np.sqrt(
        2 * aggregator.size_weights(task.n) @ np.exp(aggregator.log_weights(task.n))
    )
    half_width = error * stdtrit(len(repeated) - 1, (1 + CONFIDENCE) / 2)
    return replace(
        estimate,
        standard_errors=np.full(task.n, error),
        intervals=estimate.values[:, None] + [-half_width, half_width],
        top_k_probability=None,
    )
