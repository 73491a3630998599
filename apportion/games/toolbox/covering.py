"""Samples without replacement in which, at every size, each player is seen both present and absent."""

import numpy as np

from apportion.games.aggregators import Integers
from apportion.games.estimator import Coalitions
from apportion.games.ledger import pack
from apportion.games.toolbox.subsets import distinct_subsets, sizes_of


def covering_counts(n: int, paired: bool) -> Integers:
    """How many coalitions `cover` draws of each size from 0 to n."""
    sizes = np.arange(1, n)
    counts = np.pad(-(-n // np.minimum(sizes, n - sizes)), 1)
    if paired:
        counts[n // 2 + 1 :] = 0
        counts[n // 2] -= n % 2 == 0  # The two halves are one pair.
    return np.asarray(counts, dtype=np.int64)


def cover(n: int, paired: bool, rng: np.random.Generator) -> Coalitions:
    """For each size, a random circle of the players cut into arcs. If `paired`, complements are left out."""
    arcs = []
    for size, count in enumerate(covering_counts(n, paired)):
        length = min(size, n - size)
        arcs.append(
            ((rng.permutation(n) - length * np.arange(count)[:, None]) % n < length) ^ (length < size)
        )
    return np.concatenate(arcs)


def extend(held: Coalitions, counts: Integers, paired: bool, rng: np.random.Generator) -> Coalitions:
    """New coalitions, uniform among the unseen, that bring each size up to its count."""
    n = held.shape[1]
    known = set(pack(held) + (pack(~held) if paired else []))
    candidates = distinct_subsets(n, counts, rng, paired)
    fresh = candidates[[key not in known for key in pack(candidates)]]
    sizes = sizes_of(fresh)
    missing = counts - np.bincount(sizes_of(held), minlength=n + 1)
    return np.asarray(fresh[np.arange(len(fresh)) - np.searchsorted(sizes, sizes) < missing[sizes]])
