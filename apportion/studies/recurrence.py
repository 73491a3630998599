"""Which players of different conversations are the same one, and which of them recur."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from unicodedata import normalize

from apportion.schema.result import Label, Result
from apportion.schema.study import Identity
from apportion.subjects.pricing import BYTES_PER_TOKEN

MOST_PLAYERS = 2000
_REMEMBERED = 50_000
# Such as "[2]", "Document 3" or "Source B". Another conversation has another text in that place.
_PLACE_NAME = re.compile(r"(?:(?<![0-9])[0-9]{1,2}|\b[A-Z])\W*$")


@dataclass(frozen=True)
class Member:
    """A conversation whose job succeeded."""

    index: int
    job_id: str | None
    result: Result


def identity_of(label: Label) -> Identity:
    return Identity(key=key_of(label), text=label.text, name=_name(label), role=label.role)


def key_of(label: Label) -> str:
    name = _name(label)
    said = f"name {name}" if name else f"text {' '.join(label.text.split())}"
    return hashlib.sha256(normalize("NFC", said).encode()).hexdigest()[:16]


def places_of(labels: Sequence[Label]) -> dict[str, list[int]]:
    """What stands twice in one conversation is one player of the study.

    An image or a recording is none: its label gives only its place.
    """
    places: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        if not label.medium:
            places.setdefault(key_of(label), []).append(index)
    return places


def question_of(result: Result) -> str | None:
    return next((one.text for one in result.fixed if one.name == "question"), None)


def tokens_of(text: str) -> float:
    return len(text.encode()) / BYTES_PER_TOKEN


class Census:
    """Counts the conversations of each player in bounded memory, by forgetting the rarest."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._forgot = False

    def add(self, keys: Iterable[str]) -> None:
        self._counts.update(iter(keys))
        if len(self._counts) > 2 * _REMEMBERED:
            self._counts, self._forgot = Counter(dict(self._counts.most_common(_REMEMBERED))), True

    def recurring(self) -> dict[str, int]:
        """The most frequent first. After any were forgotten, the counts may be too low."""
        return {key: count for key, count in self._counts.most_common(MOST_PLAYERS) if count > 1}

    @property
    def notes(self) -> list[str]:
        if self._forgot or sum(count > 1 for count in self._counts.values()) > MOST_PLAYERS:
            return [f"Only the most frequent players are listed, {MOST_PLAYERS} at most."]
        return []


def _name(label: Label) -> str | None:
    """A place's name is the caller's own only if it names no document or message."""
    if label.name and (label.name == label.document_name or label.name.startswith("message ")):
        return None if label.role and _PLACE_NAME.search(label.name) else label.name
    return label.name
