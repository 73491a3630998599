"""Measure each peer's error on the games of bench/data/games, and write them to its peers.json.

python3.12 -m venv /tmp/peers
/tmp/peers/bin/pip install . "shapiq[shapleig]==1.8.*" "mllm-shap[proxy]==0.8.*" lightgbm "xgboost-cpu==3.1.*"
OMP_NUM_THREADS=1 /tmp/peers/bin/python -m bench.accuracy_peers
"""

import json
from functools import partial
from itertools import product

import mllm_shap
import numpy as np
from shapiq import approximator as shapiq

from bench.estimators_games import GAMES, load_tables, players, run_shapiq, trials


def tree_proxy(game, n, budget, seed):
    estimator, everyone = mllm_shap.ProxyEstimator(), mllm_shap.PlayerSet(tuple(map(str, range(n))))
    masks = list(estimator.sample_masks(everyone, budget / 2**n, False, seed))
    payoffs = game(np.array([mask.present for mask in masks]))
    return np.array(estimator.estimate_attributions(masks, payoffs, mllm_shap.ShapleyAggregator()))


QUICK = {
    "oddshap": partial(run_shapiq, shapiq.OddSHAP),
    "regression_msr": partial(run_shapiq, shapiq.RegressionMSR, index="SV"),
    "leverage": partial(run_shapiq, shapiq.LeverageSHAP),
    "kernel": partial(run_shapiq, shapiq.KernelSHAP, pairing_trick=True),
    "permutation": partial(run_shapiq, shapiq.PermutationSamplingSV),
    "mllm_proxy": tree_proxy,
}
SHAPLEIG = partial(run_shapiq, shapiq.ShaplEIG, refit="decaying", warmstart=True, show_progress=False)
# Name, estimator, evaluations a player, and seeds. ShaplEIG takes a hundred times as long as the others.
RUNS = [
    *((name, run, per_player, 10) for (name, run), per_player in product(QUICK.items(), (4, 8, 16, 32))),
    *(("shapleig", SHAPLEIG, per_player, 2) for per_player in (4, 16)),
]


def errors_on(table):
    errors = {}
    for name, run, per_player, seeds in RUNS:
        budget = per_player * players(table)
        error, evaluations, _ = trials(run, table, "shapley", budget, seeds).mean(axis=0)
        assert evaluations <= budget, f"{name} spent {evaluations} of {budget}"
        errors.setdefault(per_player, {})[name] = float(f"{error:.4g}")
    return errors


if __name__ == "__main__":
    measured = {}
    for game, payoffs in load_tables(GAMES).items():
        measured[game] = errors_on(payoffs)
        print(game, measured[game], flush=True)
    (GAMES / "peers.json").write_text(json.dumps(measured, indent=1) + "\n")
