"""A small trained network that tunes the prior to the game at hand, in a fixed number of smooth steps.

It stands in for maximizing the marginal likelihood, which needs dozens of fits and an optimizer that
can amplify rounding until two machines disagree. Training starts from MacKay's fixed-point
updates and minimizes the error of the values; see `bench/accuracy_train.py`.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.surrogate.diagnostics import Diagnostics, diagnose
from apportion.games.surrogate.frame import Frame
from apportion.games.surrogate.kernels import size_index
from apportion.games.surrogate.posterior import Posterior, condition
from apportion.games.surrogate.prior import Hyperparameters, bounded, prior_of

STEPS = 4
WIDTH = 16

Layers = Mapping[str, Floats]
"""Each matrix has its bias as the last row."""


class State(NamedTuple):
    tuned: Hyperparameters
    player_memory: Floats
    shared_memory: Floats
    progress: Floats


@cache
def trained_layers(weights: str) -> Layers:
    """Archived results are verified with these files. Training again makes a new file and a new version."""
    with files(__package__).joinpath(weights).open("rb") as file, np.load(file) as stored:
        return {name: stored[name].astype(float) for name in stored}


def _dense(layer: Floats, *inputs: Floats) -> Floats:
    """One affine map of all the inputs. Those with a single axis are shared by every row."""
    output, start = layer[-1], 0
    for one in inputs:
        output, start = output + one @ layer[start : start + one.shape[-1]], start + one.shape[-1]
    return np.asarray(output)


def _swish(numbers: Floats) -> Floats:
    return np.asarray(numbers * (1 + np.tanh(0.85 * numbers)) / 2)


def _job_size(rows: Floats) -> Floats:
    """Clamped to the range that training covered."""
    m, n = rows.shape
    return np.asarray(np.log(np.array([min(max(n, 14), 100) / 20, min(max(m / n, 1.5), 16) / 8])))


def start(layers: Layers, frame: Frame, rows: Floats) -> State:
    m, n = rows.shape
    players, shared = (
        _dense(layers["players_start"], frame.position),
        _dense(layers["shared_start"], _job_size(rows)),
    )
    tuned = Hyperparameters(players, shared, np.zeros(m), np.ones(n) / n)
    return State(tuned, np.zeros((n, WIDTH)), np.zeros(WIDTH), np.zeros(1))


def fit_with(frame: Frame, tuned: Hyperparameters, rows: Floats, payoffs: Floats) -> Posterior:
    return condition(prior_of(frame, tuned, rows), rows, payoffs, tuned.rows)


def step(layers: Layers, frame: Frame, rows: Floats, state: State, seen: Diagnostics) -> State:
    old = state.tuned
    players = _swish(
        _dense(layers["players_in"], seen.players, old.players / 3, frame.position, state.player_memory)
    )
    summary = (seen.shared, old.shared / 3, _job_size(rows), players.mean(axis=0), seen.importance @ players)
    shared = bounded(_dense(layers["shared_in"], *summary, state.shared_memory, state.progress), 2)
    players = bounded(_dense(layers["players_mix"], players, shared), 2)
    by_row = _swish(
        _dense(layers["rows_in"], seen.rows, frame.profile[size_index(rows)], old.rows[:, None] / 2, shared)
    )
    tuned = Hyperparameters(
        old.players + bounded(_dense(layers["players_out"], seen.players, players), 3),
        old.shared + bounded(_dense(layers["shared_out"], seen.shared, shared), 4),
        bounded(_dense(layers["rows_out"], by_row)[:, 0], 6),
        seen.importance,
    )
    return State(tuned, players, shared, (1 + state.progress) / 2)


def variance_sources(fit: Posterior, seen: Diagnostics) -> Floats:
    """Three estimates for each value: the posterior's, the jackknife's, and the one from noisy payoffs."""
    sources = [fit.value_variances(seen.influence), seen.jackknife, fit.seen_roughness()]
    return np.asarray(np.column_stack(sources) + 1e-14)


def standard_errors(layers: Layers, state: State, seen: Diagnostics, sources: Floats) -> Floats:
    """A learned blend of the sources. `state` is one step past the fit that they describe."""
    relative = (
        np.column_stack([sources[:, 1:], np.ones((len(sources), 1)) * sources.mean(axis=0)]) / sources[:, :1]
    )
    inputs = (
        state.player_memory,
        state.shared_memory,
        np.arcsinh(np.log(relative)),
        np.log(seen.surprise)[None],
    )
    blend = np.exp(bounded(_dense(layers["errors_out"], _swish(_dense(layers["errors_in"], *inputs))), 4))
    return np.asarray(np.sqrt((blend * sources) @ np.array([0.7, 0.2, 0.1])))


def tune(
    layers: Layers, frame: Frame, rows: Floats, payoffs: Floats, refine: bool = True
) -> tuple[Posterior, Floats, Hyperparameters]:
    """The tuned fit to standardized payoffs, the standard errors of its values, and what it was tuned to."""
    # The network was trained on semivalues, which are also cheaper.
    plain, state = frame._replace(owen=None), start(layers, frame, rows)
    for _ in range(STEPS):
        state = step(layers, frame, rows, state, diagnose(fit_with(plain, state.tuned, rows, payoffs)))
    fit = fit_with(frame, state.tuned, rows, payoffs)
    seen = diagnose(fit)
    if refine:
        seen = seen._replace(influence=fit.refined(seen.influence))
    errors = standard_errors(
        layers, step(layers, frame, rows, state, seen), seen, variance_sources(fit, seen)
    )
    return fit, errors, state.tuned
