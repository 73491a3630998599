"""Which part of its work a job has come to, as its ledger shows."""

from typing import Literal

from apportion import facts
from apportion.games.ledger import Ledger

Stage = Literal["starting", "guiding", "evaluating", "concluding", "curves", "zooming"]


def stage_of(ledger: Ledger) -> Stage:
    if ledger.get(facts.ZOOM):
        return "zooming"
    if facts.CURVES in ledger:
        return "curves"
    if ledger.payoffs:
        method = ledger.get(facts.METHOD)
        done = facts.CLAIMS in ledger or (method and len(ledger.payoffs) >= method["budget"])
        return "concluding" if done else "evaluating"
    return "guiding" if facts.GUIDE_PART in ledger.parts else "starting"
