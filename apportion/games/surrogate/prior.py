"""The Gaussian process over games: a sum of kernels, built from settings that are free real numbers."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.surrogate.frame import Frame
from apportion.games.surrogate.kernels import Additive, Crowd, Drift, Edge, Kernel, Product, size_index

PLAYER_SETTINGS, SHARED_SETTINGS = 9, 26


class Settings(NamedTuple):
    """Zeros are a sensible start."""

    players: Floats
    """Per player: log variances in the six kernels that have them, then three gates."""
    shared: Floats
    """Log variances of the seven kernels and of roughness, four size profiles, and two smoothnesses."""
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
        return np.asarray(sum(kernel.between(left, right) for kernel in self.kernels))

    def with_values(self, rows: Floats) -> Floats:
        return np.asarray(sum(kernel.with_values(rows) for kernel in self.kernels))

    def value_variances(self) -> Floats:
        return np.asarray(sum(kernel.value_variances() for kernel in self.kernels))


def direct_weights(frame: Frame, rows: Floats) -> Floats:
    """What each coalition's own payoff counts for in each player's value."""
    sizes = size_index(rows)
    return np.asarray(rows * frame.member[sizes, None] - (1 - rows) * frame.outsider[sizes, None])


def prior_of(frame: Frame, settings: Settings, rows: Floats) -> Prior:
    """Gated kernels are scaled to their stated variance on average over `rows`."""
    n = rows.shape[1]
    players, shared = bounded(settings.players, 12), bounded(settings.shared, 24)
    variances = np.exp(shared[:8] + np.array([-1, -1, -1, 1, -3, -3, 0, -4]))
    own = np.exp(players[:, :6].T)
    gates = bounded(players[:, 6:].T, 4) * np.sqrt(settings.importance)
    gates = gates - gates.mean(axis=1, keepdims=True)
    profiles = np.exp(bounded(shared[8:24].reshape(4, 4) @ frame.profile.T, 5))
    apart = np.abs(frame.odds[:, None] - frame.odds)

    def product(k: int, spread: float) -> Product:
        kernel = Product(frame, 1 / (n / (spread * own[k]) + 1 / 3), gates[k], profiles[k])
        scale = np.sqrt(variances[k] / (kernel.amplitudes(rows) ** 2).mean())
        return replace(kernel, by_size=scale * kernel.by_size)

    def edge(k: int, direction: int) -> Edge:
        scale = variances[k] / np.exp(2 * (rows - 0.5) @ gates[2]).mean()
        return Edge(frame, scale * own[k], gates[2], direction)

    drifting = np.exp(-((apart / np.exp(bounded(shared[24], 1.5))) ** 2) / 4.5)
    crowding = np.exp(-(apart**2) / 4.5) + np.exp(shared[25] - 4 - apart)
    return Prior(
        frame=frame,
        products=(product(0, 2.0), product(1, 0.75)),
        drift=Drift(frame, variances[2] * own[2] / n, drifting * profiles[2][:, None] * profiles[2]),
        additive=Additive(variances[3] * own[3] / n),
        edges=(edge(4, 1), edge(5, -1)),
        crowd=Crowd(frame, variances[6] * crowding + 1),
        roughness=variances[7] * profiles[3] + 1e-7,
    )
