"""The same seed draws the same coalitions on every processor.

Run as a module, this prints a digest of what each of many jobs draws.
"""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from apportion.games.aggregators import ESTIMANDS
from apportion.games.registry import estimators
from tests.games.known_games import SAMPLING, Watched, minimum_budget, run, smooth_game

VECTOR_FEATURES = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
# OpenBLAS ignores the name of another architecture's core.
PROCESSORS = {"Nehalem": VECTOR_FEATURES, "Sandybridge": VECTOR_FEATURES[1:]}


def drawn(name, game, n, budget, estimand=None):
    watched = Watched(game)
    run(name, watched, n, budget, estimand)
    return hashlib.sha256(b"".join(watched.asked)).hexdigest()


def digests():
    """A vote makes players alike in the second round too, and so makes ties."""
    games = {"smooth": smooth_game(12), "vote": lambda rows: rows[:, :5].sum(axis=1) > 2}
    jobs = [
        (name, None, max(130, minimum_budget(name, 12, estimators()[name].estimands[0])))
        for name in SAMPLING
        if estimators()[name].family != "surrogate"
    ]
    jobs += [("surrogate", estimand, budget) for estimand in ESTIMANDS for budget in (20, 120)]
    return {
        f"{name} {estimand} {budget} {kind}": drawn(name, game, 12, budget, estimand)
        for name, estimand, budget in jobs
        for kind, game in games.items()
        if kind == "vote" or (estimators()[name].adaptive and budget > 20)
    }


def test_other_arithmetic_draws_the_same():
    here = digests()
    for core, disabled in PROCESSORS.items():
        processor = {"OPENBLAS_CORETYPE": core, "NPY_DISABLE_CPU_FEATURES": " ".join(disabled)}
        printed = subprocess.check_output(
            [sys.executable, "-m", "tests.games.test_same_draws"],
            env=os.environ | processor,
            cwd=Path(__file__).parents[2],
        )
        assert json.loads(printed) == here, core


@pytest.mark.parametrize("seed", range(3))
def test_a_models_last_digits_do_not_change_the_second_round(seed):
    game = smooth_game(14, seed)
    assert drawn("surrogate", lambda rows: game(rows).astype(np.float32), 14, 224) == drawn(
        "surrogate", game, 14, 224
    )


if __name__ == "__main__":
    print(json.dumps(digests()))
