"""Turn the training games into tasks for `accuracy_train.py`: coalitions, payoffs and the exact values.

    python -m bench.accuracy_tasks GAMES_FOLDER TASKS_FOLDER

`accuracy_games.py` computes the games. A hundred of them are few enough to memorize, so most tasks cut, mix,
shuffle or bend them, and a fifth are synthetic. Games marked as held out are never read.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.special import expit

from apportion.games.aggregators import BanzhafAggregator, ShapleyAggregator
from apportion.games.estimators.exact import all_coalitions, exact_values
from apportion.games.surrogate.rounds import opening
from apportion.games.toolbox.observed import ends
from apportion.games.toolbox.sizes import with_complements
from apportion.games.toolbox.subsets import random_subsets
from bench.accuracy_games import CONVERSATIONS

ESTIMANDS = (ShapleyAggregator(), BanzhafAggregator())
FAMILIES = {"words": 0.25, "rag": 0.22, "reply": 0.18, "sentiment": 0.15, "synthetic": 0.2}
# (players, evaluations): tasks in each of the parts, which are built in parallel.
COUNTS = {
    (14, 22): 200,
    (14, 56): 1300,
    (14, 224): 400,
    (45, 180): 200,
    (45, 720): 30,
    (81, 324): 60,
    (200, 800): 15,
}
PARTS, SMALL = 16, 14
EVERY = all_coalitions(SMALL)


@cache
def stored(folder, pattern):
    return [
        np.load(path) for path in sorted(folder.glob(pattern)) if not CONVERSATIONS[path.stem]["held_out"]
    ]


def signed_confidence(logits):
    """A classifier's confidence, negative for the negative class: it jumps from -0.5 to 0.5."""
    return expit(logits) - (logits < 0)


def synthetic(rng):
    """Rules, unanimities, weighted votes, saturating scores, learning curves, and nearly additive games."""
    kind, sizes = rng.integers(8), EVERY.sum(axis=1)
    weights = rng.normal(size=SMALL) * np.exp(rng.normal(size=SMALL) * rng.uniform(0.3, 1.5))
    some = lambda low, high, odds=None: EVERY[:, rng.choice(SMALL, rng.integers(low, high), False, odds)]  # noqa: E731
    if kind < 2:
        odds = rng.dirichlet(np.full(SMALL, rng.uniform(0.2, 1.5))) + 1e-6
        rules = [some(1, 6, odds / odds.sum()) for _ in range(int(np.exp(rng.uniform(1, 4))))]
        return sum(
            rng.normal() * rng.lognormal() * (one == (rng.random(one.shape[1]) < 0.65)).all(1)
            for one in rules
        )
    if kind == 2:
        table = sum(rng.uniform(0.3, 1) * some(2, 10).all(axis=1) for _ in range(rng.integers(1, 4)))
        return table if rng.random() < 0.6 else -table[::-1]
    if kind == 3:
        return 1.0 * (EVERY @ np.abs(weights) > np.abs(weights).sum() * rng.uniform(0.3, 0.7))
    rough = sum(rng.normal() * (2 * (some(2, 6).sum(axis=1) % 2) - 1) for _ in range(25)) / 5
    if kind < 6:
        score = standardized(EVERY @ (np.abs(weights) ** 0.6 * np.where(rng.random(SMALL) < 0.85, 1, -0.5)))
        return expit(score * rng.uniform(0.5, 2) + 1.5 * rng.normal() + rough * rng.uniform(0, 0.4))
    if kind == 6:
        noise = rng.normal(size=len(EVERY)) * rng.uniform(0.01, 0.15) / (1 + sizes) ** rng.uniform(0.3, 1)
        learned = -np.exp(-1.0 * EVERY @ np.abs(rng.normal(size=SMALL)) * rng.uniform(0.2, 1))
        return learned + 0.1 * (EVERY @ weights) / weights.std() / (1 + sizes) + noise * (sizes > 0)
    return EVERY @ weights / np.linalg.norm(weights) + rough * 10 ** rng.uniform(-3, -0.5)


def standardized(table):
    return (table - table.mean()) / (table.std() + 1e-9)


def small_game(folder, family, rng):
    """All payoffs of a 14-player game."""
    if family == "synthetic":
        return synthetic(rng)

    def cut(shuffle):
        tables = stored(folder, f"{family}-*.npy")
        table = tables[rng.integers(len(tables))].astype(float)
        table = table.reshape((2,) * (len(table).bit_length() - 1))
        while table.ndim > SMALL:
            table = np.take(table, int(rng.random() < 0.6), rng.integers(table.ndim))
        table = table.transpose(rng.permutation(SMALL) if rng.random() < shuffle else range(SMALL)).ravel()
        return table if family == "sentiment" else standardized(table)

    table, other, mix = cut(0.25), cut(0.6), rng.uniform(0.2, 0.8) * (rng.random() < 0.75)
    table = (table + mix * other) / np.hypot(1, mix)
    if family == "sentiment":
        return signed_confidence(table * rng.uniform(0.25, 0.6) + 0.7 * rng.normal())
    table += (rng.random() < 0.25) * 0.2 * rng.normal() * table * other
    table += (
        (rng.random() < 0.5)
        * EVERY
        @ (rng.normal(size=SMALL) * rng.lognormal(0, 0.5, SMALL))
        * rng.uniform(0, 0.2)
    )
    bend = 0.2 * rng.normal()
    return np.expm1(bend * np.clip(table, -5, 5)) / bend if rng.random() < 0.4 else table


