"""Each estimator's counterpart in shapiq or shap, as a function of (game, n, budget, seed)."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import shap
from shapiq import approximator as shapiq

from bench.estimators_games import run_shapiq


@dataclass(frozen=True)
class Match:
    estimator: str
    peer: str
    run: Callable
    options: dict = field(default_factory=dict)
    estimand: str = "shapley"

    @property
    def ours(self):
        return " ".join([self.estimator, *(f"{name}={value}" for name, value in self.options.items())])


def from_shapiq(estimator, kind, ours=None, estimand="shapley", by_row_norms=False, **settings):
    def run(game, n, budget, seed):
        sizes = np.arange(n + 1).clip(1, n - 1)
        weights = {"sampling_weights": (sizes * (n - sizes)) ** -0.5} if by_row_norms else {}
        return run_shapiq(kind, game, n, budget, seed, **settings, **weights)

    shown = [f"{name}={value}" for name, value in settings.items() if name not in ("index", "max_order")]
    peer = " ".join([f"shapiq.{kind.__name__}", *shown, *["sampling_weights"] * by_row_norms])
    return Match(estimator, peer, run, ours or {}, estimand)


def shap_permutation(game, n, budget, seed):
    explainer = shap.PermutationExplainer(game, np.zeros((1, n)), seed=seed)
    return explainer(np.ones((1, n)), max_evals=budget + 2, silent=True).values[0]


def shap_sampling(game, n, budget, seed):
    np.random.seed(seed)
    explainer = shap.SamplingExplainer(game, np.zeros((1, n)))
    # Its default pilot is 100 samples a player, which would leave nothing to adapt at these budgets.
    pilot = max(2, budget // (6 * n))
    return explainer.shap_values(np.ones(n), nsamples=budget // 2, min_samples_per_feature=pilot)


def shap_kernel(game, n, budget, seed):
    np.random.seed(seed)
    explainer = shap.KernelExplainer(game, np.zeros((1, n)))
    return explainer.shap_values(np.ones(n), nsamples=budget - 2, l1_reg=False)


PAIRED, SINGLES = {"pairing_trick": True}, {"index": "SV", "max_order": 1}
MATCHES = [
    from_shapiq("permutation", shapiq.PermutationSamplingSV),
    Match("antithetic", "shap.PermutationExplainer", shap_permutation),
    Match("adaptive_players", "shap.SamplingExplainer", shap_sampling),
    from_shapiq("stratified", shapiq.StratifiedSamplingSV),
    from_shapiq("owen", shapiq.OwenSamplingSV),
    from_shapiq("complementary", shapiq.SVARM, **PAIRED),
    from_shapiq("shapiq", shapiq.SHAPIQ, **SINGLES, **PAIRED),
    from_shapiq("shapiq", shapiq.SHAPIQ, {"paired": False}, **SINGLES),
    from_shapiq("msr", shapiq.SHAPIQ, by_row_norms=True, **SINGLES, **PAIRED),
    from_shapiq("stratified_svarm", shapiq.SVARM),
    from_shapiq("kernel", shapiq.KernelSHAP, **PAIRED),
    Match("kernel", "shap.KernelExplainer", shap_kernel),
    from_shapiq("kernel", shapiq.KernelSHAP, {"paired": False}),
    from_shapiq("unbiased_kernel", shapiq.UnbiasedKernelSHAP, **PAIRED),
    from_shapiq("leverage", shapiq.LeverageSHAP),
    from_shapiq("row_norms", shapiq.KernelSHAP, by_row_norms=True, **PAIRED),
    from_shapiq("kernel_banzhaf", shapiq.RegressionFBII, estimand="banzhaf", max_order=1, **PAIRED),
    from_shapiq("kadd", shapiq.kADDSHAP),
    from_shapiq("regression_msr", shapiq.RegressionMSR, index="SV"),
    from_shapiq(
        "regression_msr", shapiq.RegressionMSR, {"surrogate": "linear"}, index="SV", proxy_model="linear"
    ),
    from_shapiq(
        "regression_msr",
        shapiq.RegressionMSR,
        {"surrogate": "linear", "folds": 5},
        index="SV",
        proxy_model="linear",
        k_folds=5,
    ),
]
