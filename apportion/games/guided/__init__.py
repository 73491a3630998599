"""For games too dear to sample: the values of a cheap stand-in, corrected by a few real evaluations."""

from apportion.games.aggregators import ESTIMANDS
from apportion.games.estimator import Estimator
from apportion.games.guided.conclusion import conclude
from apportion.games.guided.sampling import sample

GUIDED = Estimator(
    name="guided",
    family="surrogate",
    summary="The values of a cheap guide, corrected by real evaluations. It needs fewer than one a player.",
    sample=sample,
    conclude=conclude,
    minimum_budget=lambda task: 6,
    minimum_budget_formula="6",
    space="T^2 + Tn",
    adaptive=True,
    intervals=True,
    estimands=tuple(ESTIMANDS),
    continues=True,
    shares_draws=True,
    guided=True,
)
