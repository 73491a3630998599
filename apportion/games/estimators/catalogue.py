"""The estimators of the literature, in the order in which they are listed."""

from apportion.games.estimators import (
    ablation,
    coalition_strata,
    coalitions,
    heuristics,
    permutations,
    polynomial,
    regression,
    regression_msr,
    stratified,
    sweeps,
)
from apportion.games.toolbox.unseen import wary

_FIRST_VERSIONS = (
    permutations.PERMUTATION,
    permutations.ANTITHETIC,
    stratified.ADAPTIVE_PLAYERS,
    stratified.STRATIFIED,
    sweeps.STRUCTURED,
    stratified.NEYMAN,
    stratified.SIGMOID,
    stratified.BERNSTEIN,
    sweeps.OWEN,
    coalition_strata.COMPLEMENTARY,
    coalition_strata.NEYMAN_CC,
    coalitions.SHAPIQ,
    coalitions.MSR,
    coalitions.SVARM,
    coalition_strata.STRATIFIED_SVARM,
    coalition_strata.ADAPTIVE_SVARM,
    sweeps.MC,
    regression.KERNEL,
    coalitions.UNBIASED_KERNEL,
    regression.SGD,
    regression.LEVERAGE,
    regression.ROW_NORMS,
    polynomial.KADD,
    polynomial.UNANIMITY,
    regression.KERNEL_BANZHAF,
    regression_msr.REGRESSION_MSR,
    heuristics.DIVISIVE,
    heuristics.LOO,
    ablation.ABLATION,
)
# `regression_msr` has intervals when it has folds.
_WITH_INTERVALS = [one for one in _FIRST_VERSIONS if one.intervals or one is regression_msr.REGRESSION_MSR]
CATALOGUE = (*_FIRST_VERSIONS, *map(wary, _WITH_INTERVALS))
