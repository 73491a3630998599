"""The rounds of a job."""

from dataclasses import replace

import numpy as np

from apportion.games.estimator import Draws, Evidence, Sampler, Task
from apportion.games.surrogate.conclusion import Surrogate, from_separable, from_surrogate, observations
from apportion.games.surrogate.correction import random_round
from apportion.games.surrogate.rounds import follow_up, opening, probes
from apportion.games.surrogate.separable import separate

X = dict(w=2.5, w2=2.5, single=6, frac=0.5, steps=2, cap=0.2)


MOST_DESIGNED = 2048


def designed_limit(n: int) -> int:
    """The evaluations that the process takes in. Its time is cubic in them, and a model's grows with n."""
    return min(MOST_DESIGNED, max(1024, 32 * n))


def _totals(task: Task, designed: int) -> list[int]:
    """How many coalitions are known after each round."""
    if not task.stop:
        half = int(designed * X["frac"]) // 2 * 2 + 2
        return sorted({half if designed > X["single"] * task.n else designed, designed, task.budget})
    totals = [min(4 * task.n, designed)]
    for last in (designed, task.budget):
        while totals[-1] < last:
            totals.append(totals[-1] * 3 // 2 if totals[-1] * 7 // 4 < last else last)
    return totals


def sample_designed(task: Task, rng: np.random.Generator) -> Sampler:
    return _sample(replace(task, budget=min(task.budget, MOST_DESIGNED)), rng, MOST_DESIGNED)


def sample_designed_then_random(task: Task, rng: np.random.Generator) -> Sampler:
    return _sample(task, rng, designed_limit(task.n))


def _sample(task: Task, rng: np.random.Generator, limit: int) -> Sampler:
    n, (first, *later) = task.n, _totals(task, min(task.budget, limit))
    relevance = min((X["w"] if first <= 4 * n else X["w2"]) / n, X["cap"])
    evidence: Evidence = yield Draws(
        opening(n, first - 2, task.aggregator, relevance, X.get("seed", 0))[:, rng.permutation(n)]
    )
    surrogate = None
    for total in later:
        known, payoffs = observations(n, evidence.total, evidence.rounds)
        exact, designed = separate(known, payoffs), total <= limit
        if task.stop:
            if exact and exact.certain:
                estimate = from_separable(task, exact)
            else:
                if surrogate is None or not evidence.rounds[-1].notes:
                    surrogate = Surrogate.of(task, evidence)
                estimate = from_surrogate(replace(task, interactions=0), evidence, surrogate)
            if estimate.stopped_by != "budget":
                return
        if not designed:
            draws = random_round(task, known, total, rng)
        elif exact:
            draws = Draws(probes(known, total - len(known), rng))
        else:
            fitted = surrogate if task.stop and surrogate else Surrogate.of(task, evidence, steps=X["steps"])
            draws = Draws(follow_up(fitted.fit, total - len(known), task.aggregator, rng))
        if len(draws.coalitions):
            evidence = yield draws
