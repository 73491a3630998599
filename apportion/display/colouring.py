"""One set of values as shades and figures: those for the whole answer, for a claim, or within a part."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from apportion.display.names import Name
from apportion.display.numbers import Digits
from apportion.schema.result import Interval, Label

SHADES = 5
RAISES, LOWERS = (230, 140, 20), (60, 140, 220)
_LEAST_STRENGTH = 0.02
_MOST_PAINTED = 100


@dataclass(frozen=True)
class Part:
    number: int
    """Counted from 1."""
    label: Label
    name: Name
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
        return _tone(self.shade) + (" unclear" if self.unclear else "")

    @property
    def tint(self) -> str:
        """A background on which both dark and light text can be read."""
        return "rgba({}, {}, {}, {:.2f})".format(*RAISES if self.shade > 0 else LOWERS, abs(self.shade) / 8)


class Total(NamedTuple):
    classes: str
    figure: str


class Colouring:
    def __init__(
        self,
        labels: Sequence[Label],
        names: Sequence[Name],
        values: Sequence[float],
        intervals: Sequence[Interval] | None,
        unclear: Collection[int] | None = None,
        *,
        faint: bool = False,
    ) -> None:
        """`faint` keeps to the lightest shade, where even the largest value says little."""
        largest = max(map(abs, values))
        self._stretch = SHADES if faint else 1
        self.digits = Digits(largest)
        if unclear is None:
            unclear = {index for index, (low, high) in enumerate(intervals or ()) if low <= 0 <= high}
        ends: Sequence[Interval | None] = intervals or [None] * len(values)
        self.parts = [
            Part(i + 1, label, name, value, interval, i in unclear, self._shade(value, largest), self.digits)
            for i, (label, name, value, interval) in enumerate(zip(labels, names, values, ends, strict=True))
        ]
        self.ranked = sorted(self.parts, key=lambda part: -abs(part.value))

    @cached_property
    def totals(self) -> dict[int, Total]:
        """Of each document."""
        sums: dict[int, float] = defaultdict(float)
        for part in self.parts:
            if part.label.document is not None:
                sums[part.label.document] += part.value
        largest = max(map(abs, [self.ranked[0].value, *sums.values()]))
        return {
            document: Total(_tone(self._shade(value, largest)), self.digits.signed(value))
            for document, value in sums.items()
        }

    def paint(self) -> dict[str, object]:
        """What a script needs to colour the prompt. It holds no text of the caller's."""
        shaded = [part for part in self.ranked[:_MOST_PAINTED] if part.shade]
        return {"parts": {one.number: (one.classes, one.effect) for one in shaded}, "totals": self.totals}

    def _shade(self, value: float, largest: float) -> int:
        strength = abs(value) / largest / self._stretch if largest else 0
        shade = min(math.ceil(strength * SHADES), SHADES // self._stretch)
        return int(math.copysign(shade, value)) if strength >= _LEAST_STRENGTH else 0


def first_close_pair(ranked: Sequence[Part]) -> tuple[Part, Part] | None:
    """The first neighbours whose difference may be chance, if their errors are independent."""
    for one, other in pairwise(ranked):
        widths = [high - low for low, high in filter(None, (one.interval, other.interval))]
        if abs(one.value - other.value) < math.hypot(*widths) / 2:
            return one, other
    return None


def _tone(shade: int) -> str:
    return f"{'up' if shade > 0 else 'down' if shade < 0 else 'level'}{abs(shade)}"
