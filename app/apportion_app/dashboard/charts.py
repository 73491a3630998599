"""The geometry of charts, in percent of their width and height, so that they fit any screen."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from apportion.display.numbers import Digits
from apportion.schema.result import Curve, Interval

_MOST_GAPS = 4
_THINNEST = 0.3
_SHORT_NAME = 30


class Scale:
    """An axis that holds the given values with a margin, and has round ticks."""

    def __init__(self, values: Iterable[float]) -> None:
        ordered = sorted(values)
        low, high = ordered[0], ordered[-1]
        # Floats cannot resolve an axis that is narrow for its distance from zero.
        margin = max((high - low) / 25, abs(high) * 1e-12, 1e-300) if high > low else abs(high) / 2 or 1.0
        self._low, self._span = low - margin, high - low + 2 * margin
        power = 10.0 ** math.floor(math.log10(self._span / _MOST_GAPS))
        step = next(size * power for size in (1, 2, 5, 10) if size * power * (_MOST_GAPS + 1) >= self._span)
        multiples = range(math.ceil(self._low / step), math.floor((high + margin) / step) + 1)
        digits = Digits(step, significant=1)
        self.ticks = [(self.at(count * step), digits.plain(count * step)) for count in multiples]

    def at(self, value: float) -> float:
        return round((value - self._low) / self._span * 100, 2)


class Bar(NamedTuple):
    name: str
    value: float
    interval: Interval | None = None
    unclear: bool = False
    part: int | None = None
    place: str | None = None
    partner: "Bar | None" = None
    kind: Literal["value", "others", "residual", "total"] = "value"


class Row(NamedTuple):
    bar: Bar
    start: float
    end: float
    whisker: tuple[float, float] | None = None

    @property
    def left(self) -> float:
        return min(self.start, self.end)

    @property
    def width(self) -> float:
        return max(round(abs(self.end - self.start), 2), _THINNEST) if self.bar.value else 0


class Chart(NamedTuple):
    rows: list[Row]
    scale: Scale
    digits: Digits
    left_out: int = 0

    @property
    def has_long_names(self) -> bool:
        return any(len(row.bar.name) > _SHORT_NAME for row in self.rows)


class Plot(NamedTuple):
    by_value: list[tuple[tuple[float, float], tuple[float, float]]]
    """Segments, since SVG takes percentages in a line but not in a polyline."""
    random: list[tuple[tuple[float, float], tuple[float, float]]]
    scale: Scale
    area_gain: float


def bar_chart(bars: Sequence[Bar], out_of: int) -> Chart:
    scale = Scale([0, *(end for bar in bars for end in (bar.value, *(bar.interval or ())))])
    rows = []
    for bar in bars:
        whisker = (scale.at(bar.interval[0]), scale.at(bar.interval[1])) if bar.interval else None
        rows.append(Row(bar, scale.at(0), scale.at(bar.value), whisker))
    return Chart(rows, scale, _digits(bars), out_of - len(bars))


def waterfall(base: float, steps: Sequence[Bar], grand: float) -> Chart:
    levels = [base]
    for step in steps:
        levels.append(levels[-1] + step.value)
    scale = Scale([*levels, grand])
    places = pairwise(map(scale.at, levels))
    rows = [
        Row(Bar("With no parts", base, kind="total"), scale.at(base), scale.at(base)),
        *(Row(step, start, end) for step, (start, end) in zip(steps, places, strict=True)),
        Row(Bar("With all parts", grand, kind="total"), scale.at(grand), scale.at(grand)),
    ]
    return Chart(rows, scale, _digits([step for step in steps if step.part]))


def curve_plot(counts: Sequence[int], curve: Curve) -> Plot:
    scale = Scale([*curve.by_value, *curve.random])
    across = [round(count / counts[-1] * 100, 2) for count in counts]
    by_value, random = (
        list(pairwise((x, round(100 - scale.at(payoff), 2)) for x, payoff in zip(across, line, strict=True)))
        for line in (curve.by_value, curve.random)
    )
    return Plot(by_value, random, scale, curve.area_gain)


def _digits(bars: Sequence[Bar]) -> Digits:
    return Digits(max((abs(bar.value) for bar in bars), default=0))
