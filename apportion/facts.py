"""What a run finds out once and keeps in its ledger. Released names and keys never change their meaning."""

import hashlib
import json
from typing import Any, NotRequired, TypedDict

from apportion.answers.claims import Claim
from apportion.answers.explained import Answer
from apportion.budgets import Allotment
from apportion.catalog import Encoders
from apportion.games.ledger import Fact
from apportion.schema.result import GuideKind
from apportion.values.base import Output


class Method(TypedDict):
    estimator: str
    version: int
    players: int
    budget: int
    estimand: str
    estimand_options: dict[str, float]
    options: dict[str, Any]
    interactions: int
    top_k: int
    stop: dict[str, Any] | None
    unions: NotRequired[list[int]]


class Target(TypedDict):
    """Which number of a prediction endpoint's reply is explained."""

    output: str | None
    column: int | None
    on_request: bool
    """The server computes this output only if the request names it."""
    note: str | None


class Guide(TypedDict):
    kind: GuideKind
    token_offsets: list[int]
    """Of the scored answer, as the guide's outputs divide it."""


class Zoomed(TypedDict):
    player: int
    labels: list[dict[str, Any]]


class CurveOrders(TypedDict):
    by_value: list[int]
    random: list[int]
    held_before: int
    """How many coalitions the ledger held before the curves."""


GUIDE_PART = "guide"
METHOD = Fact[Method]("method")
MODEL = Fact[dict[str, Any]]("model", kept_with="outputs")
ANSWER = Fact[Answer]("answer", kept_with="outputs")
CLAIMS = Fact[list[Claim]]("claims", kept_with="outputs")
BARE = Fact[Output]("bare", kept_with="outputs")
"""The scores with no player, and without the question or any other fixed text."""
ENCODERS = {
    name: Fact[dict[str, Any]](f"{name} encoder", kept_with="payoffs") for name in Encoders.model_fields
}
GUIDE_MODEL = Fact[dict[str, Any]]("guide model", kept_with="outputs")
"""The declared model whose frozen keys guided a server's job."""
JUDGE = Fact[dict[str, Any]]("judge", kept_with="payoffs")
JUDGE_PART = "judge"
UNDECIDED = Fact[bool]("undecided", kept_with="payoffs")
"""Present if the judge answered neither yes nor no about some reply."""
REPEATS = Fact[list[Output]]("repeats", kept_with="payoffs")
"""Further outputs for the full prompt, which show a server's noise."""
REPEAT_PAYOFFS = Fact[list[float]]("repeat payoffs", kept_with="payoffs")
TOKENS_READ = (Fact[int]("tokens read with little filler"), Fact[int]("tokens read with much filler"))
"""What a server counted of the full prompt, which shows whether it cuts it."""
TARGET = Fact[Target]("target", kept_with="payoffs")
GUIDE = Fact[Guide]("guide", kept_with="outputs")
"""In the part of a ledger that is named `GUIDE_PART`, as is `ALLOTMENT`."""
ALLOTMENT = Fact[Allotment]("allotment")
ZOOM = Fact[list[Zoomed]]("zoom")
"""The players whose parts, in this order, play the game in the ledger's `ZOOM_PART`."""
ZOOM_PART = "zoom"
CURVES = Fact[CurveOrders]("curves")
INHERITED = Fact[dict[str, Output]]("inherited")
"""A parent job's outputs by coalition, to be valued again."""
CLOSED_SAMPLE = Fact[dict[str, bool]]("sample")
"""Present when the rounds are a parent job's, and nothing more is drawn."""


def repeat(number: int) -> Fact[Output]:
    """One of `REPEATS`, saved as it arrives: a rate limit may never let all of them through together."""
    return Fact[Output](f"repeat {number}")


def reply(coalition: bytes) -> Fact[Output]:
    """In the `JUDGE_PART`: an output that is saved while it waits for its verdict."""
    return Fact[Output](f"reply {coalition.hex()}")


def verdict(question: str, reply: str) -> Fact[Output]:
    """In the `JUDGE_PART`: the judge's scores of yes and of no, or what it wrote."""
    return Fact[Output](f"verdict {hashlib.sha256(json.dumps([question, reply]).encode()).hexdigest()}")


def every_fact() -> list[Fact[Any]]:
    return [*(one for one in globals().values() if isinstance(one, Fact)), *ENCODERS.values()]
