"""Deletion and insertion curves: do the highest values move the payoff faster than a random order does?"""

import numpy as np

from apportion import facts
from apportion.games.aggregators import Floats
from apportion.games.driver import Game, evaluate
from apportion.games.ledger import Ledger, pack
from apportion.schema.result import Curve, Curves

_STEPS = 16


def curve_evaluations(n: int) -> int:
    """Two curves in two orders, without the ends, which every job has."""
    return 4 * (min(n, _STEPS) - 1)


def measure_curves(values: Floats, seed: int, game: Game, ledger: Ledger) -> Curves:
    n = len(values)
    counts = np.linspace(0, n, min(n, _STEPS) + 1).round().astype(int)

    def choose() -> facts.CurveOrders:
        by_value = np.argsort(-values, kind="stable").tolist()
        shuffled = np.random.default_rng(seed).permutation(n).tolist()
        return {"by_value": by_value, "random": shuffled, "held_before": len(ledger.payoffs)}

    chosen = ledger.once(facts.CURVES, choose)
    by_value, random = (
        np.argsort(order) < counts[:, None] for order in (chosen["by_value"], chosen["random"])
    )
    keys = pack(np.concatenate([~by_value, ~random, by_value, random]))
    evaluate(game, keys, n, ledger)
    payoffs = np.reshape([ledger.payoffs[key] for key in keys], (2, 2, -1))

    def curve(ordered: Floats, shuffled: Floats, sign: int) -> Curve:
        gain = sign * float(np.trapezoid(ordered - shuffled, counts / n))
        return Curve(by_value=ordered.tolist(), random=shuffled.tolist(), area_gain=gain)

    return Curves(
        counts=counts.tolist(),
        deletion=curve(payoffs[0, 0], payoffs[0, 1], -1),
        insertion=curve(payoffs[1, 0], payoffs[1, 1], 1),
        evaluations=len(ledger.payoffs) - chosen["held_before"],
    )
