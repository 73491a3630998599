"""The Gaussian process over games: a sum of kernels, whose hyperparameters are free real numbers."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.checkpoints import checkpointed
from apportion.games.surrogate.frame import Frame
from apportion.games.surrogate.kernels import Additive, Crowd, Drift, Edge, Kernel, Product, size_index

# The parts of the prior, in the order of `Prior.kernels`, and roughness last. The trained weights fix every
# position named here.
HIGH_ORDER, LOW_ORDER, DRIFT, ADDITIVE, FIRST, LAST, CROWD, ROUGHNESS = range(8)
PRODUCTS = (HIGH_ORDER, LOW_ORDER)
PROFILED = (*PRODUCTS, DRIFT, ROUGHNESS)
"""The parts whose amplitude changes with the coalition's size."""
GATED = (*PRODUCTS, FIRST, LAST)
"""The parts whose amplitude changes with who is present. The two edges share one gate."""

# The columns of `Hyperparameters.players`.
PLAYER_VARIANCES = slice(0, 6)
"""A log variance in each part before `CROWD`."""
GATES = slice(6, 9)
"""One for each product, and one for the edges."""
PLAYER_WIDTH = 9

# The entries of `Hyperparameters.shared`.
PART_VARIANCES = slice(0, 8)
PROFILES = slice(8, 24)
"""For each of `PROFILED`, the weights of the four shapes in `Frame.profile`."""
DRIFT_LENGTH, CROWD_RUGGEDNESS = 24, 25
SHARED_WIDTH = 26

_USUAL_LOG_VARIANCES = np.array([-1, -1, -1, 1, -3, -3, 0, -4])
_USUAL_RELEVANCE = {HIGH_ORDER: 2.0, LOW_ORDER: 0.75}
"""Summed over the players. It is about the number of players in a typical interaction."""


class Hyperparameters(NamedTuple):
    """Zeros are a sensible start."""

    players: Floats
    """Shape (n, `PLAYER_WIDTH`)."""
    shared: Floats
    """Shape (`SHARED_WIDTH`,)."""
    rows: Floats
    """Each observed coalition's log roughness, relative to its size."""
    importance: Floats
    """The players' shares of the squared values, which limit how far each can gate."""


def bounded(numbers: Floats, limit: float) -> Floats:
    return np.asarray(limit * np.tanh(numbers / limit))


@dataclass(frozen=True)
class Prior:
    """Roughness is the part of a payoff that no other coalition shares. It is still part of the game."""

    frame: Frame
    products: tuple[Product, ...]
    drift: Drift
    additive: Additive
    edges: tuple[Edge, ...]
    crowd: Crowd
    roughness: Floats
    """By size."""

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return (*self.products, self.drift, self.additive, *self.edges, self.crowd)

    def between(self, left: Floats, right: Floats) -> Floats:
        return np.asarray(sum(kernel.between(left, right) for kernel in checkpointed(self.kernels)))

    def with_values(self, rows: Floats) -> Floats:
        return np.asarray(sum(kernel.with_values(rows) for kernel in checkpointed(self.kernels)))

    def value_variances(self) -> Floats:
        return np.asarray(sum(kernel.value_variances() for kernel in checkpointed(self.kernels)))


def direct_weights(frame: Frame, rows: Floats) -> Floats:
    """What each coalition's own payoff counts for in each player's value."""
    if frame.owen:
        return frame.owen.unions.weights(rows)
    sizes = size_index(rows)
    return np.asarray(rows * frame.member[sizes, None] - (1 - rows) * frame.outsider[sizes, None])


def prior_of(frame: Frame, tuned: Hyperparameters, rows: Floats) -> Prior:
    """Gated kernels are scaled to their stated variance on average over `rows`."""
    n = rows.shape[1]
    players, shared = bounded(tuned.players, 12), bounded(tuned.shared, 24)
    variances = np.exp(shared[PART_VARIANCES] + _USUAL_LOG_VARIANCES)
    own = np.exp(players[:, PLAYER_VARIANCES].T)
    gates = bounded(players[:, GATES].T, 4) * np.sqrt(tuned.importance)
    *product_gates, edge_gate = gates - gates.mean(axis=1, keepdims=True)
    log_profiles = shared[PROFILES].reshape(len(PROFILED), -1) @ frame.profile.T
    profiles = dict(zip(PROFILED, np.exp(bounded(log_profiles, 5)), strict=True))
    apart = np.abs(frame.odds[:, None] - frame.odds)

    def product(part: int) -> Product:
        relevance = 1 / (n / (_USUAL_RELEVANCE[part] * own[part]) + 1 / 3)
        kernel = Product(frame, relevance, product_gates[part], frame.smooth(profiles[part]))
        scale = np.sqrt(variances[part] / (kernel.amplitudes(rows) ** 2).mean())
        return replace(kernel, by_size=scale * kernel.by_size)

    def edge(part: int, direction: int) -> Edge:
        scale = variances[part] / np.exp(2 * (rows - 0.5) @ edge_gate).mean()
        return Edge(frame, scale * own[part], edge_gate, direction)

    drifting = np.exp(-((apart / np.exp(bounded(shared[DRIFT_LENGTH], 1.5))) ** 2) / 4.5)
    drifting = frame.smooth(drifting * profiles[DRIFT][:, None] * profiles[DRIFT])
    crowding = np.exp(-(apart**2) / 4.5) + np.exp(shared[CROWD_RUGGEDNESS] - 4 - apart)
    return Prior(
        frame=frame,
        products=tuple(map(product, PRODUCTS)),
        drift=Drift(frame, variances[DRIFT] * own[DRIFT] / n, drifting),
        additive=Additive(variances[ADDITIVE] * own[ADDITIVE] / n),
        edges=(edge(FIRST, 1), edge(LAST, -1)),
        crowd=Crowd(frame, variances[CROWD] * crowding + 1),
        roughness=variances[ROUGHNESS] * profiles[ROUGHNESS] + 1e-7,
    )
