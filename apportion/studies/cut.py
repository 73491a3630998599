"""Finds the recurring players that can go together, by scoring conversations without them.

The members' values only say where to look. Every verdict rests on checks, which are ordinary jobs:

1. `alone`: each candidate is removed where it mattered most.
2. `in_turn`: the rest are removed one after another where they may do most harm. Of two that replace
   each other, the second takes the loss.
3. `together`: the rest are removed at once throughout the sample. If that loses too much, back to 2.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from typing import Literal

import numpy as np
from pydantic import BaseModel

from apportion.games.aggregators import Floats
from apportion.schema.result import Result
from apportion.schema.study import Cut, CutStatus, Losses, Reason, Summary
from apportion.studies.losses import stakes_of

LEAST_CONVERSATIONS = 8
"""That must be scored without a player before it is called safe."""
SAMPLE, SUSPECTS, MOST_CANDIDATES = 100, 5, 200
MOST_ATTEMPTS = 3
ALONE_IN, IN_TURN_IN, MOST_STEPS = 2, 6, 12


class Case(BaseModel):
    """A conversation that may be checked. Its mappings are by the keys of the candidates in it."""

    member: int
    places: dict[str, list[int]]
    stakes: dict[str, float]
    sampled: bool = False
    """Whether it was drawn at random, and not for a candidate's stake in it."""


Scored = Sequence[tuple[Case, Floats]]
"""Cases, each with what its check lost."""


@dataclass(frozen=True)
class Check:
    member: int
    steps: list[list[int]]
    cumulative: bool = False


class Inquiry(BaseModel):
    """How far the checks have come. It holds digests and numbers, and no text."""

    candidates: list[str]
    """Those still proposed, the longest first."""
    cases: list[Case]
    allowed: Losses
    stage: Literal["alone", "in_turn", "together"] = "alone"
    status: CutStatus = "unchecked"
    kept: dict[str, Reason] = {}
    attempts: int = 0
    failed_checks: int = 0
    harms: dict[int, float] = {}
    """By member, in the last check of all candidates together."""
    lost: Losses | None = None

    @property
    def checks(self) -> list[Check]:
        """The next round of jobs, at most one for a member. There are none once the inquiry has ended."""
        if self.status != "unchecked":
            return []
        if self.stage == "alone":
            return _alone(self)
        if self.stage == "in_turn":
            return _in_turn(self)
        return [Check(case.member, [_places(case, self.candidates)]) for case in _sample(self)]


def begin(candidates: list[str], cases: list[Case], allowed: Losses) -> Inquiry:
    return _settled(Inquiry(candidates=candidates, cases=cases, allowed=allowed))


def advance(inquiry: Inquiry, results: Mapping[int, Result]) -> Inquiry:
    """After a round of `checks`, with the result of each that succeeded by its member."""
    inquiry, asked = inquiry.model_copy(deep=True), {check.member for check in inquiry.checks}
    scored = [
        (one, stakes_of(results[one.member])) for one in inquiry.cases if one.member in asked & {*results}
    ]
    proposed = len(inquiry.candidates)
    _give_up_on(inquiry, asked - {*results})
    if inquiry.stage == "together":
        _judge(inquiry, scored, as_proposed=len(inquiry.candidates) == proposed)
    else:
        _keep_harmful(inquiry, scored)
        if inquiry.lost:
            _keep_costliest(inquiry, scored, inquiry.lost)
        inquiry.stage = "in_turn" if inquiry.stage == "alone" else "together"
    return _settled(inquiry)


def with_cut(summary: Summary, inquiry: Inquiry) -> Summary:
    safe = set(inquiry.candidates if inquiry.status == "passed" else ())
    players = [
        one.model_copy(update={"safe_to_cut": True, "kept_because": None})
        if one.key in safe
        else one.model_copy(update={"kept_because": inquiry.kept.get(one.key, "unchecked")})
        for one in summary.players
    ]
    saved = sum(one.tokens * one.conversations for one in players if one.safe_to_cut)
    cut = Cut(
        status=inquiry.status,
        players=[index for index, one in enumerate(players) if one.safe_to_cut],
        tokens=round(saved / max(summary.conversations, 1)),
        conversations=len(inquiry.harms),
        lost=inquiry.lost,
        allowed=inquiry.allowed,
    )
    notes = summary.notes
    if failed := inquiry.failed_checks:
        notes = [*notes, f"{failed} of the jobs that check the cut failed or could not be made."]
    return summary.model_copy(update={"players": players, "cut": cut, "notes": notes})


def _settled(inquiry: Inquiry) -> Inquiry:
    """It has either checks to run, or ended."""
    if inquiry.status == "unchecked":
        _give_up_on(inquiry, set())
        if not inquiry.candidates:
            inquiry.status = "failed" if inquiry.failed_checks else "nothing"
        elif inquiry.stage != "together" and not inquiry.checks:
            return advance(inquiry, {})
    return inquiry


def _alone(inquiry: Inquiry) -> list[Check]:
    steps: dict[int, list[list[int]]] = {}
    for key in inquiry.candidates:
        for case in _at_stake(inquiry, key)[:ALONE_IN]:
            steps.setdefault(case.member, []).append(case.places[key])
    return [Check(member, steps[member]) for member in sorted(steps)]


