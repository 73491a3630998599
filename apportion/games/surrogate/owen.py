"""The kernels' covariances with Owen values.

Those have a closed form for any game that is a product over the players. An exponential of the coalition's
size is such a product, so under this estimand a kernel's dependence on size is a sum of a few exponentials.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from apportion.games.aggregators import Floats
from apportion.games.checkpoints import checkpoint
from apportion.games.toolbox.unions import Unions, joining_chances

# How many exponentials fall with the size, from slowly to within a few players. As many rise.
_RATES = 4
# Relative to the largest singular value. It bounds the coefficients, and so what cancels in a variance.
_CUTOFF = 1e-4


@dataclass(frozen=True, eq=False)
class OwenFrame:
    unions: Unions

    @cached_property
    def tilts(self) -> Floats:
        """For each exponential, the factors of an absent and of a present player. The first is constant."""
        decays = np.exp(-np.geomspace(1 / len(self.unions.of_player), 0.6, _RATES))
        return np.array([(1, 1), *((1, one) for one in decays), *((one, 1) for one in decays)])

    @cached_property
    def _exponentials(self) -> Floats:
        """Shape (n + 1, tilts)."""
        sizes = np.arange(len(self.unions.of_player) + 1)[:, None]
        return np.asarray(self.tilts[:, 0] ** sizes[::-1] * self.tilts[:, 1] ** sizes)

    @cached_property
    def _inverse(self) -> Floats:
        varying = self._exponentials[:, 1:]
        return np.linalg.pinv(varying - varying.mean(axis=0), _CUTOFF)

    def coefficients(self, by_size: Floats) -> Floats:
        """Of the exponentials whose sum is nearest to each column. A constant needs only the first."""
        mean = by_size.mean(axis=0)
        rest = self._inverse @ (by_size - mean)
        return np.concatenate([[mean - self._exponentials[:, 1:].mean(axis=0) @ rest], rest])

    def smooth(self, by_size: Floats) -> Floats:
        return self._exponentials @ self.coefficients(by_size)

    def product_values(self, absent: Floats, present: Floats, by_size: Floats) -> Floats:
        total = np.zeros_like(absent)
        for weight, (out, within) in zip(self.coefficients(by_size), self.tilts, strict=True):
            if weight:
                checkpoint()
                total += weight * self.unions.product_values(out * absent, within * present)
        return total

    def product_variances(self, neither: Floats, one: Floats, both: Floats, by_size: Floats) -> Floats:
        """For a kernel with these factors for a player who is in neither of two coalitions, one, or both."""
        unions, weights = self.unions, self.coefficients(by_size)
        fellows, by_fellows = joining_chances(unions.sizes.max())
        others, by_others = joining_chances(len(unions.sizes))
        total = np.zeros(len(one))
        for weight, tilt in zip(weights, self.tilts, strict=True):
            checkpoint()
            # The axes are: in the first coalition, in the second, the second's tilt, and the player.
            cells = np.array([[neither, one], [one, both]])[:, :, None]
            cells = cells * tilt[:, None, None, None] * self.tilts.T[:, :, None]
            step = cells[1, 1] - cells[1, 0] - cells[0, 1] + cells[0, 0]
            inside = unions.over_fellows(*_joined(cells, fellows))
            outside = unions.over_unions(*_joined(unions.reduce(np.multiply, cells), others))
            by_tilt = step * np.tensordot(by_fellows, inside, 1) * np.tensordot(by_others, outside, 1)
            total += weight * weights @ by_tilt
        return total

    def drift_values(self, slopes: Floats, envelopes: Floats) -> Floats:
        """Of one game per row: its envelope by size, times its slopes on the centred membership."""
        by_tilt = zip(self.coefficients(envelopes.T), _tilted_memberships(self), strict=True)
        return np.asarray(sum(weights[:, None] * slopes @ values for weights, values in by_tilt))

    def drift_variances(self, variances: Floats, between_sizes: Floats) -> Floats:
        between_tilts, every = (
            self.coefficients(self.coefficients(between_sizes).T),
            _tilted_memberships(self),
        )
        by_tilt = zip(between_tilts, every, strict=True)
        return np.asarray(sum(variances @ (np.tensordot(row, every, 1) * values) for row, values in by_tilt))


@lru_cache(maxsize=1)  # It is too large to keep with every frame.
def _tilted_memberships(frame: OwenFrame) -> Floats:
    """[t, j, i] is player i's value in the game that pays exponential t times (x_j - |x| / n)."""
    n = len(frame.unions.of_player)
    values = np.empty((len(frame.tilts), n, n))
    for part, (out, within) in zip(values, frame.tilts, strict=True):
        checkpoint()
        part[:] = frame.unions.product_values(out * (1 - np.eye(n)), np.full((1, n), within))
        part -= part.mean(axis=0)
    return values


def _joined(cells: Floats, chances: Floats) -> Floats:
    """The second coalition's factors, for each chance of joining the first."""
    return np.asarray(cells[0][:, None] + chances[:, None, None] * (cells[1] - cells[0])[:, None])
