"""A result, arranged for a reader. Pages call a player a part, and a payoff a score."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from apportion.schema.result import Citation, Interval, Label, Result, Zoom
from apportion_app.claim_words import remark_on, subject_of
from apportion_app.dashboard.charts import Bar, Chart, Plot, bar_chart, curve_plot, waterfall
from apportion_app.dashboard.numbers import Digits

SHADES = 5
MOST_BARS = 12
MOST_STEPS = 8
MOST_SOURCES = 3
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Part:
    number: int
    """Counted from 1."""
    label: Label
    value: float
    interval: Interval | None
    unclear: bool
    """Whether an estimate cannot be told from zero."""
    shade: int
    """From -SHADES to SHADES."""
    digits: Digits

    @cached_property
    def figures(self) -> list[str]:
        """The value and the ends of its interval, as text."""
        return [self.digits.signed(number) for number in (self.value, *(self.interval or ()))]

    @property
    def effect(self) -> str:
        value, *ends = self.figures
        between = f", probably between {ends[0]} and {ends[1]}" if ends else ""
        return f"Value {value}{between}." + (" It cannot be told from zero." if self.unclear else "")

    @property
    def classes(self) -> str:
        tone = "up" if self.shade > 0 else "down" if self.shade < 0 else "level"
        return f"{tone}{abs(self.shade)}" + (" unclear" if self.unclear else "")

    @property
    def name(self) -> str:
        """A feature's text starts with its name, and adds its value."""
        label = self.label
        return label.name if label.name and (label.spans or label.role) else label.text

    @property
    def bar(self) -> Bar:
        return Bar(self.name, self.value, self.interval, self.unclear, self.number, self.label.role)


@dataclass(frozen=True)
class Claim:
    subject: str
    text: str
    remark: str
    sources: list[Bar]


class Reading:
    def __init__(self, result: Result) -> None:
        self.result = result
        audit = result.audit
        # A full table of a noisy server's payoffs still has errors.
        self.certain = audit.exact and not any(result.standard_errors or ())
        near_zero = set(audit.indistinguishable_from_zero or ())
        # An exact value that the audit cannot tell from zero is zero, whatever rounding left of it.
        values = [0.0 if self.certain and i in near_zero else value for i, value in enumerate(result.values)]
        intervals = self._intervals(result.intervals)
        largest = max(map(abs, values))
        self.digits = Digits(largest)
        unclear = set() if self.certain else near_zero
        self.parts = [
            Part(i + 1, label, value, interval, i in unclear, _shade(value, largest), self.digits)
            for i, (label, value, interval) in enumerate(zip(result.labels, values, intervals, strict=True))
        ]
        self.ranked = sorted(self.parts, key=lambda part: -abs(part.value))
        clear = [part for part in self.ranked if not part.unclear]
        self.raisers = [part for part in clear if part.shade > 0]
        self.lowerers = [part for part in clear if part.shade < 0]
        # Among many parts, some intervals miss zero by chance alone.
        self.mostly_noise = not self.certain and 0 < len(clear) <= len(values) * (
            1 - (result.confidence or 1)
        )
        self.gain = result.grand_value - result.base_value
        unexplained = -(audit.efficiency_residual or 0.0)
        self.residual = unexplained if abs(unexplained) > _ROUNDING * max(largest, abs(self.gain)) else 0.0

    def bars(self) -> Chart:
        return bar_chart([part.bar for part in self.ranked[:MOST_BARS]], len(self.parts))

    def waterfall(self) -> Chart:
        # Folding a single part would hide it and save nothing.
        named = self.ranked[: MOST_STEPS + 1 if len(self.parts) == MOST_STEPS + 1 else MOST_STEPS]
        steps = [part.bar for part in named]
        if others := self.ranked[len(named) :]:
            steps.append(
                Bar(f"{len(others):,} others", math.fsum(one.value for one in others), kind="others")
            )
        if self.residual:
            steps.append(Bar("Residual", self.residual, kind="residual"))
        return waterfall(self.result.base_value, steps, self.result.grand_value)

    def messages(self) -> Chart:
        spans = (span for one in self.result.labels if one.message_index is None for span in one.spans or ())
        in_messages = any(span.message_index is not None for span in spans)
        return _largest(
            [
                Bar("Several messages" if in_messages else "Tools", one.value)
                if one.message_index is None
                else Bar(f"Message {one.message_index + 1}", one.value, role=one.role)
                for one in self.result.groups.messages
            ]
        )

    def documents(self) -> Chart:
        return _largest(
            [
                Bar(f"Document {one.document + 1}" + (f": {one.name}" if one.name else ""), one.value)
                for one in self.result.groups.documents
            ]
        )

    def themes(self) -> Chart:
        return _largest([Bar(theme.name, theme.value) for theme in self.result.groups.themes])

    def zoomed(self, zoom: Zoom) -> Chart:
        intervals: Sequence[Interval | None] = zoom.intervals or [None] * len(zoom.values)
        parts = zip(zoom.labels, zoom.values, intervals, strict=True)
        return _largest([Bar(label.text, value, interval) for label, value, interval in parts])

    def pairs(self) -> Chart:
        bars = []
        for pair in self.result.interactions or ():
            first, second = (self.parts[index].name for index in pair.players)
            bars.append(Bar(first, pair.value, partner=second))
        return _largest(bars)

    def claims(self) -> list[Claim]:
        return [
            Claim(subject_of(one), one.text, remark_on(one) if one.support else "", self._sources(one))
            for one in self.result.citations or ()
        ]

    def _sources(self, citation: Citation) -> list[Bar]:
        """A result of 0.1.0 names no sources, so the parts that did most stand in for them."""
        values, intervals, bars = citation.values, self._intervals(citation.intervals), []
        named = range(len(values)) if citation.sources is None else citation.sources
        for index in heapq.nlargest(MOST_SOURCES, named, values.__getitem__):
            value, interval = values[index], intervals[index]
            if value > 0:
                unclear = interval is not None and interval[0] <= 0
                bars.append(self.parts[index].bar._replace(value=value, interval=interval, unclear=unclear))
        return bars

    def plots(self) -> dict[str, Plot]:
        curves = self.result.audit.curves
        if curves is None:
            return {}
        return {name: curve_plot(curves.counts, getattr(curves, name)) for name in ("deletion", "insertion")}

    def _intervals(self, intervals: list[Interval] | None) -> Sequence[Interval | None]:
        return [None] * len(self.result.values) if self.certain or not intervals else intervals


def _shade(value: float, largest: float) -> int:
    """Anything from a fiftieth of the largest value up gets some colour."""
    strength = abs(value) / largest if largest else 0
    return int(math.copysign(math.ceil(strength * SHADES), value)) if strength >= 0.02 else 0


def _largest(bars: list[Bar]) -> Chart:
    """In their own order, unless some must go."""
    shown = bars if len(bars) <= MOST_BARS else heapq.nlargest(MOST_BARS, bars, lambda bar: abs(bar.value))
    return bar_chart(shown, len(bars))
