"""Pairwise interaction indices of the fitted game, in closed form."""

from dataclasses import replace

import numpy as np

from apportion.games.aggregators import Aggregator, Floats, Integers
from apportion.games.checkpoints import checkpointed
from apportion.games.estimator import Interaction
from apportion.games.surrogate.frame import mixing
from apportion.games.surrogate.kernels import Factors, expected_products, size_index
from apportion.games.surrogate.posterior import Posterior
from apportion.games.toolbox.interactions import pair_totals, strongest

_SHORTLIST = 96


def crowd_index(aggregator: Aggregator, by_size: Floats) -> float:
    """Every pair's index in a game that depends on the size alone."""
    return float(aggregator.size_weights(len(by_size) - 2) @ np.diff(by_size, 2))


def strongest_pairs(
    fit: Posterior, aggregator: Aggregator, count: int, scale: float
) -> tuple[Interaction, ...]:
    """In a large game, only among the players whom the fit finds most involved in interactions."""
    involvement = sum(one.relevance * np.mean(one.amplitudes(fit.rows) ** 2) for one in fit.prior.products)
    order = np.argsort(-np.asarray(involvement), kind="stable")
    players = np.sort(order[: max(_SHORTLIST, int((2 * count) ** 0.5) + 2)])
    return tuple(
        replace(one, players=(int(players[one.players[0]]), int(players[one.players[1]])))
        for one in strongest(scale * indices(fit, aggregator, players), count)
    )


def indices(fit: Posterior, aggregator: Aggregator, players: Integers) -> Floats:
    prior, rows, weights = fit.prior, fit.rows, fit.weights
    (m, n), sizes, nodes = rows.shape, size_index(rows), prior.frame.nodes
    others = aggregator.size_weights(n - 1)
    pair_mixing = mixing(others, nodes, prior.frame.mixing.sum(axis=0))

    def of_products(factors: list[Factors], by_size: Floats, coefficients: Floats) -> Floats:
        total, products = np.zeros((len(players), len(players))), expected_products(factors, nodes)
        neither, one, both = (by_size[shift : shift + n - 1] @ pair_mixing for shift in range(3))
        for q, column in enumerate(coefficients * products.T):
            ratios = [(part.where[:, players], part.means(nodes[q : q + 1])[0], part) for part in factors]
            absent = sum(where * (part.absent / mean)[players] for where, mean, part in ratios)
            present = sum(where * (part.present / mean)[players] for where, mean, part in ratios)
            total += (np.transpose(present) * column) @ (both[q] * present - one[q] * absent)
            total += (np.transpose(absent) * column) @ (neither[q] * absent - one[q] * present)
        return total

    total = pair_totals(aggregator, rows > 0, fit.roughness * weights, np.zeros(m))[np.ix_(players, players)]
    for product in checkpointed(prior.products):
        total += of_products(product.factors(rows), product.by_size, weights * product.amplitudes(rows))
    for edge in checkpointed(prior.edges):
        total += of_products(edge.factors(), np.ones(n + 1), edge.variances * (weights @ edge.features(rows)))
    drift = prior.drift
    slopes = drift.features(
        (drift.between_sizes[:, sizes] * weights) @ drift.features(rows) * drift.variances
    )
    each = others @ np.diff(slopes, axis=0)[1:] - (others * np.arange(n - 1) / (n - 2)) @ np.diff(
        slopes, 2, axis=0
    )
    crowd = crowd_index(aggregator, prior.crowd.between_sizes[:, sizes] @ weights)
    return np.asarray(total + each[players] + each[players, None] + crowd)
