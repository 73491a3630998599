"""Deletion and insertion curves: do the highest values move the payoff faster than a random order does?"""

import numpy as np

from apportion import facts
from apportion.games.aggregators import Floats, Integers
from apportion.games.driver import Game, evaluate
from apportion.games.ledger import Ledger, pack
from apportion.schema.result import Curve, Curves

_STEPS = 16


def curve_evaluations(n: int) -> int:
    """Two curves in two orders, without the ends, which every job has."""
    return 4 * (min(n, _STEPS) - 1)


def measure_curves(values: Floats, seed: int, game: Game, ledger: Ledger) -> None:
    n = len(values)

    def choose() -> facts.CurveOrders:
        by_value = np.argsort(-values, kind="stable").tolist()
        shuffled = np.random.default_rng(seed).permutation(n).tolist()
        return {"by_value": by_value, "random": shuffled, "held_before": len(ledger.payoffs)}

    evaluate(game, _keys(ledger.once(facts.CURVES, choose)), n, ledger)


def recorded_curves(n: int, ledger: Ledger) -> Curves:
    chosen, counts = ledger[facts.CURVES], _counts(n)
    payoffs = np.reshape([ledger.payoffs[key] for key in _keys(chosen)], (2, 2, -1))

    def curve(ordered: Floats, shuffled: Floats, sign: int) -> Curve:
        gain = sign * float(np.trapezoid(ordered - shuffled, counts / n))
        return Curve(by_value=ordered.tolist(), random=shuffled.tolist(), area_gain=gain)

    return Curves(
        counts=counts.tolist(),
        deletion=curve(payoffs[0, 0], payoffs[0, 1], -1),
        insertion=curve(payoffs[1, 0], payoffs[1, 1], 1),
        evaluations=len(ledger.payoffs) - chosen["held_before"],
    )


def _counts(n: int) -> Integers:
    return np.linspace(0, n, min(n, _STEPS) + 1).round().astype(int)


def _keys(chosen: facts.CurveOrders) -> list[bytes]:
    orders = (chosen["by_value"], chosen["random"])
    by_value, random = (np.argsort(order) < _counts(len(order))[:, None] for order in orders)
    return pack(np.concatenate([~by_value, ~random, by_value, random]))
