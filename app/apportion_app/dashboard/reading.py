"""A result's findings, with their charts. Pages call a player a part, and a payoff a score."""

import heapq
import math

from apportion.display.colouring import Part
from apportion.display.findings import Findings
from apportion.display.names import place_of
from apportion.schema.result import Result
from apportion_app.dashboard.charts import Bar, Chart, Plot, bar_chart, curve_plot, waterfall

MOST_BARS = 12
MOST_STEPS = 8
_NAME_LENGTH = 70
_ROUNDING = 1e-9


class Reading(Findings):
    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.gain = result.grand_value - result.base_value
        unexplained = -(result.audit.efficiency_residual or 0.0)
        size = max(abs(self.ranked[0].value), abs(self.gain))
        self.residual = unexplained if abs(unexplained) > _ROUNDING * size else 0.0

    @staticmethod
    def bar(part: Part) -> Bar:
        name = part.name
        return Bar(
            name.within(_NAME_LENGTH), part.value, part.interval, part.unclear, part.number, name.place
        )

    def bars(self) -> Chart:
        return bar_chart([self.bar(part) for part in self.ranked[:MOST_BARS]], len(self.parts))

    def waterfall(self) -> Chart:
        # Folding a single part would hide it and save nothing.
        named = self.ranked[: MOST_STEPS + 1 if len(self.parts) == MOST_STEPS + 1 else MOST_STEPS]
        steps = [self.bar(part) for part in named]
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
                else Bar(f"Message {one.message_index + 1}", one.value, place=one.role)
                for one in self.result.groups.messages
            ]
        )

    def documents(self) -> Chart:
        bars = []
        for one in self.result.groups.documents:
            place = place_of(self.result.labels[one.players[0]])
            bars.append(Bar(place[0].upper() + place[1:], one.value))
        return _largest(bars)

    def themes(self) -> Chart:
        return _largest([Bar(theme.name, theme.value) for theme in self.result.groups.themes])

    def zoomed(self, number: int) -> Chart:
        return _largest([self.bar(part)._replace(part=None, place=None) for part in self.zooms[number]])

    def pairs(self) -> Chart:
        bars = []
        for pair in self.result.interactions or ():
            first, second = (self.bar(self.parts[index]) for index in pair.players)
            bars.append(Bar(first.name, pair.value, part=first.part, place=first.place, partner=second))
        return _largest(bars)

    def plots(self) -> dict[str, Plot]:
        curves = self.result.audit.curves
        if curves is None:
            return {}
        return {name: curve_plot(curves.counts, getattr(curves, name)) for name in ("deletion", "insertion")}


def _largest(bars: list[Bar]) -> Chart:
    """In their own order, unless some must go."""
    shown = bars if len(bars) <= MOST_BARS else heapq.nlargest(MOST_BARS, bars, lambda bar: abs(bar.value))
    return bar_chart(shown, len(bars))
