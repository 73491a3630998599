"""Each estimator beside the same algorithm in shapiq or shap. See docs/estimators.md.

errors [FOLDER]: our error over the peer's, at equal distinct evaluations.
times: our own time over the peer's, without the game, at 100 players and 10,000 evaluations.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from time import perf_counter

import numpy as np

from apportion import ShapleyAggregator
from apportion.games.estimators.exact import exact_values
from apportion.games.registry import estimators
from bench.estimators_games import GAMES, geometric_mean, load_tables, ours, players, trials
from bench.estimators_peers import MATCHES


def peer_trials(match, name, table, budget, args):
    path = args.cache / match.peer / f"{name}-{budget}-{args.seeds}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, trials(match.run, table, match.estimand, budget, args.seeds))
    return np.load(path)


def our_trials(match, table, evaluations, seeds):
    """Peers that repeat coalitions use fewer than their budget, so aim our mean count at theirs."""
    run, budget = ours(match.estimator, match.estimand, match.options), round(evaluations)
    first = trials(run, table, match.estimand, budget, seeds)
    if first is None or (short := int(evaluations - first[:, 1].mean())) < 2:
        return first
    return trials(run, table, match.estimand, budget + short, seeds)


def error_ratio(match, tables, per_player, args):
    """The geometric mean over games, its standard error from the seeds, the ratio of evaluations, and
    how many games allowed our minimum budget."""
    pairs = []
    for name, table in tables.items():
        theirs = peer_trials(match, name, table, per_player * players(table), args)
        pairs.append((our_trials(match, table, theirs[:, 1].mean(), args.seeds), theirs))
    pairs = [pair for pair in pairs if pair[0] is not None]
    if len(pairs) < 2:
        return "below minimum"
    # A peer's NaN is left out of its mean. Ours is not excused.
    errors, evaluations, _ = np.moveaxis(np.array(pairs), -1, 0)
    assert np.isfinite(errors[:, 0]).all()
    means, spent = np.maximum(np.nanmean(errors, axis=2), 1e-12), evaluations.sum(axis=(0, 2))
    ratio = geometric_mean(means[:, 0] / means[:, 1])
    noise = ratio * np.sqrt(np.sum(np.nanvar(errors, axis=2, ddof=1) / means**2) / args.seeds) / len(pairs)
    return f"{ratio:.2f} ± {noise:.2f} ({spent[0] / spent[1]:.2f}, {len(pairs)})"


def compare_errors(matches, args):
    tables = load_tables(args.games)
    print(f"Error ratio ± standard error (ratio of evaluations, games) at {args.per_player} per player")
    for match in matches:
        ratios = [error_ratio(match, tables, per_player, args) for per_player in args.per_player]
        print(f"{match.ours:42}{match.peer:56}" + "".join(f"{ratio:24}" for ratio in ratios), flush=True)


def own_time(run, seed, n=100, budget=10_000):
    weights, in_game = np.random.default_rng(0).normal(size=(n, 4)) / np.sqrt(n), []

    def game(coalitions):
        start = perf_counter()
        payoffs = np.tanh(np.atleast_2d(coalitions).astype(float) @ weights * 3).sum(axis=1)
        in_game.append(perf_counter() - start)
        return payoffs

    start = perf_counter()
    run(game, n, budget, seed)
    return perf_counter() - start - sum(in_game)


def elapsed(function):
    start = perf_counter()
    function()
    return perf_counter() - start


def compare_times(matches, args):
    print(f"Own time in ms, best of {args.repeats}: ours, the peer's, and their ratio")
    for match in matches:
        runs = ours(match.estimator, match.estimand, match.options), match.run
        timings = [[own_time(run, 0) for run in runs]]
        while len(timings) < args.repeats and timings[-1][1] < 10:  # One run of a slow peer settles it.
            timings.append([own_time(run, len(timings)) for run in runs])
        mine, theirs = np.min(timings, axis=0)
        print(
            f"{match.ours:42}{match.peer:56}{mine * 1e3:9.1f}{theirs * 1e3:9.1f}{mine / theirs:7.2f}",
            flush=True,
        )
    table = np.random.default_rng(0).normal(size=2**20)
    tasks = (lambda: exact_values(table, ShapleyAggregator()), lambda: [table.sum() for _ in range(20)])
    mine, passes = np.min([[elapsed(task) for task in tasks] for _ in range(9)], axis=0)
    print(f"{'exact, 2^20 payoffs':42}{'20 sums':56}{mine * 1e3:9.1f}{passes * 1e3:9.1f}{mine / passes:7.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=lambda names: names.split(","), help="estimators, separated by commas")
    commands = parser.add_subparsers(required=True)
    errors, times = commands.add_parser("errors"), commands.add_parser("times")
    errors.add_argument("games", type=Path, nargs="?", default=GAMES)
    errors.add_argument("--per-player", type=int, nargs="+", default=[4, 16, 64])
    errors.add_argument("--seeds", type=int, default=16)
    errors.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "apportion-peer-errors")
    errors.set_defaults(compare=compare_errors)
    times.add_argument("--repeats", type=int, default=3)
    times.set_defaults(compare=compare_times)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.compare([match for match in MATCHES if not args.only or match.estimator in args.only], args)
    print("No peer:", ", ".join(sorted(set(estimators()) - {match.estimator for match in MATCHES})))


if __name__ == "__main__":
    main()
