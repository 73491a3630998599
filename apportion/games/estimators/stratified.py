"""Marginal contributions sampled for one player at a time, in strata of player and coalition size.

Pooling a pilot with the samples that it allocated is biased, because a stratum whose pilot missed its rare
large contributions also gets few samples to correct that. Here every round is a complete stratified sample,
and its weight in the result is fixed beforehand. Earlier rounds steer later ones and bias nothing.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np
from scipy.special import expit

from apportion.games.aggregators import Floats
from apportion.games.estimator import (
    Coalitions,
    Draws,
    Estimate,
    Estimator,
    Evidence,
    Option,
    Round,
    Sampler,
    Task,
)
from apportion.games.toolbox.allocation import PILOT, queue
from apportion.games.toolbox.bands import Bands
from apportion.games.toolbox.budget import Purse, unit_limit
from apportion.games.toolbox.strata import Strata, summed
from apportion.games.toolbox.subsets import subsets_without

Spread = Callable[[Task, Evidence], Floats]
"""Something proportional to the deviation that the next round should assume for each stratum."""


def _shares(task: Task) -> list[float]:
    if "pilot" in task.options:
        return [task.options["pilot"], 1 - task.options["pilot"]]
    rounds: int = task.options.get("rounds", 1)
    return [1 / rounds] * rounds


def _band_cost(task: Task) -> int:
    """The budget at which even the smallest round can give every player two samples, and so a variance."""
    return ceil(4 * task.n / min(_shares(task)) - 1e-9)


def _sample(
    task: Task, rng: np.random.Generator, spread: Spread | None = None, banded: bool = True
) -> Sampler:
    n, shares = task.n, _shares(task)
    bands = (
        Bands.within(task, _band_cost(task), slack=1.5 if spread else 1.0) if banded else Bands.whole(task)
    )
    purse, priorities = Purse(n), np.tile(bands.uncertain, (n, 1))
    for index, share in enumerate(shares):
        once = 0 if index else n * int(bands.settled.sum())
        allowance = once + int((task.budget - purse.spent - once) * share / sum(shares[index:]) + 1e-6)
        draws = _draw_round(bands, priorities, 1 if index else 2, purse, allowance, rng)
        doubt = priorities.sum(axis=1) / priorities.sum()
        evidence = yield Draws(draws.coalitions, {**draws.notes, "share": np.array([share]), "doubt": doubt})
        if spread and index + 1 < len(shares):
            purse, priorities = Purse(n, evidence.coalitions), bands.uncertain * spread(task, evidence)


def _draw_round(
    bands: Bands, priorities: Floats, floor: int, purse: Purse, allowance: int, rng: np.random.Generator
) -> Draws:
    n, width = priorities.shape
    players, strata = np.divmod(queue(priorities.ravel(), floor, unit_limit(allowance, 2), rng), width)

    def draw(start: int, stop: int) -> Coalitions:
        without = subsets_without(n, players[start:stop], bands.draw_sizes(strata[start:stop], rng), rng)
        return np.stack([without, without | (np.arange(n) == players[start:stop, None])], axis=1)

    pairs = purse.buy(draw, len(players), allowance)
    notes = {"players": players[: len(pairs)], "bands": strata[: len(pairs)], "weights": bands.weights}
    return Draws(pairs.reshape(-1, n), notes)


def _strata(n: int, rounds: tuple[Round, ...]) -> Strata:
    joined = Evidence(0.0, rounds)
    shape = (n, len(rounds[0].notes["weights"]))
    return Strata.of(shape, joined.note("players"), joined.note("bands"), _contributions(joined))


def _contributions(evidence: Evidence) -> Floats:
    return np.diff(evidence.payoffs.reshape(-1, 2)).ravel()


def _conclude(task: Task, evidence: Evidence) -> Estimate:
    weights, pooled = evidence.rounds[0].notes["weights"], _strata(task.n, evidence.rounds)
    values, dilution = np.zeros(task.n), np.zeros_like(pooled.counts)
    for one in evidence.rounds:
        (share,), strata = one.notes["share"], _strata(task.n, (one,))
        found = strata.means @ weights
        if task.aggregator.estimand == "shapley":
            # What the sum misses is noise. It is shared out by the doubt held before the round was drawn.
            found += one.notes["doubt"] * (evidence.total - found.sum())
        values += share * found
        dilution += share**2 / strata.counts
    return summed(values, pooled.variances() * dilution * weights**2, pooled.freedom)


def _deviations(task: Task, evidence: Evidence) -> Floats:
    """Each stratum's deviation, relative to the typical one. A few samples say little, so it leans on
    the product of its player's and its band's."""
    strata = _strata(task.n, evidence.rounds)
    seen = strata.variances()
    if not seen.any():
        return np.ones_like(seen)
    typical = seen.mean()
    prior = np.outer(0.9 * seen.mean(axis=1) / typical + 0.1, 0.9 * seen.mean(axis=0) + 0.1 * typical)
    return np.asarray(np.sqrt(strata.variances(prior, strength=4.0) / typical))


def _sigmoid(task: Task, evidence: Evidence) -> Floats:
    progress = (len(evidence.rounds) + 0.5) / task.options["rounds"]
    exploit = expit(task.options["steepness"] * (progress - task.options["midpoint"]))
    deviations = _deviations(task, evidence)
    return np.asarray(1 - exploit + exploit * deviations / deviations.mean())


def _bernstein(task: Task, evidence: Evidence) -> Floats:
    """The empirical Bernstein bound at 95%, times the root of the count that the stratum can expect."""
    strata, ranges = _strata(task.n, evidence.rounds), task.options["range"]
    if ranges is None:
        highest, lowest = np.full((task.n, 1), -np.inf), np.full((task.n, 1), np.inf)
        np.maximum.at(highest[:, 0], evidence.note("players"), _contributions(evidence))
        np.minimum.at(lowest[:, 0], evidence.note("players"), _contributions(evidence))
        ranges = 0.9 * (highest - lowest) + 0.1 * np.mean(highest - lowest)
    log_odds = np.log(2 / 0.05)
    expected = strata.counts * task.options["rounds"] / len(evidence.rounds)
    bounds = np.sqrt(2 * log_odds * strata.variances()) + 7 / 3 * log_odds * ranges / np.sqrt(expected)
    return np.asarray(bounds) if bounds.any() else np.ones_like(bounds)


_ROUNDS = {"rounds": Option(int, 3, "Equal rounds; each is allocated from those before.", (2, 16))}

STRATIFIED = Estimator(
    name="stratified",
    family="marginal",
    summary="Samples each player's contributions evenly across coalition sizes.",
    sample=_sample,
    conclude=_conclude,
    minimum_budget=lambda task: 2 + _band_cost(task),
    minimum_budget_formula="4n + 2",
    space="n^2",
    unbiased=True,
    error_bound=True,
    intervals=True,
)
_ADAPTIVE = replace(STRATIFIED, minimum_budget_formula="4n × rounds + 2", adaptive=True, error_bound=False)
ADAPTIVE_PLAYERS = replace(
    _ADAPTIVE,
    name="adaptive_players",
    summary="Gives each next sample to the player whose variance it would cut most.",
    sample=partial(_sample, spread=_deviations, banded=False),
    space="n",
    options=_ROUNDS,
)
NEYMAN = replace(
    _ADAPTIVE,
    name="neyman",
    summary="An even pilot, then the Neyman allocation over players and sizes.",
    sample=partial(_sample, spread=_deviations),
    minimum_budget_formula="4n / min(pilot, 1 - pilot) + 2",
    options=PILOT,
)
SIGMOID = replace(
    _ADAPTIVE,
    name="sigmoid",
    summary="Moves from the even to the Neyman allocation along a sigmoid.",
    sample=partial(_sample, spread=_sigmoid),
    options={
        **_ROUNDS,
        "midpoint": Option(float, 0.4, "The share of the budget at which both count equally.", (0, 1)),
        "steepness": Option(float, 10.0, "How quickly exploring gives way.", (0, 100)),
    },
)
BERNSTEIN = replace(
    _ADAPTIVE,
    name="bernstein",
    summary="Samples the strata whose empirical Bernstein bounds are widest.",
    sample=partial(_sample, spread=_bernstein),
    options={
        **_ROUNDS,
        "range": Option(
            float, None, "The range of a contribution; by default, each player's so far.", (0, 1e12)
        ),
    },
)
