"""What a result says: its parts in order, and each claim with its sources."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from apportion.display.claim_words import remark_on, subject_of
from apportion.display.colouring import Colouring, Part, first_close_pair
from apportion.display.names import names_of
from apportion.schema.result import Citation, Interval, Result

MOST_NAMED = 3


@dataclass(frozen=True)
class Claim:
    citation: Citation
    colouring: Colouring
    sources: list[Part]

    @property
    def subject(self) -> str:
        return subject_of(self.citation)

    @property
    def remark(self) -> str:
        return remark_on(self.citation) if self.citation.support or not self.sources else ""

    @property
    def order_is_uncertain(self) -> bool:
        return first_close_pair(self.sources[:2]) is not None

    def paint(self) -> dict[str, object]:
        found = {"sources": [part.number for part in self.sources], "support": self.citation.support}
        return self.colouring.paint() | found


class Findings:
    def __init__(self, result: Result) -> None:
        self.result, audit = result, result.audit
        # A full table of a noisy server's payoffs still has errors.
        self.certain = audit.exact and not any(result.standard_errors or ())
        self._names = names_of(result.labels)
        near_zero = set(audit.indistinguishable_from_zero or ())
        # An exact value that the audit cannot tell from zero is zero, whatever rounding left of it.
        values = [0.0 if self.certain and i in near_zero else value for i, value in enumerate(result.values)]
        unclear = set() if self.certain else near_zero
        self.whole = Colouring(result.labels, self._names, values, self._sampled(result.intervals), unclear)
        self.parts, self.ranked, self.digits = self.whole.parts, self.whole.ranked, self.whole.digits
        clear = [part for part in self.ranked if not part.unclear]
        self.raisers = [part for part in clear if part.shade > 0]
        self.lowerers = [part for part in clear if part.shade < 0]
        # Among many parts, some intervals miss zero by chance alone.
        by_chance = len(values) * (1 - (result.confidence or 1))
        self.mostly_noise = not self.certain and 0 < len(clear) <= by_chance

    @property
    def outcome(self) -> str:
        """The word for what is explained."""
        if self.result.answer is None or self.result.value_fn == "score":
            return "score"
        return "label" if self.result.value_fn in ("log_odds", "probability") else "answer"

    @property
    def close_pair(self) -> tuple[Part, Part] | None:
        """One of the parts that raise the score most, and the next, which may be the stronger."""
        rising = [part for part in self.ranked if part.shade > 0]
        return first_close_pair(rising[: min(len(self.raisers), MOST_NAMED) + 1])

    @cached_property
    def claims(self) -> list[Claim]:
        return list(map(self.claim, self.result.citations or ()))

    @property
    def unsourced(self) -> list[int]:
        """The numbers of the claims that nothing in the prompt supports."""
        return [number for number, one in enumerate(self.claims, 1) if one.citation.support == "none"]

    def claim(self, citation: Citation) -> Claim:
        values, named = citation.values, citation.sources
        if named is None:
            # A result of 0.1.0 names no sources, so the parts that did most stand in for them.
            strongest = heapq.nlargest(MOST_NAMED, range(len(values)), values.__getitem__)
            named = [index for index in strongest if values[index] > 0]
        intervals = self._sampled(citation.intervals)
        colouring = Colouring(self.result.labels, self._names, values, intervals, faint=not named)
        return Claim(citation, colouring, [colouring.parts[index] for index in named])

    @cached_property
    def cited_by(self) -> dict[int, list[int]]:
        """For a part's number, those of the claims whose source it is."""
        found = defaultdict(list)
        for number, claim in enumerate(self.claims, 1):
            for part in claim.sources:
                found[part.number].append(number)
        return dict(found)

    def claims_citing(self, parts: Iterable[Part]) -> list[int]:
        return sorted({claim for part in parts for claim in self.cited_by.get(part.number, ())})

    @cached_property
    def zooms(self) -> dict[int, list[Part]]:
        """For a part's number, the parts within it."""
        return {
            one.player + 1: Colouring(
                one.labels, names_of(one.labels), one.values, _wide(one.intervals)
            ).parts
            for one in self.result.zoom or ()
        }

    def _sampled(self, intervals: list[Interval] | None) -> list[Interval] | None:
        return None if self.certain else intervals


def _wide(intervals: list[Interval] | None) -> list[Interval] | None:
    """Exact values have intervals of no width."""
    return intervals if any(low < high for low, high in intervals or ()) else None
