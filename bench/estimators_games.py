"""Games with known values, and an estimator's error on them."""

from contextlib import suppress
from pathlib import Path

import numpy as np

import apportion
from apportion.games.aggregators import make_aggregator
from apportion.games.estimators.exact import exact_values

GAMES = Path(__file__).with_name("data") / "games"


def load_tables(folder):
    """`folder/tables/NAME.npy` holds the 2^n payoffs of a game, where bit i of the index is player i."""
    tables = {path.stem: np.load(path).astype(float) for path in sorted(folder.glob("tables/*.npy"))}
    if not tables:
        raise SystemExit(f"{folder}/tables has no .npy files")
    return tables


def players(table):
    return len(table).bit_length() - 1


def ours(estimator, estimand="shapley", options=None):
    def run(game, n, budget, seed):
        return apportion.estimate(game, n, budget, estimator, estimand, seed, estimator_options=options)

    return run


def run_shapiq(kind, game, n, budget, seed, **settings):
    result = kind(n=n, random_state=seed, **settings).approximate(budget, game)
    return np.array([result[(player,)] for player in range(n)])


def trials(run, table, estimand, budget, seeds):
    """A row per seed: relative squared error, distinct evaluations, and coverage. None if refused."""
    truth, bits, asked = exact_values(table, make_aggregator(estimand)), 1 << np.arange(players(table)), set()

    def game(coalitions):
        index = np.atleast_2d(coalitions).astype(np.int64) @ bits
        asked.update(index.tolist())
        return table[index]

    def trial(seed):
        asked.clear()
        result = run(game, len(bits), budget, seed)
        values, intervals = getattr(result, "values", result), getattr(result, "intervals", None)
        covered = np.nan
        if intervals is not None:
            covered = np.mean((intervals[:, 0] - 1e-9 <= truth) & (truth <= intervals[:, 1] + 1e-9))
        return np.sum((values - truth) ** 2) / (truth @ truth), len(asked), covered

    with suppress(apportion.RequestError):
        return np.array([trial(seed) for seed in range(seeds)])
    return None


def geometric_mean(numbers):
    return float(np.exp(np.mean(np.log(np.maximum(numbers, 1e-12)))))
