"""Measure the default estimator's error, intervals and own time.

    python -m bench.accuracy tables [--plot FILE]          beside the errors that `accuracy_peers` wrote
    python -m bench.accuracy live [NAME...]                the games of large.json, on the model
    python -m bench.accuracy held_out --folder FOLDER      the output of `accuracy_games`, beside our own
    python -m bench.accuracy owen                          Owen values of the tables, in random unions
    python -m bench.accuracy rare [--estimators NAME...]   coverage on games with a rare conjunction
    python -m bench.accuracy time

The games are in bench/data/games, or in a --folder laid out like it.
The error is sum((estimate - exact)^2) / sum(exact^2), averaged over seeds, then geometrically over games.
"""

import argparse
import json
import resource
import time
from itertools import product
from pathlib import Path

import numpy as np

import apportion
from apportion.games.aggregators import OwenAggregator
from apportion.games.estimators.exact import exact_values
from bench.accuracy_games import CONVERSATIONS, MODEL, logprob_game
from bench.accuracy_tasks import signed_confidence
from bench.estimators_games import GAMES, geometric_mean, load_tables

TEXT = ("words", "rag", "reply", "sentiment")


def trials(game, truth, per_player, seeds, **settings):
    """The mean error, coverage and evaluations per player."""
    n, runs = len(truth), []
    for seed in range(seeds):
        result = apportion.estimate(game, n, per_player * n, seed=seed, **settings)
        low, high = np.full((2, n), np.nan) if result.intervals is None else result.intervals.T
        covered = np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9))
        runs.append([np.sum((result.values - truth) ** 2) / (truth @ truth), covered, result.evaluations / n])
    return np.mean(runs, axis=0)


def table_game(table, noise=0.0):
    """The game and its values. `noise` is a share of the payoffs' spread, and no part of the values."""
    bits, rng = 1 << np.arange(len(table).bit_length() - 1), np.random.default_rng(0)
    truth = exact_values(table.astype(float), apportion.ShapleyAggregator())
    return lambda rows: table[rows @ bits] + noise * table.std() * rng.normal(size=len(rows)), truth


def summary(games, per_player, seeds, **settings):
    runs = np.array([trials(*game, per_player, seeds, **settings) for game in games])
    return geometric_mean(runs[:, 0]), runs[:, 1].mean()


def tables(options):
    peers, curves = json.loads((options.folder / "peers.json").read_text()), {}
    stored, cells = load_tables(options.folder), []
    for family in sorted({name.split("-")[0] for name in stored}):
        names = [name for name in stored if name.startswith(family)]
        for per_player in (4, 8, 16, 32) if options.plot else (4, 16):
            rows = [peers[name][str(per_player)] for name in names]
            errors = {
                p: geometric_mean([row[p] for row in rows]) for p in rows[0] if all(p in row for row in rows)
            }
            error, coverage = summary([table_game(stored[name]) for name in names], per_player, options.seeds)
            gain = min(errors.values()) / error
            print(f"{family:10}{per_player:3}n  error {error:.5f}  gain {gain:.2f}  coverage {coverage:.2f}")
            if per_player in (4, 16):
                cells.append((gain, coverage))
            for name, one in {"auto": error, **errors}.items():
                curves.setdefault(family, {}).setdefault(name, []).append((per_player, one))
    gains, coverages = np.transpose(cells)
    print(f"At 4n and 16n: gain {geometric_mean(gains):.2f}  coverage {coverages.mean():.2f}")
    if options.plot:
        plot(curves, options.plot)


def plot(curves, path):
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, len(curves), figsize=(11, 3.8), layout="constrained")
    for panel, (family, methods) in zip(panels, curves.items(), strict=True):
        for name, points in methods.items():
            style = {"color": "black", "linewidth": 2.5} if name == "auto" else {"linewidth": 1}
            panel.loglog(*np.transpose(points), marker="o", markersize=3, label=name, **style)
        panel.set(title=family, xlabel="evaluations per player")
        panel.set_xticks([4, 8, 16, 32], ["4", "8", "16", "32"])
        panel.set_xticks([], minor=True)
    panels[0].set_ylabel("relative squared error")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


def live(options):
    games = json.loads((options.folder / "large.json").read_text())
    for per_player in (4, 16):
        gains = []
        for name in options.names or games:
            game, truth = logprob_game(games[name], options.model), np.array(games[name]["shapley"])
            error, coverage, _ = trials(game, truth, per_player, options.seeds)
            gains.append(min(games[name]["peers"][str(per_player)].values()) / error)
            print(
                f"{name:10}{per_player:3}n  error {error:.5f}  gain {gains[-1]:.2f}  coverage {coverage:.2f}",
                flush=True,
            )
        print(f"all       {per_player:3}n  gain {geometric_mean(gains):.2f}")


