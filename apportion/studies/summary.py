"""What the members of a study say of each player that recurs."""

import heapq
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from apportion.schema.result import Result
from apportion.schema.study import Example, Identity, RecurringPlayer, Summary
from apportion.studies import cut
from apportion.studies.losses import allowed_losses, stakes_of
from apportion.studies.means import Extremes, Mean, shared_errors, value_of
from apportion.studies.recurrence import Census, Member, identity_of, places_of, question_of, tokens_of

T = TypeVar("T")
_EXAMPLES = 3
_QUOTED_CHARACTERS = 200
# A rarer player would stand in too little of the sample that checks the cut.
_CANDIDATE_SHARE = 0.1


class _Largest(Generic[T]):
    def __init__(self, count: int) -> None:
        self._count = count
        self._heap: list[tuple[float, int, T]] = []

    def offer(self, size: float, member: int, item: T) -> None:
        (heapq.heappush if len(self._heap) < self._count else heapq.heappushpop)(
            self._heap, (size, -member, item)
        )

    @property
    def items(self) -> list[T]:
        return [item for *_, item in sorted(self._heap, reverse=True)]


@dataclass
class _Tally:
    identity: Identity
    mean: Mean = field(default_factory=Mean)
    tokens: float = 0.0
    source_in: int | None = None
    examples: _Largest[tuple[float, Example]] = field(default_factory=lambda: _Largest(_EXAMPLES))
    suspects: _Largest[cut.Case] = field(default_factory=lambda: _Largest(cut.SUSPECTS))

    def player(self, extremes: Extremes) -> RecurringPlayer:
        return RecurringPlayer(
            **dict(self.identity),
            conversations=self.mean.count,
            mean=self.mean.value,
            interval=self.mean.interval(extremes),
            source_in=self.source_in,
            tokens=max(round(self.tokens / self.mean.count), 1),
            examples=[one.model_copy(update={"value": value}) for value, one in self.examples.items],
        )


def summarize(members: Callable[[], Iterable[Member]]) -> tuple[Summary, cut.Inquiry]:
    """Goes through the members twice, in bounded memory. The cut is yet to be checked."""
    census, count = Census(), 0
    for member in members():
        census.add(places_of(member.result.labels))
        count += 1
    recurring = census.recurring()
    least = max(cut.LEAST_CONVERSATIONS, _CANDIDATE_SHARE * count)
    candidates = [key for key in recurring if recurring[key] >= least][: cut.MOST_CANDIDATES]
    tallies = _Tallies(set(recurring), set(candidates))
    for member in members():
        tallies.add(member)
    summary = tallies.summary(census.notes)
    return summary, tallies.inquiry(summary)


class _Tallies:
    def __init__(self, recurring: set[str], candidates: set[str]) -> None:
        self._recurring, self._candidates = recurring, candidates
        self._tallies: dict[str, _Tally] = {}
        self._extremes, self._gain = Extremes(), Mean()
        self._sample: _Largest[cut.Case] = _Largest(cut.SAMPLE)
        self._last: Result | None = None
        self._stand_ins = 0

    def add(self, member: Member) -> None:
        result = self._last = member.result
        places = {key: its for key, its in places_of(result.labels).items() if key in self._recurring}
        self._extremes.add(result.values)
        self._gain.add(member.index, abs(result.grand_value - result.base_value))
        self._stand_ins += bool(result.stand_in)
        errors, example = shared_errors(result), _example(member)
        sources = {player for claim in result.citations or () for player in claim.sources or ()}
        for key, its in places.items():
            if key not in self._tallies:
                self._tallies[key] = _Tally(identity_of(result.labels[its[0]]))
            tally, value = self._tallies[key], value_of(result, its)
            tally.mean.add(member.index, value, sum(errors[player] for player in its))
            tally.tokens += sum(tokens_of(result.labels[player].text) for player in its)
            tally.examples.offer(abs(value), member.index, (value, example))
            if result.citations is not None:
                tally.source_in = (tally.source_in or 0) + (not sources.isdisjoint(its))
        self._offer_case(member, {key: its for key, its in places.items() if key in self._candidates})

    def _offer_case(self, member: Member, places: dict[str, list[int]]) -> None:
        rows = stakes_of(member.result)
        stakes = {key: float(rows[:, its].sum(axis=1).max()) for key, its in places.items()}
        case = cut.Case(member=member.index, places=places, stakes=stakes)
        # By its place alone, so that two studies of the same conversations check the same ones.
        self._sample.offer(zlib.crc32(str(member.index).encode()), member.index, case)
        for key, stake in stakes.items():
            self._tallies[key].suspects.offer(stake, member.index, case)

    def summary(self, notes: list[str]) -> Summary:
        players = [one.player(self._extremes) for one in self._tallies.values() if one.mean.count > 1]
        if self._stand_ins:
            notes = [
                *notes,
                f"Another model wrote {self._stand_ins} of the answers. It may need other players.",
            ]
        if self._last and not players:
            notes = [*notes, "No player stands in two conversations."]
        return Summary(
            conversations=self._gain.count,
            value_fn=self._last and self._last.value_fn,
            estimand=self._last and self._last.estimand,
            players=sorted(players, key=lambda one: -one.mean),
            notes=notes,
        )

    def inquiry(self, summary: Summary) -> cut.Inquiry:
        # The order owes nothing to the values, whose noise would otherwise choose between two duplicates.
        ordered = sorted(summary.players, key=lambda one: (-one.tokens, -len(one.text), one.key))
        candidates = [one.key for one in ordered if one.key in self._candidates and one.role != "assistant"]
        cases = {case.member: case for key in candidates for case in self._tallies[key].suspects.items}
        cases |= {case.member: case.model_copy(update={"sampled": True}) for case in self._sample.items}
        allowed = allowed_losses(summary.value_fn, self._gain.value)
        return cut.begin(candidates, [cases[member] for member in sorted(cases)], allowed)


def _example(member: Member) -> Example:
    question, answer = question_of(member.result), member.result.answer
    return Example(
        member=member.index,
        job_id=member.job_id,
        value=0.0,
        question=question and question[:_QUOTED_CHARACTERS],
        answer=answer and answer[:_QUOTED_CHARACTERS],
    )
