"""Which coalitions the real game plays: those that say most about the guide's errors for their price."""

import numpy as np

from apportion.games.estimator import Coalitions, Draws, Sampler, Task
from apportion.games.guided.conclusion import Guided, enough_alone, fit_guide
from apportion.games.ledger import pack
from apportion.games.prices import Prices
from apportion.games.surrogate import SURROGATE
from apportion.games.surrogate.design import choose_among
from apportion.games.threads import single_threaded
from apportion.games.toolbox.observed import ends
from apportion.games.toolbox.subsets import random_subsets

# Up to this many evaluations can only measure a guide. More can look for what it missed, round by round.
_FEW = 24
_ROUNDS = 4
_PROPOSALS = 384
_FULLEST = 0.75
# A guide is poor when the squared error that it leaves is this share of the squared values.
_POOR = 0.25


def sample(task: Task, rng: np.random.Generator) -> Sampler:
    return SURROGATE.sample(task, rng) if task.budget >= enough_alone(task.n) else _sample(task, rng)


def _sample(task: Task, rng: np.random.Generator) -> Sampler:
    evidence = yield Draws(ends(task.n))
    with single_threaded():
        guide = fit_guide(task)
    prices, planned = task.prices, task.passes
    if prices is None or planned is None:
        documents = prices.documents if prices else np.arange(task.n)
        prices, planned = Prices(1.0, np.zeros(task.n), documents), task.budget - 2
    many = planned / prices.typical > _FEW
    stops = [planned * step / _ROUNDS for step in range(1, _ROUNDS) if many] + [planned]
    stops += [planned + task.reserve / 2, planned + task.reserve] if task.reserve else []
    for stop in stops:
        with single_threaded():
            guided = Guided.of(task, guide, evidence)
            found = guided.correction
            if stop > planned and found.errors @ found.errors < _POOR * found.values @ found.values:
                return
            count, passes = task.budget - len(guided.known), stop - prices.of(guided.known[2:]).sum()
            if count <= 0 or passes <= 0:
                continue
            searching = stop > planned or many or not guide.values.any()
            pool = _candidates(task, prices, guided.known, count if searching else 0, rng)
            # Evaluations are limited too, so the shortest prompt is not next to free.
            burdens = prices.of(pool) + (planned + task.reserve) / task.budget / 2
            picks = choose_among(found.prior, guided.known, pool, min(count, len(pool)), burdens)
        if len(picks := _within(picks, prices, passes)):
            evidence = yield Draws(picks)


def _within(picks: Coalitions, prices: Prices, passes: float) -> Coalitions:
    """In their order, all that can still be paid for."""
    taken = np.zeros(len(picks), dtype=bool)
    for row, price in enumerate(prices.of(picks)):
        taken[row] = price <= passes
        passes -= price * taken[row]
    return picks[taken]


def _candidates(
    task: Task, prices: Prices, known: Coalitions, new: int, rng: np.random.Generator
) -> Coalitions:
    """Where the guide has played, its error is seen exactly. A search also needs coalitions of its own."""
    played = task.guide[0].coalitions if task.guide else known
    # Frozen keys are right about a player alone and near the full prompt, which would flatter them.
    present = played.sum(axis=1)
    offered = [played[(present > 1) & (present <= _FULLEST * task.n)]]
    if new:
        count, (names, documents) = _PROPOSALS + new, np.unique(prices.documents, return_inverse=True)
        sizes = np.ceil((task.n - 1) * rng.random(count) ** 1.5).astype(int)
        offered.append(random_subsets(task.n, sizes, rng))
        if 1 < len(names) < task.n:
            offered.append(
                random_subsets(len(names), rng.integers(1, len(names), count // 2), rng)[:, documents]
            )
    pool, taken = np.vstack([known, *offered]), set(pack(known))
    fresh = {key: row for row, key in enumerate(pack(pool)) if key not in taken}
    return pool[list(fresh.values())]
