"""Time to equal accuracy: a default job over HTTP, against the best peer fed by one pass per coalition.

python -m bench.equal_accuracy [words rag]

The games are those of bench/data/games, with the peers' errors that `accuracy_peers` wrote.
A peer's error is a power law in the budget between, and beyond, the budgets that it was measured at.
Its own computing time is left out, which favours it.
"""

import argparse
import json
import tempfile

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.stats import gmean

import apportion
from apportion.backends.declarations import DEFAULT_MODEL_ID
from bench.estimators_games import GAMES
from bench.fast_path import Baseline, timed
from bench.jobs import CONFIG, request_for
from bench.workloads import CHAT, Workload, paired_coalitions
from tests.service.harness import Deployment

SEEDS, PASSES = 8, 12


def mean_error(table, n):
    """Of the default estimator and budget. One job's own error would be too noisy to compare."""

    def game(coalitions):
        return table[coalitions @ (1 << np.arange(n))]

    truth = apportion.estimate(game, n, 2**n).values
    runs = [apportion.estimate(game, n, 16 * n, seed=seed).values for seed in range(SEEDS)]
    return np.mean(np.sum((runs - truth) ** 2, axis=1)) / (truth @ truth)


def budgets_to_match(error, games):
    """Evaluations per player at which each peer has this error, over a family of games."""
    needed = {}
    for peer in games[0]["4"]:
        budgets = [budget for budget in games[0] if peer in games[0][budget]][::-1]
        errors = [gmean([game[budget][peer] for game in games]) for budget in budgets]
        if np.all(np.diff(errors) > 0):
            curve = make_interp_spline(np.log(errors), np.log(np.array(budgets, dtype=float)), k=1)
            needed[peer] = float(np.exp(curve(np.log(error))))
    return needed


def time_family(service, baseline, workloads):
    """Seconds of each job, and of one pass for each of its players."""
    for workload in workloads:
        n = len(workload.players)
        job, seconds = timed(lambda body: service.result(service.submit(body)), request_for(workload))
        assert len(job["values"]) == n
        passes = [
            timed(baseline.score, one, workload.answer)[1]
            for one in workload.prompts(paired_coalitions(n, PASSES))
        ]
        yield seconds, n * np.mean(passes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=["words", "rag"])
    options = parser.parse_args()
    conversations, peers = (
        json.loads((GAMES / name).read_text()) for name in ("conversations.json", "peers.json")
    )
    baseline = Baseline(DEFAULT_MODEL_ID, "cpu")
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, CONFIG) as service:
        service.serve()
        list(time_family(service, baseline, [CHAT._replace(players=CHAT.players[:5])]))
        for family in options.families:
            games = {
                name: Workload(**game)
                for name, game in conversations.items()
                if name.startswith(f"{family}-")
            }
            ours, per_player = np.transpose(list(time_family(service, baseline, games.values())))
            tables = {name: np.load(GAMES / "tables" / f"{name}.npy") for name in games}
            error = gmean(
                [mean_error(tables[name].astype(float), len(games[name].players)) for name in games]
            )
            print(f"{family}: error {error:.5f} in {gmean(ours):.1f} s a job")
            needed = budgets_to_match(error, [peers[name] for name in games])
            for peer in sorted(needed, key=needed.get)[:3]:
                seconds = needed[peer] * gmean(per_player)
                print(f"  {peer}: {needed[peer]:.1f}n, {seconds:.0f} s: {seconds / gmean(ours):.1f}x")


if __name__ == "__main__":
    main()
