"""A place in a log. It knows its path, for errors, and which of its keys were read."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from apportion.errors import RequestError
from apportion.schema.parsing import check_storable

MOST_ITEMS = 10_000
_BLANK: tuple[Any, ...] = (None, "", [], {})
_A_ROLE = re.compile(r"""["'](role|from)["']: ?["'](system|developer|user|human|assistant|model)["']""")


class Node:
    """False where the log has null or nothing, since SDKs write null for every field that they do not use."""

    __slots__ = ("_taken", "path", "value")

    def __init__(self, value: Any, path: tuple[str | int, ...]) -> None:
        self.value, self.path = value, path
        self._taken: set[str] = set()

    def __bool__(self) -> bool:
        return self.value is not None

    @property
    def blank(self) -> bool:
        return self.value in _BLANK

    @property
    def field(self) -> str:
        return ".".join(str(step)[:64] for step in self.path)

    @property
    def kind(self) -> str:
        """Its `type`, by which most formats tell objects apart."""
        kind = self.get("type")
        return kind if isinstance(kind, str) else ""

    def get(self, key: str) -> Any:
        """A look at a value, which does not count as reading it."""
        return self.value.get(key) if isinstance(self.value, dict) else None

    def has(self, *keys: str) -> bool:
        return any(self.get(key) is not None for key in keys)

    def take(self, *keys: str) -> "Node":
        """The value under the first of these keys that has one and was not read before."""
        for key in keys:
            if self.get(key) is not None and key not in self._taken:
                self._taken.add(key)
                return Node(self.value[key], (*self.path, key))
        return Node(None, (*self.path, keys[0]))

    def skip(self, *keys: str) -> None:
        """For keys that a format defines, and that hold neither prompt nor answer."""
        self._taken.update(keys)

    def unread(self) -> dict[str, "Node"]:
        pairs = self.value.items() if isinstance(self.value, dict) else ()
        return {
            key: Node(value, (*self.path, key))
            for key, value in pairs
            if key not in self._taken and value not in _BLANK
        }

    def items(self) -> list["Node"]:
        """A list's items. Any other value is a list of one."""
        if not isinstance(self.value, list):
            return [self] if self else []
        if len(self.value) > MOST_ITEMS:
            raise self.error(f"a list in a log has at most {MOST_ITEMS} items; shorten it")
        return [
            item if isinstance(item, Node) else Node(item, (*self.path, index))
            for index, item in enumerate(self.value)
        ]

    def objects(self) -> Iterator["Node"]:
        """For a look into data of any length: the items that are objects with keys."""
        if isinstance(self.value, dict):
            yield self
        for index, item in enumerate(self.value if isinstance(self.value, list) else ()):
            if item and isinstance(item, dict):
                yield Node(item, (*self.path, index))

    def holding(self, value: Any) -> "Node":
        """Another value in this place. A list may hold nodes, which keep their own places."""
        return Node(value, self.path)

    def decoded(self, expected: Callable[["Node"], bool] = bool) -> "Node":
        """The object or list that a string holds as JSON, if it is what is expected. Otherwise this node."""
        if not isinstance(self.value, str) or not self.value.lstrip().startswith(("{", "[")):
            return self
        try:
            inner = self.holding(json.loads(self.value))
            if not expected(inner):
                return self
        except RequestError:
            raise
        except (ValueError, RecursionError):
            if _A_ROLE.search(self.value, endpos=1000):
                raise self.error(
                    "this string holds messages, but is not valid JSON; was it cut off?"
                ) from None
            return self
        check_storable(inner.value, self.path)
        return inner

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.error("use a string" if self else "this field is required; add it")
        return self.value

    def label(self) -> str | None:
        """An optional name or id. Some logs number their ids."""
        return None if self.blank else str(self.value) if isinstance(self.value, int) else self.text()

    def as_text(self) -> str:
        """A string as it is, and any other value as JSON."""
        return self.value if isinstance(self.value, str) else json.dumps(self.value, ensure_ascii=False)

    def error(self, message: str) -> RequestError:
        return RequestError(self.field, message)
