"""The rounds of a job."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from apportion.games.aggregators import ShapleyAggregator
from apportion.games.estimator import Coalitions, Draws, Sampler, Task
from apportion.games.ledger import pack
from apportion.games.surrogate.conclusion import MOST_DESIGNED, Surrogate, Version, conclude
from apportion.games.surrogate.correction import random_round
from apportion.games.surrogate.rounds import follow_up, opening, probes
from apportion.games.surrogate.separable import separate
from apportion.games.surrogate.small_coalitions import mostly_small, suits
from apportion.games.threads import single_threaded
from apportion.games.toolbox.observed import ends, observations
from apportion.games.toolbox.unions import unions_of

# A fit to fewer coalitions than these would guide a second round no better than the prior does.
_ONE_ROUND = 96


def designed_limit(n: int) -> int:
    """The evaluations that the process can afford. Its time is cubic in them, and a model's grows with n."""
    return min(MOST_DESIGNED, max(1024, 24 * n))


def sample_designed(task: Task, rng: np.random.Generator, version: Version) -> Sampler:
    designed = min(task.budget, MOST_DESIGNED)
    return _sample(replace(task, budget=designed), designed, rng, version)


def sample_designed_then_random(task: Task, rng: np.random.Generator, version: Version) -> Sampler:
    return _sample(task, min(task.budget, designed_limit(task.n)), rng, version)


def _alone_first(task: Task, designed: int) -> bool:
    """One player alone, in or out, is the roughest part of a game, and Shapley values weigh it by 1 / n."""
    return designed >= 4 * task.n and task.n <= 128 and isinstance(task.aggregator, ShapleyAggregator)


def _small_first(task: Task) -> bool:
    plain = type(task.aggregator) is ShapleyAggregator and not (task.stop or task.interactions)
    return task.favours_small and plain and suits(task.n, task.budget)


def _totals(task: Task, designed: int) -> list[int]:
    """How many coalitions are known after each round."""
    if not task.stop:
        least = 2 * task.n + 2 if _alone_first(task, designed) else 0
        first = designed if designed <= _ONE_ROUND or _small_first(task) else max(least, designed // 5 * 2)
        return sorted({first, designed, task.budget})
    totals = [min(4 * task.n, designed)]
    for last in (designed, task.budget):
        while totals[-1] < last:
            totals.append(totals[-1] * 3 // 2 if totals[-1] * 7 // 4 < last else last)
    return totals


@single_threaded()
def _first_round(task: Task, designed: int, rng: np.random.Generator) -> Draws:
    n, first = task.n, _totals(task, designed)[0]
    if _small_first(task):
        return Draws(mostly_small(n, first - 2, rng))
    # Assuming strong interactions would spend a very small budget on lone players only.
    relevance = min((1.75 if designed >= 3 * n else 0.75) / n, 0.2)
    opened = partial(
        opening, n, first - 2, task.aggregator, relevance, alone_first=_alone_first(task, designed)
    )
    if not task.aggregator.unions:
        return Draws(opened()[:, rng.permutation(n)])
    support = _missing_support(task, ends(n), first if task.stop else task.budget)
    # Shuffled players would leave their unions.
    return Draws(opened(seed=int(rng.integers(2**32))) if support is None else support)


def _missing_support(task: Task, known: Coalitions, total: int) -> Coalitions | None:
    """The coalitions that would make Owen values exact, if `total` evaluations cover them."""
    if not task.aggregator.unions or (unions := unions_of(task.aggregator.unions)).support_size > total:
        return None
    support, keys = unions.support(), set(pack(known))
    missing = support[[key not in keys for key in pack(support)]]
    return missing if len(known) + len(missing) <= total else None


def _sample(task: Task, designed: int, rng: np.random.Generator, version: Version) -> Sampler:
    evidence = yield _first_round(task, designed, rng)
    fitted = cache(partial(Surrogate.of, task, evidence, version))
    for total in _totals(task, designed):
        with single_threaded():
            known, payoffs = observations(task.n, evidence.total, evidence.rounds)
            # The first round may be a parent job's whole sample, of any size.
            if (count := total - len(known)) < 2:
                continue
            so_far = task.stop and conclude(replace(task, interactions=0), evidence, version, fitted)
            if so_far and so_far.stopped_by != "budget":
                return
            if (missing := _missing_support(task, known, total)) is not None:
                draws = Draws(missing)
            elif total > designed:
                draws = random_round(task, known, total, rng)
            elif separate(known, payoffs) or np.ptp(payoffs[2:]) == 0:
                draws = Draws(probes(known, count, rng))
            else:
                draws = Draws(follow_up(fitted().fit, fitted().tuned, count, task.aggregator, rng))
        if len(draws.coalitions):
            evidence = yield draws
        if total <= designed:
            fitted = cache(partial(Surrogate.of, task, evidence, version))
