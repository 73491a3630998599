"""The interval of a mean over conversations, on games whose mean values are known."""

import numpy as np
import pytest

from apportion.games.aggregators import ShapleyAggregator
from apportion.games.estimators.exact import exact_values
from apportion.games.toolbox.subsets import all_coalitions
from apportion.studies.means import Extremes, Mean, block_of

N = 6
ASKED = [0.45, 0.3, 0.15, 0.07, 0.03]
"""How often each player holds the answer. The last one only stands in for the first."""
PRESENT = all_coalitions(N)
TABLES = np.array(
    [
        (PRESENT[:, asked] | (PRESENT[:, -1] & (asked == 0))) * (2 - PRESENT.mean(axis=1))
        + 0.8 * PRESENT[:, :3].any(axis=1) * PRESENT[:, 3:].any(axis=1) * PRESENT[:, 1::2].any(axis=1)
        for asked in range(len(ASKED))
    ]
)
TRUTH = ASKED @ np.array([exact_values(table, ShapleyAggregator()) for table in TABLES])


def walked(tables, orders):
    """Each game's values from one order, forwards and backwards."""
    values = np.zeros(orders.shape)
    for order in (orders, orders[:, ::-1]):
        payoffs = np.take_along_axis(tables, np.cumsum(1 << order, axis=1), axis=1)
        values += np.take_along_axis(np.diff(payoffs, prepend=0.0), order.argsort(), axis=1) / 2
    return values


def intervals(count, rng, bias=0.0):
    tables = TABLES[rng.choice(len(ASKED), count, p=ASKED)] * rng.gamma(9, 1 / 9, (count, 1))
    orders = rng.random((count, N)).argsort()[[block_of(member).start for member in range(count)]]
    means, extremes = [Mean() for _ in range(N)], Extremes()
    for member, values in enumerate((walked(tables, orders) + rng.normal(0, bias, N)).tolist()):
        extremes.add(values)
        for mean, value in zip(means, values, strict=True):
            mean.add(member, value, shared_error=1.96 * bias)
    return [mean.interval(extremes) for mean in means]


@pytest.mark.parametrize(
    ("count", "studies", "bias"), [(10, 200, 0), (40, 200, 0), (400, 60, 0), (100, 100, 0.2)]
)
def test_intervals_cover_the_mean_of_every_player(count, studies, bias):
    rng = np.random.default_rng(count)
    low, high = np.moveaxis([intervals(count, rng, bias) for _ in range(studies)], -1, 0)
    covered = (low <= TRUTH) & (high >= TRUTH)
    assert covered.mean() > 0.92
    assert covered.mean(axis=0).min() > 0.88
    if not bias:
        assert np.mean(high - low) / 2 < 3.5 * np.sqrt(np.mean(((high + low) / 2 - TRUTH) ** 2))


def test_members_that_share_their_draws_count_as_one():
    alike, apart = Mean(), Mean()
    for member in range(320, 640):
        alike.add(member, member // 16 % 2)
        apart.add(member, member % 2)
    assert np.ptp(alike.interval(Extremes())) > 4 * np.ptp(apart.interval(Extremes()))
