"""Games for the tests, and their values by the definition."""

from itertools import combinations

import numpy as np

import apportion
from apportion.games.aggregators import make_aggregator
from apportion.games.estimator import Task
from apportion.games.estimators.exact import exact_values
from apportion.games.registry import estimators
from apportion.games.toolbox.subsets import all_coalitions

SAMPLING = [name for name in estimators() if name != "exact"]


def table_game(table):
    """Bit i of the index is player i."""
    table = np.asarray(table, dtype=float)
    return lambda coalitions: table[coalitions @ (1 << np.arange(coalitions.shape[1]))]


def smooth_game(n, seed=0):
    """Players of unequal strength, whose effects saturate."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(n, 3)) * rng.exponential(size=(n, 1)) * 2 / np.sqrt(n)
    shifts = rng.normal(size=3) / 2
    return lambda coalitions: np.tanh(coalitions @ weights + shifts).sum(axis=1)


def spiky_game(coalitions):
    """Eight players, with rare large contributions and a trend in size: the conditions under which
    stopping, adapting and empty strata cause bias."""
    z = coalitions.astype(float)
    spikes = 4 * z[:, :4].prod(axis=1) * (1 - z[:, 7]) - 3 * z[:, 4] * (1 - z[:, :3]).prod(axis=1)
    return spikes + np.sqrt(z @ np.linspace(0.1, 0.5, 8)) + z[:, 5] * z[:, 6] * z[:, 7]


def by_definition(game, n, aggregator, group_size=1):
    """Each group's weighted mean difference: values for single players, interactions for pairs."""
    coalitions = all_coalitions(n)
    payoffs, indices = game(coalitions), {}
    weights = np.exp(aggregator.log_weights(n - group_size + 1))
    for group in combinations(range(n), group_size):
        inside = coalitions[:, group].sum(axis=1)
        signs = (-1.0) ** (group_size - inside)
        indices[group] = np.sum(signs * weights[coalitions.sum(axis=1) - inside] * payoffs)
    return indices


def unions_for(n, estimand):
    """A third of the players stand alone, and the rest in fours."""
    return [None] * (n // 3) + [*(np.arange(n - n // 3) // 4)] if estimand == "owen" else None


def aggregator_for(n, estimand, options=None):
    return make_aggregator(estimand, options, unions_for(n, estimand))


def true_values(game, n, estimand="shapley", options=None):
    if estimand == "owen":  # test_owen.py holds this to the definition.
        return exact_values(game(all_coalitions(n)), aggregator_for(n, estimand))
    return np.array(list(by_definition(game, n, make_aggregator(estimand, options)).values()))


def minimum_budget(name, n, estimand="shapley", options=None, estimand_options=None):
    estimator = estimators()[name]
    options = {key: option.default for key, option in estimator.options.items()} | (options or {})
    task = Task(n, 2**n, make_aggregator(estimand, estimand_options), options)
    return min(estimator.minimum_budget(task), 2**n)


def large_budget(name, budget):
    """A Gaussian process takes cubic time, and needs far fewer evaluations."""
    return 300 if estimators()[name].family == "surrogate" else budget


def first_estimand(name):
    return estimators()[name].estimands[0]


def run(name, game, n, budget, estimand=None, seed=0, **settings):
    estimand = estimand or first_estimand(name)
    return apportion.estimate(
        game, n, budget, name, estimand, seed, unions=unions_for(n, estimand), **settings
    )


class Watched:
    """A game that remembers what it was asked."""

    def __init__(self, game):
        self.game, self.asked, self.batches = game, [], 0

    def __call__(self, coalitions):
        self.asked += [row.tobytes() for row in coalitions]
        self.batches += 1
        return self.game(coalitions)
