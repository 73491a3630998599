"""What a fit says about its hyperparameters, in numbers near one, whatever the payoffs' sign and scale."""

from typing import NamedTuple

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.checkpoints import checkpoint, checkpointed
from apportion.games.surrogate.kernels import size_index
from apportion.games.surrogate.posterior import Posterior
from apportion.games.surrogate.prior import GATED, PRODUCTS, PROFILED, ROUGHNESS

_EMPTY, _FULL = 0, 1
"""The first two rows."""


class Diagnostics(NamedTuple):
    """`players` and `shared` start with the log of MacKay's factor for each variance that is tuned."""

    players: Floats
    shared: Floats
    rows: Floats
    importance: Floats
    influence: Floats
    jackknife: Floats
    """The values' variances according to the leave-one-out residuals."""
    surprise: Floats
    """The mean squared leave-one-out residual, in units of its predicted variance."""


def _log_ratio(found: Floats, expected: Floats, damping: float) -> Floats:
    return np.asarray(np.log((np.maximum(found, 0) + damping) / (np.maximum(expected, 0) + damping)))


def _by_player(fit: Posterior) -> tuple[Floats, Floats]:
    """For each kernel and player, the energy found in the payoffs and the energy that the prior expects."""
    prior, rows, energies = fit.prior, fit.rows, []
    enveloped = [
        (one.relevance, 2 * rows - 1, gram) for one, gram in zip(prior.products, fit.grams, strict=False)
    ]
    enveloped.append((prior.drift.variances, prior.drift.features(rows), prior.drift.envelope(rows, rows)))
    for variances, features, envelope in checkpointed(enveloped):
        pulls = fit.weights[:, None] * features
        found, expected = pulls * (envelope @ pulls), features * ((fit.precision * envelope) @ features)
        energies.append(variances * np.stack([found.sum(axis=0), expected.sum(axis=0)]))
    for kernel in (prior.additive, prior.edges[0], prior.edges[1]):
        checkpoint()
        features = kernel.features(rows)
        expected = (features * (fit.precision @ features)).sum(axis=0)
        energies.append(kernel.variances * np.stack([(fit.weights @ features) ** 2, expected]))
    found, expected = np.stack(energies, axis=2)
    return found, expected


def _by_row(fit: Posterior) -> tuple[Floats, Floats]:
    """The same for each part of the prior and each row."""
    found = [gram @ fit.weights for gram in fit.grams] + [fit.roughness * fit.weights]
    expected = [np.einsum("ij,ij->i", gram, fit.precision) for gram in fit.grams]
    return np.stack(found) * fit.weights, np.stack([*expected, fit.roughness * fit.precision.diagonal()])


def diagnose(fit: Posterior) -> Diagnostics:
    """The payoffs are standardized."""
    (m, n), payoffs = fit.rows.shape, fit.payoffs
    residuals = fit.misses
    surprises, influence = fit.weights * residuals, fit.precision @ fit.with_values
    jackknife = residuals**2 @ influence**2 + 1e-12
    squares = fit.values**2 + jackknife
    importance, unit = squares / squares.sum(), fit.values / np.sqrt(squares.sum())
    rise, skew = np.tanh(2 * (payoffs[_FULL] - payoffs[_EMPTY])), np.tanh((payoffs**3).mean())

    found, expected = _by_row(fit)
    freedom, surprise = expected.sum(axis=1), surprises.mean() + 1e-3
    excess = (found - expected) / np.sqrt(1 + np.abs(freedom))[:, None]
    shaped, gated = excess[np.array(PROFILED)], excess[np.array([*GATED, ROUGHNESS])]
    player_found, player_expected = _by_player(fit)
    players = [
        _log_ratio(player_found, player_expected, 0.7),
        np.log1p(4 * np.maximum(player_expected, 0)) / 2,
        np.arcsinh(2 * gated @ fit.prior.drift.features(fit.rows)).T,
        np.log(importance * n + 1e-3) / 3,
        2 * np.sqrt(importance),
        2 * unit * rise,
        2 * unit * skew,
        np.log(jackknife / jackknife.mean() + 1e-3) / 2,
    ]
    shared = [
        _log_ratio(found.sum(axis=1), freedom, 0.5),
        np.log((np.maximum(freedom, 0) + 0.1) / m) / 3,
        np.arcsinh(shaped @ fit.prior.frame.profile[size_index(fit.rows)]).ravel(),
        np.log((residuals**2).mean() + 1e-6) / 4,
        np.log(surprise),
        np.log((surprises**2).mean() / surprise**2 + 1e-2) / 2,
        np.log(jackknife.sum() / squares.sum() + 1e-5) / 4,
        np.stack([2 * skew * rise, rise**2, 2 * (importance**2).sum()]),
    ]
    rows = [
        np.log1p(surprises),
        np.log1p(surprises / surprise),
        np.arcsinh(payoffs - residuals) * rise,
        np.arcsinh(payoffs - residuals) * skew,
        np.arcsinh(payoffs) * rise,
        expected[ROUGHNESS],
        *(np.log(gram.diagonal() / gram.diagonal().mean() + 1e-3) / 2 for gram in fit.grams[: len(PRODUCTS)]),
    ]
    return Diagnostics(
        np.column_stack(players),
        np.hstack(shared),
        np.column_stack(rows),
        importance,
        influence,
        jackknife,
        surprise,
    )