def _in_turn(inquiry: Inquiry) -> list[Check]:
    # What mattered in a conversation, and yet could go alone, has a stand-in.
    feared = inquiry.harms or {
        case.member: case.stakes[key] for key in inquiry.candidates for case in _at_stake(inquiry, key)[:1]
    }
    cases = [case for case in _sample(inquiry) if case.member in feared]
    harmed, checks = sum(harm > inquiry.allowed.worst for harm in inquiry.harms.values()), []
    for case in sorted(cases, key=lambda case: -feared[case.member])[: max(harmed, IN_TURN_IN)]:
        present = [key for key in inquiry.candidates if key in case.places]
        apart = sorted(present, key=case.stakes.__getitem__)[-MOST_STEPS:]
        steps = [_places(case, {*present} - {*apart}), *(case.places[key] for key in present if key in apart)]
        checks.append(Check(case.member, list(filter(None, steps)), cumulative=True))
    return sorted(checks, key=lambda check: check.member)


def _sample(inquiry: Inquiry) -> list[Case]:
    suspects = {case.member for key in inquiry.candidates for case in _suspects(inquiry, key)}
    chosen = (case for case in inquiry.cases if case.sampled or case.member in suspects)
    return [case for case in chosen if _places(case, inquiry.candidates)]


def _suspects(inquiry: Inquiry, key: str) -> list[Case]:
    holding = (case for case in inquiry.cases if key in case.stakes)
    return sorted(holding, key=lambda case: -case.stakes[key])[:SUSPECTS]


def _at_stake(inquiry: Inquiry, key: str) -> list[Case]:
    return [case for case in _suspects(inquiry, key) if _matters(inquiry, case, key)]


def _matters(inquiry: Inquiry, case: Case, key: str) -> bool:
    """Two that replace each other have half of their worth each."""
    return case.stakes[key] > inquiry.allowed.worst / 2


def _keep_harmful(inquiry: Inquiry, scored: Scored) -> None:
    """Those whose own step lost too much."""
    for case, losses in scored:
        for key in inquiry.candidates:
            if _harm(case, losses, [key]) > inquiry.allowed.worst:
                passed_alone = inquiry.stage == "in_turn" and _matters(inquiry, case, key)
                _keep(inquiry, [key], "replaces" if passed_alone else "needed")


def _keep_costliest(inquiry: Inquiry, scored: Scored, lost: Losses) -> None:
    """Until the others lose no more than is allowed. One conversation alone would blame by chance."""
    shares = {
        key: sum(losses[0, _places(case, [key])].sum() for case, losses in scored)
        for key in chain.from_iterable(case.places for case, _ in scored)
    }
    allowed, total = inquiry.allowed, sum(shares.values())
    while left := [key for key in inquiry.candidates if key in shares]:
        harmed = [(case, losses) for case, losses in scored if _harm(case, losses, left) > allowed.worst]
        if harmed:
            left = [key for key in left if any(_harm(*one, [key]) > 0 for one in harmed)]
        elif not lost.mean * sum(map(shares.__getitem__, left)) > allowed.mean * total > 0:
            return
        _keep(inquiry, [max(left, key=shares.__getitem__)], "adds_up")


def _judge(inquiry: Inquiry, scored: Scored, as_proposed: bool) -> None:
    inquiry.attempts += 1
    inquiry.harms = {case.member: _harm(case, losses, case.places) for case, losses in scored}
    if scored:
        at_random = [losses for case, losses in scored if case.sampled] or [one for _, one in scored]
        mean = fmean(losses[0].sum() for losses in at_random)
        inquiry.lost = lost = Losses(mean=mean, worst=max(inquiry.harms.values()))
        if lost.mean > inquiry.allowed.mean or lost.worst > inquiry.allowed.worst:
            inquiry.stage = "in_turn"
        elif as_proposed:
            inquiry.status = "passed"
            return
    if inquiry.attempts == MOST_ATTEMPTS or not scored:
        inquiry.status = "failed"


def _give_up_on(inquiry: Inquiry, members: set[int]) -> None:
    """Their checks failed. What may matter there, or now stands in too few cases, cannot be called safe."""
    for case in inquiry.cases:
        if case.member in members:
            _keep(inquiry, [key for key in case.stakes if _matters(inquiry, case, key)], "unchecked")
    inquiry.failed_checks += len(members)
    inquiry.cases = [case for case in inquiry.cases if case.member not in members]
    sample = _sample(inquiry)
    rare = [
        key for key in inquiry.candidates if sum(key in one.places for one in sample) < LEAST_CONVERSATIONS
    ]
    _keep(inquiry, rare, "unchecked")


def _keep(inquiry: Inquiry, keys: Sequence[str], reason: Reason) -> None:
    inquiry.kept |= {key: reason for key in keys if key in inquiry.candidates}
    inquiry.candidates = [key for key in inquiry.candidates if key not in keys]


def _harm(case: Case, losses: Floats, keys: Iterable[str]) -> float:
    """The most that the answer or any claim of it lost with these players."""
    return float(np.max(losses[:, _places(case, keys)].sum(axis=1)))


def _places(case: Case, keys: Iterable[str]) -> list[int]:
    return sorted(place for key in keys for place in case.places.get(key, ()))
