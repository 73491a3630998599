"""A classifier's classes, and the one that a logged label names."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypedDict

from apportion.answers.labels import matching_labels

_MOST_LISTED = 20
_SEPARATOR = re.compile(r"[,;|\n]")
_INDEX = re.compile(r"(?:label_)?(\d{1,6})", re.IGNORECASE)


class Head(TypedDict):
    labels: list[str]
    """In the order of the model's outputs."""
    kind: Literal["one_of", "any_of", "score"]
    """Whether the outputs go through a softmax, each through a sigmoid, or stand as they are."""


def head_of(config: Mapping[str, Any]) -> Head:
    """From a model's own config. transformers saves no names for two unnamed classes."""
    named = config.get("id2label") or {n: f"LABEL_{n}" for n in range(config.get("num_labels", 2))}
    labels, problem = [str(named[key]) for key in sorted(named, key=int)], config.get("problem_type")
    if len(labels) == 1 or problem == "regression":
        return Head(labels=labels, kind="score")
    return Head(labels=labels, kind="any_of" if problem == "multi_label_classification" else "one_of")


def classes_in(answer: str, head: Head) -> list[int]:
    """Those that an answer names, the first or likeliest first. Empty if it holds anything else.

    It may be a name, a class's number, a list of either, or a pipeline's JSON with scores.
    """
    labels = head["labels"]
    if len(labels) == 1 and isinstance(_decoded(answer), int | float):
        return [0]
    if (whole := _class_named(answer, labels)) is not None:
        return [whole]
    found = [_class_named(name, labels) for name in _names(_decoded(answer))]
    return [] if None in found else [number for number in found if number is not None]


def _class_named(name: str, labels: list[str]) -> int | None:
    if len(matches := matching_labels(name, labels)) == 1:
        return labels.index(matches[0])
    # Where classes are named by numbers, as stars are, a number is a name and no index.
    starred = [n for n, label in enumerate(labels) if label.split()[:1] == [name.strip()]]
    if any(label[:1].isdigit() for label in labels):
        return starred[0] if len(starred) == 1 else None
    index = _INDEX.fullmatch(name.strip())
    return int(index[1]) if index and int(index[1]) < len(labels) else None


def _decoded(answer: str) -> Any:
    try:
        return json.loads(answer)
    except (ValueError, RecursionError):
        return answer


def _names(logged: Any) -> Iterator[str]:
    while isinstance(logged, list) and len(logged) == 1:
        logged = logged[0]
    if isinstance(logged, str):
        yield from filter(str.strip, _SEPARATOR.split(logged))
        return
    for one in sorted(logged if isinstance(logged, list) else [logged], key=_score, reverse=True):
        yield str(one.get("label") if isinstance(one, dict) else one)


def _score(logged: Any) -> float:
    score = logged.get("score") if isinstance(logged, dict) else None
    return score if isinstance(score, int | float) else 0


def listed(head: Head) -> str:
    """For a message."""
    labels = head["labels"]
    return ", ".join(labels[:_MOST_LISTED]) + (", ..." if len(labels) > _MOST_LISTED else "")