def designed(n, m, estimand, rng, part):
    """One of a few openings. A quarter of the time, the second half is drawn without pairs instead."""
    spread = (1.2, 1.6, 2.0, 2.5, 2.8, 3.2)[(part + rng.integers(2 if n > SMALL else 6)) % 6]
    rows = np.vstack([ends(n), opening(n, m - 2, estimand, spread / n, part)[:, rng.permutation(n)]])
    if m > 4 * n and rng.random() < 0.25:
        rows = np.vstack([rows[: m // 2], random_subsets(n, rng.integers(3, n - 2, 2 * m), rng)])
        rows = rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])[:m]]
    return rows


def pooled(pool, n, m, rng):
    """Pairs from a long conversation's pool, with players added who change nothing."""
    own = len(pool["values"])
    rows = np.unpackbits(pool["rows"], axis=1, count=own).astype(bool)
    alone = min(rng.choice([0, own]), m // 4)
    chosen = np.r_[: alone + 1, rng.choice(np.arange(own + 1, len(rows)), 16 * m, replace=False)]
    sizes = rows[chosen].sum(axis=1)
    keep = rng.random(len(chosen)) < np.exp(-(((2 * sizes / own - 1) / rng.uniform(0.3, 1)) ** 2))
    chosen = chosen[(keep & (sizes > 2) & (sizes < own - 2)) | (chosen <= alone)][: m // 2]
    sizes = rows[chosen].sum(axis=1, keepdims=True)
    idle = (rng.random((len(chosen), n - own)) < rng.beta(sizes + 1, own - sizes + 1)) & (sizes > 1)
    order = np.argsort(np.r_[:own, rng.uniform(2, own - 3, n - own)])
    values = np.r_[pool["values"], np.zeros(n - own)]
    return (
        with_complements(np.hstack([rows[chosen], idle])[:, order]),
        pool["payoffs"][:, chosen].T.ravel(),
        values[order],
    )


def task(folder, n, m, rng, part):
    estimand, family = int(rng.random() < 0.12), rng.choice(list(FAMILIES), p=list(FAMILIES.values()))
    pools = [one for one in pool_arrays(folder) if n / 2 < len(one["values"]) <= n]
    if real := bool(pools and not estimand and rng.random() < 0.6):
        rows, payoffs, truth = pooled(pools[rng.integers(len(pools))], n, m, rng)
        payoffs, truth = (
            np.array(payoffs, float) / (scale := payoffs.std() * rng.uniform(0.15, 0.8)),
            truth / scale,
        )
    else:
        rows, payoffs, truth = designed(n, m, ESTIMANDS[estimand], rng, part), np.zeros(m), np.zeros(n)
    for k in range(1 if n == SMALL else rng.integers(1, 3 if real else 3 + n // 12)):
        table = standardized(small_game(folder, family, rng)) * rng.lognormal(0, 0.7) / (1 + k) ** 0.7
        adjacent = np.arange(SMALL) + rng.integers(n - SMALL + 1)
        players = adjacent if rng.random() < 0.5 else np.sort(rng.choice(n, SMALL, replace=False))
        payoffs += table[rows[:, players] @ (1 << np.arange(SMALL))]
        truth[players] += exact_values(table, ESTIMANDS[estimand])
    if rng.random() < 0.08:
        payoffs += rng.normal(size=m) * payoffs.std() * 10 ** rng.uniform(-1.5, -0.3)
    elif n > SMALL and not real and rng.random() < 0.7:
        payoffs[2:] += rng.normal(size=m - 2) * payoffs.std() * 10 ** rng.uniform(-1.7, -0.6)
    if (scale := payoffs.std()) < 1e-6 or truth @ truth < 1e-4 * scale**2:
        return task(folder, n, m, rng, part)
    floor = 3e-4 if real else 3e-5
    return (
        np.packbits(rows, axis=1),
        np.float32(standardized(payoffs)),
        np.float32(truth / scale),
        floor,
        estimand,
    )


@cache
def pool_arrays(folder):
    return [dict(one) for one in stored(folder, "*.npz")]


def build(folder, shape, part):
    rng = np.random.default_rng([*shape, part])
    return [task(folder, *shape, rng, part) for _ in range(COUNTS[shape])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", type=Path)
    parser.add_argument("tasks", type=Path)
    arguments = parser.parse_args()
    arguments.tasks.mkdir(exist_ok=True)
    with ProcessPoolExecutor() as pool:
        for n, m in COUNTS:
            tasks = [
                one
                for part in pool.map(partial(build, arguments.games, (n, m)), range(PARTS))
                for one in part
            ]
            columns = zip(
                ("rows", "payoffs", "truth", "floor", "estimand"), zip(*tasks, strict=True), strict=True
            )
            np.savez(arguments.tasks / f"{n}x{m}.npz", **{name: np.array(column) for name, column in columns})


if __name__ == "__main__":
    main()
