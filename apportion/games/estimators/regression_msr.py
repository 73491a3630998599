"""RegressionMSR: the exact values of a fitted surrogate, plus a sampled estimate for what it misses."""

from dataclasses import replace

import numpy as np

from apportion.games.aggregators import Floats, Integers, log_binomial
from apportion.games.estimator import Coalitions, Estimate, Estimator, Evidence, Option, Sampler, Task
from apportion.games.toolbox.least_squares import fit, predict
from apportion.games.toolbox.sizes import PAIRED, SizeSample, draw_by_size, log_size_mass
from apportion.games.toolbox.totals import total_estimate, value_terms
from apportion.games.toolbox.trees import boost

# Shrinks each slope as this many rows would, which keeps a fit to few rows tame.
_PENALTY = 0.5


def _sample(task: Task, rng: np.random.Generator) -> Sampler:
    yield draw_by_size(task, log_size_mass(task.aggregator, task.n, leverage=1.0), rng, task.options["folds"])


def _surrogate(
    task: Task, coalitions: Coalitions, payoffs: Floats, training: Integers
) -> tuple[Floats, Floats]:
    """The values of a surrogate fitted to the `training` rows, and its residual in every row."""
    if task.options["surrogate"] == "trees":
        forest, residuals = boost(coalitions, payoffs, training)
        return forest.values(task.aggregator, task.n), residuals
    features = np.pad(coalitions.view(np.int8), ((0, 0), (0, 1)), constant_values=1)
    penalties = np.append(np.full(task.n, _PENALTY), 0.0)
    slopes = fit(features[training], payoffs[training], np.zeros(len(training)), penalties).coefficients
    return slopes[:-1], payoffs - predict(features, slopes)


def _held_out_chances(sample: SizeSample, held_out: Integers, rates: Floats) -> Floats:
    """Training units stand for themselves, and held-out ones for every unit that the surrogate never saw."""
    n, sizes = sample.coalitions.shape[1], sample.sizes[held_out]
    trained = np.bincount(np.delete(sample.sizes, held_out), minlength=n + 1)[sizes]
    log_units = log_binomial(n, sizes) - np.log(2) * (sample.paired & (2 * sizes == n))
    log_chances = np.zeros(len(sample.sizes))
    log_chances[held_out] = np.log(rates[sizes]) - log_units - np.log1p(-trained * np.exp(-log_units))
    return log_chances


def _conclude(task: Task, evidence: Evidence) -> Estimate:
    n, sample, rates = task.n, SizeSample.read(evidence), evidence.note("rates")
    coalitions = np.vstack([evidence.coalitions, np.zeros(n, dtype=bool), np.ones(n, dtype=bool)])
    payoffs, (first, *_, last) = (
        np.append(evidence.payoffs, [0.0, evidence.total]),
        task.aggregator.size_weights(n),
    )
    known, terms = np.zeros(n), np.zeros(sample.coalitions.shape)
    for fold, fold_rates in enumerate(rates):
        training, log_chances = np.arange(len(payoffs)), sample.log_chances
        if len(rates) > 1:
            held_out = evidence.note("folds") == fold
            training = np.flatnonzero(
                np.pad(~held_out.repeat(1 + sample.paired), (0, 2), constant_values=True)
            )
            log_chances = _held_out_chances(sample, np.flatnonzero(held_out), fold_rates)
        values, residuals = _surrogate(task, coalitions, payoffs, training)
        missed = (residuals[:-2:2] - residuals[1:-2:2]) / 2 if sample.paired else residuals[:-2]
        known += values + last * residuals[-1] - first * residuals[-2]
        terms += value_terms(task.aggregator, replace(sample, payoffs=missed, log_chances=log_chances))
    if len(rates) == 1:  # Residuals that the surrogate was fitted to understate its error.
        return Estimate(known + terms.sum(axis=0))
    return total_estimate(terms / len(rates), known / len(rates), sample)


REGRESSION_MSR = Estimator(
    name="regression_msr",
    family="combined",
    summary="RegressionMSR: a surrogate's exact values, plus `msr` on what the surrogate misses.",
    sample=_sample,
    conclude=_conclude,
    minimum_budget=lambda task: 3 * task.n,
    minimum_budget_formula="3n",
    space="Tn",
    options={
        "surrogate": Option(str, "trees", "Boosted trees or a linear fit.", choices=("trees", "linear")),
        "folds": Option(
            int,
            1,
            "Two or more hold residuals out of the fit, which makes it unbiased and gives intervals.",
            (1, 10),
        ),
        **PAIRED,
    },
)
