"""A study's settings and conversations from JSON or JSON Lines, one conversation in memory at a time."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from apportion.errors import RequestError
from apportion.media.inline import SizeLimit
from apportion.schema.request import SETTINGS_KEYS, as_request, is_record
from apportion.studies.scanner import Scanner, at

Json = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    index: int
    place: str
    """For errors, such as `line 7`."""
    body: Any
    """As a job's body, with no setting but its own `metadata`."""


class StudyFile:
    """Opening reads it through once, and so does each iteration. Both raise `RequestError`."""

    def __init__(self, file: IO[bytes], limit: SizeLimit | None = None) -> None:
        """`limit` is for the characters of one conversation."""
        self._file, self._limit = file, limit
        self.settings: Json = {}
        """`config`, `metadata`, and the service's own keys."""
        self.declared = False
        """Whether the file is a study even if it holds one conversation."""
        self.count = sum(1 for _ in self)
        if not self.count:
            raise RequestError("snapshots", "there is no conversation; give one log a line, or `snapshots`")

    @property
    def is_study(self) -> bool:
        """Or else it holds one job."""
        return self.declared or self.count > 1

    def __iter__(self) -> Iterator[Entry]:
        self._file.seek(0)
        encoding = json.detect_encoding(self._file.read(4))
        self._file.seek(0)
        # Bytes that are not text fail later, in the line that holds them.
        text = io.TextIOWrapper(self._file, encoding, "surrogateescape")
        try:
            for index, (place, value) in enumerate(self._logs(Scanner(text, self._limit))):
                with at(place):
                    yield Entry(index, place, self._without_settings(value))
        except UnicodeError:
            raise RequestError("body", f"not {encoding} text throughout; save it as UTF-8") from None
        finally:
            if not text.closed:
                text.detach()

    def _logs(self, scanner: Scanner) -> Iterator[tuple[str, Any]]:
        for index, opening in enumerate(iter(scanner.peek, "")):
            place = scanner.place
            if opening == "[":
                yield from self._array(scanner, place)
            # Settings may stand before a file that is a study by itself.
            elif opening == "{" and (index == 0 or (index == 1 and self.declared)):
                yield from self._first_object(scanner, place)
            else:
                yield place, scanner.value()

    def _array(self, scanner: Scanner, place: str) -> Iterator[tuple[str, Any]]:
        """Of conversations, or of one conversation's messages."""
        start, items, index = scanner.position, scanner.items("]"), None
        for index, _ in enumerate(items):
            here, item = f"item {index} ({scanner.place})", scanner.value()
            if not (index or is_record(item) or _lists_messages(item)):
                yield place, [item, *(scanner.value(start) for _ in items)]
                return
            yield here, item
        if index is None:
            raise RequestError(place, "there is no conversation in this empty list; remove it")

    def _first_object(self, scanner: Scanner, place: str) -> Iterator[tuple[str, Any]]:
        """A whole study, a line of settings, or a log."""
        start, keys, listed = scanner.position, dict[str, Any](), False
        for _ in scanner.items("}"):
            key = scanner.key()
            if key in keys or (listed and key == "snapshots"):
                raise RequestError(place, f"the key {key[:64]!r} stands twice in one object; keep one")
            if key != "snapshots":
                keys[key] = scanner.value(start)
                continue
            if scanner.peek() != "[":
                raise RequestError("snapshots", "use a list of logs")
            for index, _ in enumerate(scanner.items("]")):
                yield f"snapshots.{index} ({scanner.place})", scanner.value()
            start, listed = scanner.position, True
        if listed or (keys and keys.keys() <= set(SETTINGS_KEYS)):
            self.declared = True
            self._settle(keys)
        else:
            yield place, keys

    def _without_settings(self, value: Any) -> Any:
        if not isinstance(value, dict | list):
            raise RequestError("body", "use a JSON object, or a list of messages")
        body = as_request(value)
        shared = [key for key in SETTINGS_KEYS if key != "metadata"]
        self._settle({key: body[key] for key in shared if body.get(key)})
        return {key: body[key] for key in body if key not in shared}

    def _settle(self, settings: Json) -> None:
        for key, value in settings.items():
            if self.settings.setdefault(key, value) != value:
                raise RequestError(key, f"a study has one `{key}`, and this one differs; give it once")


def _lists_messages(item: Any) -> bool:
    return isinstance(item, list) and bool(item) and isinstance(item[0], dict | list)