def held_out(options):
    """Games that training never saw: plain, with noisy payoffs, and stopped early."""
    for family in TEXT:
        names = [name for name, one in CONVERSATIONS.items() if one["held_out"] and name.startswith(family)]
        stored = [np.load(options.folder / f"{name}.npy") for name in names]
        stored = [signed_confidence(0.45 * one) if family == "sentiment" else one for one in stored]
        games, noisy = ([table_game(one, noise) for one in stored] for noise in (0.0, 0.25))
        for per_player in (4, 16):
            error, coverage = summary(games, per_player, options.seeds)
            others = {
                name: summary(games, per_player, options.seeds, estimator=name)[0]
                for name in ("leverage", "regression_msr")
            }
            gains = "  ".join(f"over {name} {one / error:.1f}" for name, one in others.items())
            shaken = summary(noisy, per_player, options.seeds)[1]
            print(f"{family:10}{per_player:3}n  {gains}  coverage {coverage:.2f}  with noise {shaken:.2f}")
        for rule in ("tolerance", "top_k"):
            stops = [
                apportion.Stop(**{rule: 3 if rule == "top_k" else 0.25 * np.abs(truth).max()})
                for _, truth in games
            ]
            runs = np.mean(
                [
                    trials(*game, 24, options.seeds, stop=stop)
                    for game, stop in zip(games, stops, strict=True)
                ],
                axis=0,
            )
            print(f"{family:10}{rule}: {runs[2]:.0f}n of 24n  coverage {runs[1]:.2f}", flush=True)


def owen(options):
    """Unions are runs of about four players. The baseline is the exact Shapley values."""
    games, rng = [], np.random.default_rng(0)
    for table in load_tables(options.folder).values():
        game, shapley = table_game(table)
        unions = np.cumsum(rng.random(len(shapley)) < 0.25)
        games.append((game, exact_values(table, OwenAggregator.of(unions)), unions, shapley))
    gaps = [np.sum((shapley - truth) ** 2) / (truth @ truth) for _, truth, _, shapley in games]
    print(f"Shapley values differ by {geometric_mean(gaps):.4f}")
    for per_player in (4, 16):
        runs = np.array(
            [
                trials(game, truth, per_player, options.seeds, estimand="owen", unions=unions)
                for game, truth, unions, _ in games
            ]
        )
        print(f"{per_player:3}n  error {geometric_mean(runs[:, 0]):.4f}  coverage {runs[:, 1].mean():.2f}")


def rare_game(n, inside, outside, spread, rng):
    """±1 when some players are in and others out, plus a normal effect of each player; and its values."""
    players, sign = rng.permutation(n)[: inside + outside], rng.choice([-1, 1])
    wanted, effects = np.arange(len(players)) < inside, spread * rng.normal(size=n)
    truth, moment = effects.copy(), apportion.ShapleyAggregator().log_moment
    truth[players] += sign * (2 * wanted - 1) * np.exp(moment(inside - wanted, outside - ~wanted))
    return lambda rows: sign * (rows[:, players] == wanted).all(axis=1) + rows @ effects, truth


def rare(options):
    shapes = [(2, 4), (4, 2), (1, 4), (3, 2), (5, 0), (0, 8), (3, 5), (6, 6)]
    for name in options.estimators:
        for n, per_player in product((14, 24), (4, 16) if name == "auto" else (16,)):
            covered = np.zeros((2, len(shapes), options.seeds))
            for kind, shape, seed in np.ndindex(covered.shape):
                game, truth = rare_game(n, *shapes[shape], kind / 10, np.random.default_rng([shape, seed]))
                low, high = apportion.estimate(game, n, per_player * n, name, seed=seed).intervals.T
                covered[kind, shape, seed] = np.mean((low <= truth) & (truth <= high))
            print(f"{name:18}{n:3} players {per_player:3}n  coverage {covered.mean():.3f}", end="")
            print(f"  on the worst game {covered.mean(axis=2).min():.2f}", flush=True)


def own_time(options):
    """With a game that takes next to no time, and nothing cached."""
    for n, per_player in ((16, 4), (16, 16), (16, 64), (64, 16), (128, 16), (1000, 16)):
        weights = np.random.default_rng(0).standard_t(2, n)
        weights /= np.linalg.norm(weights)
        began = time.perf_counter()
        result = apportion.estimate(
            lambda rows, weights=weights: np.tanh((rows - 0.5) @ weights), n, per_player * n
        )
        seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{n:5} players {per_player:3}n  {result.estimator:21}{seconds:6.2f} s  peak {peak:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    commands = {
        "tables": tables,
        "live": live,
        "held_out": held_out,
        "owen": owen,
        "rare": rare,
        "time": own_time,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--folder", type=Path, default=GAMES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--estimators", nargs="+", default=["auto"])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    commands[arguments.command](arguments)
