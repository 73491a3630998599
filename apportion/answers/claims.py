"""Divides an answer into claims: its sentences, and the name and each argument of its tool calls."""

import math
from typing import NotRequired, TypedDict

from apportion.answers.explained import Answer, scored_part
from apportion.answers.visible import reasoning_end
from apportion.prompts.sentences import sentences
from apportion.schema.result import ClaimKind


class Claim(TypedDict):
    """A stretch of the answer that gets a citation."""

    start: int
    end: int
    kind: NotRequired[ClaimKind]
    tool: NotRequired[str]
    argument: NotRequired[str]
    joined: NotRequired[bool]
    """It stands for several neighbours."""


def find_claims(answer: Answer, language: str, most: int) -> list[Claim]:
    """In reading order. Past `most` of them, neighbouring sentences are joined, and then any neighbours."""
    text, prose = answer["text"], _sentences(answer, language)
    called = []
    for call in answer.get("calls", ()):
        start, end = call["name"]
        called.append(Claim(start=start, end=end, kind="tool_name", tool=text[start:end]))
        called += [
            Claim(start=first, end=last, kind="tool_argument", tool=text[start:end], argument=key)
            for (first, last), key in sorted((span, key) for key, span in call["arguments"].items())
        ]
    return _at_most(most, _at_most(max(most - len(called), 1), prose) + called)


def _sentences(answer: Answer, language: str) -> list[Claim]:
    text, (start, end) = answer["text"], scored_part(answer)
    if calls := answer.get("calls"):
        before, opening = text[: calls[0]["name"][0]], answer.get("call_opening", "")
        end = len(before) - len(opening) if before.endswith(opening) else before.rfind("\n") + 1
        # The model's markup before a call claims nothing.
        reply = reasoning_end(text)
        end = min([end, *(at for at, _ in answer.get("markup", ()) if at >= reply)])
    found = [(start + first, start + last) for first, last in sentences(text[start:end], language)]
    # A rule or a fence claims nothing, unless it is all that the answer says.
    worded = [(first, last) for first, last in found if any(map(str.isalnum, text[first:last]))]
    kept = worded if worded or calls else found or [(start, end)]
    return [Claim(start=first, end=last, kind="sentence") for first, last in kept]


def _at_most(most: int, claims: list[Claim]) -> list[Claim]:
    if len(claims) <= most:
        return claims
    size = math.ceil(len(claims) / most)
    runs = (claims[first : first + size] for first in range(0, len(claims), size))
    return [
        Claim(start=run[0]["start"], end=max(one["end"] for one in run), kind="sentence", joined=True)
        for run in runs
    ]
