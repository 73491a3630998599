"""Values of any cooperative game, with no model or service involved."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from apportion.errors import RequestError
from apportion.games.aggregators import OwenAggregator, make_aggregator
from apportion.games.driver import Chunk, anchor_keys, collect
from apportion.games.estimator import Coalitions, Estimate, Stop, Task
from apportion.games.guided import GUIDED
from apportion.games.guided.consulting import consult, usual_guide_evaluations
from apportion.games.ledger import Ledger
from apportion.games.registry import resolve


@dataclass(frozen=True, kw_only=True)
class GameResult(Estimate):
    estimand: str
    estimator: str
    """The one that ran."""
    evaluations: int
    base_value: float
    grand_value: float
    caveat: str | None


def estimate(
    game: Callable[[Coalitions], ArrayLike],
    n: int,
    budget: int,
    estimator: str = "auto",
    estimand: str = "shapley",
    seed: int = 0,
    *,
    estimator_options: dict[str, Any] | None = None,
    estimand_options: dict[str, float] | None = None,
    unions: Sequence[Hashable] | None = None,
    guide: Callable[[Coalitions], ArrayLike] | None = None,
    interactions: int = 0,
    top_k: int = 3,
    stop: Stop | None = None,
) -> GameResult:
    """Estimate each of `n` players' values from at most `budget` distinct coalitions.

    `game` maps a boolean (m, n) array to m payoffs, and is never asked for a coalition twice.
    `unions` is for the estimand `owen`: the name of each player's union, or `None` for one who stands alone.
    `guide` is for the estimator `guided`: a cheap game like `game`, whose evaluations are not counted.
    """
    if n < 1:
        raise RequestError("n", "a game needs at least one player")
    if top_k < 1:
        raise RequestError("top_k", "use a whole number of 1 or more")
    if interactions < 0:
        raise RequestError("interactions", "use a whole number of 0 or more")
    if guide and estimator != GUIDED.name:
        raise RequestError("guide", f"{estimator} takes no guide; use the estimator 'guided', or remove it")
    if unions is not None and estimand != OwenAggregator.estimand:
        raise RequestError("unions", f"{estimand} ignores unions; use the estimand 'owen', or remove them")
    if unions is not None and (len(unions) != n or not all(isinstance(name, Hashable) for name in unions)):
        raise RequestError("unions", f"give the name of a union, or None, for each of the {n} players")

    aggregator = make_aggregator(estimand, estimand_options, () if unions is None else unions)
    asked = Task(int(n), int(budget), aggregator, estimator_options or {}, interactions, top_k, stop)
    chosen, task = resolve(estimator, asked)
    if guide and chosen.guided:
        evidence = consult(task, usual_guide_evaluations(n), seed, partial(_in_one_chunk, guide), Ledger())
        task = replace(task, guide=(evidence,))
    ledger = Ledger()
    conclusion = chosen.conclude(task, collect(chosen, task, seed, partial(_in_one_chunk, game), ledger))
    empty, full = anchor_keys(n)
    return GameResult(
        **vars(conclusion),
        estimand=estimand,
        estimator=chosen.name,
        evaluations=len(ledger.payoffs),
        base_value=ledger.payoffs[empty],
        grand_value=ledger.payoffs[full],
        caveat=chosen.caveat,
    )


def _in_one_chunk(game: Callable[[Coalitions], ArrayLike], coalitions: Coalitions) -> Iterator[Chunk]:
    payoffs = np.asarray(game(coalitions), dtype=float)
    if payoffs.shape != (len(coalitions),):
        raise ValueError(f"the game returned shape {payoffs.shape} for {len(coalitions)} coalitions")
    yield Chunk(range(len(payoffs)), payoffs.tolist())
