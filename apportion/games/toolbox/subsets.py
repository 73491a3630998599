"""Random coalitions of given sizes."""

import numpy as np

from apportion.games.aggregators import Floats, Integers, log_binomial
from apportion.games.estimator import Coalitions

# Sizes with fewer coalitions than this are sampled by rank. In the others a repeat is too rare to matter.
_RANKABLE = 2.0**36
# Below this many rows, shuffling each beats one pass over all of them per player.
_FEW = 512


def all_coalitions(n: int) -> Coalitions:
    """Row j holds player i where bit i of j is set."""
    index = np.arange(2**n, dtype="<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(index, axis=1, count=n, bitorder="little").view(np.bool_)


def capacities(n: int) -> Floats:
    """How many coalitions each size from 0 to n has, cut off far above any budget."""
    counts: Floats = np.exp(np.minimum(log_binomial(n, np.arange(n + 1)), np.log(_RANKABLE)))
    return counts.round()


def sizes_of(coalitions: Coalitions) -> Integers:
    return np.asarray(np.bitwise_count(np.packbits(coalitions, axis=1)).sum(axis=1, dtype=np.int64))


def random_subsets(n: int, sizes: Integers, rng: np.random.Generator) -> Coalitions:
    """One uniform coalition of each given size, independently."""
    if len(sizes) < _FEW:
        return rng.permuted(np.arange(n) < sizes[:, None], axis=1)
    members = np.empty((n, len(sizes)), dtype=bool)
    wanted = sizes.astype(np.float32)
    for player in range(n):
        np.less(rng.random(len(sizes), dtype=np.float32), wanted / (n - player), out=members[player])
        wanted -= members[player]
    return np.ascontiguousarray(members.T)


def subsets_without(n: int, players: Integers, sizes: Integers, rng: np.random.Generator) -> Coalitions:
    """Like `random_subsets`, among the players other than each row's own."""
    coalitions = np.zeros((len(sizes), n), dtype=bool)
    coalitions[:, :-1] = random_subsets(n - 1, sizes, rng)
    rows = np.arange(len(sizes))
    coalitions[:, -1] = coalitions[rows, players]
    coalitions[rows, players] = False
    return coalitions


def distinct_subsets(n: int, counts: Integers, rng: np.random.Generator, paired: bool = False) -> Coalitions:
    """`counts[s]` coalitions of each size s, without replacement. If `paired`, no two are complements."""
    room = capacities(n)
    rankable = room < _RANKABLE - 1
    if paired and n % 2 == 0:
        room[n // 2] //= 2  # The lower half of the ranks lacks the last player.
    sizes = np.repeat(np.arange(len(counts)), counts)
    by_rank = rankable[sizes]
    coalitions = np.empty((len(sizes), n), dtype=bool)
    if by_rank.any():
        ranks = [rng.choice(int(room[s]), counts[s], replace=False) for s in np.unique(sizes[by_rank])]
        coalitions[by_rank] = _unrank(n, sizes[by_rank], np.concatenate(ranks).astype(float))
    if not by_rank.all():
        coalitions[~by_rank] = random_subsets(n, sizes[~by_rank], rng)
    return coalitions


def _unrank(n: int, sizes: Integers, ranks: Floats) -> Coalitions:
    """The combinatorial number system, applied to the members or to the absent, whichever are fewer."""
    fewer = np.minimum(sizes, n - sizes)
    binomials = [np.ones(n)]
    for _ in range(fewer.max()):
        binomials.append(np.cumsum(binomials[-1]) - binomials[-1])
    chosen = np.zeros((len(sizes), n), dtype=bool)
    for k in range(fewer.max(), 0, -1):
        rows = np.flatnonzero(fewer >= k)
        players = np.searchsorted(binomials[k], ranks[rows], side="right") - 1
        chosen[rows, players] = True
        ranks[rows] -= binomials[k][players]
    return np.asarray(chosen ^ (fewer < sizes)[:, None])
