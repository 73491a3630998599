"""Two studies of the same conversations, player by player."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from apportion.errors import RequestError
from apportion.schema.result import Result
from apportion.schema.study import Change, Comparison, Identity
from apportion.studies.means import Extremes, Mean, shared_errors, value_of
from apportion.studies.recurrence import Census, Member, identity_of, places_of, question_of

Pairs = Callable[[], Iterable[tuple[Member, Member]]]


@dataclass
class _Tally:
    identity: Identity
    paired: tuple[Mean, Mean] = field(default_factory=lambda: (Mean(), Mean()))
    alone: tuple[Mean, Mean] = field(default_factory=lambda: (Mean(), Mean()))
    difference: Mean = field(default_factory=Mean)

    def change(self, extremes: Extremes) -> Change:
        paired = self.difference.count > 1
        first, second = self.paired if paired else self.alone
        return Change(
            **dict(self.identity),
            conversations=max(first.count, second.count),
            first=first.value if first.count else None,
            second=second.value if second.count else None,
            difference=self.difference.value if paired else None,
            interval=self.difference.interval(extremes) if paired else None,
        )


def compare(pairs: Pairs) -> Comparison:
    """Each pair is one conversation in the first and the second study. Goes through them twice.

    Raises `RequestError` if they are other conversations, or their values have other units.
    """
    census, count, unlike = Census(), 0, 0
    for first, second in pairs():
        _check_units(first.result, second.result)
        census.add(places_of(first.result.labels) | places_of(second.result.labels))
        count, unlike = count + 1, unlike + _differ(first.result, second.result)
    if 2 * unlike > count:
        cause = f"{unlike} of the {count} conversations have another question in the other study"
        raise RequestError("study", f"{cause}; compare studies of the same conversations, in the same order")
    recurring, tallies, extremes = census.recurring(), dict[str, _Tally](), Extremes()
    for first, second in pairs():
        if not _differ(first.result, second.result):
            extremes.add(_add(first.index, (first.result, second.result), recurring, tallies))
    changes = sorted(
        (one.change(extremes) for one in tallies.values()),
        key=lambda one: (one.difference is None, -abs(one.difference or one.first or one.second or 0)),
    )
    notes = [f"{unlike} conversations are left out, because their questions differ."] if unlike else []
    return Comparison(conversations=count - unlike, players=changes, notes=[*notes, *census.notes])


def _add(
    member: int, results: tuple[Result, Result], recurring: dict[str, int], tallies: dict[str, _Tally]
) -> list[float]:
    """Returns the differences of the players that stand in both."""
    places, errors = [places_of(one.labels) for one in results], list(map(shared_errors, results))
    differences = []
    for key in filter(recurring.__contains__, places[0] | places[1]):
        values = {side: value_of(results[side], places[side][key]) for side in (0, 1) if key in places[side]}
        if key not in tallies:
            side = min(values)
            tallies[key] = _Tally(identity_of(results[side].labels[places[side][key][0]]))
        tally = tallies[key]
        for side, value in values.items():
            tally.alone[side].add(member, value)
        if len(values) == 2:
            for side, value in values.items():
                tally.paired[side].add(member, value)
            shared = math.hypot(*(sum(errors[side][one] for one in places[side][key]) for side in values))
            tally.difference.add(member, values[1] - values[0], shared)
            differences.append(values[1] - values[0])
    return differences


def _differ(first: Result, second: Result) -> bool:
    """A new prompt or model changes players and answers, but not what was asked."""
    questions = question_of(first), question_of(second)
    return all(questions) and questions[0] != questions[1]


def _check_units(first: Result, second: Result) -> None:
    for setting in ("value_fn", "estimand"):
        if (one := getattr(first, setting)) != (other := getattr(second, setting)):
            cause = f"one study's `{setting}` is {one}, and the other's is {other}"
            raise RequestError("study", f"{cause}; set config.explanation.{setting} alike in both")
