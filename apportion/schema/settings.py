"""What a setting says about itself, beside its type: `seed: Annotated[int, Setting(...)]`."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, get_args

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from apportion.backends.declarations import Shape

Digest = Callable[[str], str]
# A manifest is kept for ever, and a digest is far longer than a short string.
MOST_ENTRIES = 500


@dataclass(frozen=True)
class Setting:
    """A field without one has these defaults, which are the safe ones."""

    verbatim: bool = False
    """Its text is one of a list of names, so a manifest may show it. Any other text is digested."""
    reanalysis: Literal["fixed", "revalues", "free"] = "fixed"
    """`fixed` decides the prompts or the draws. `revalues` decides what payoff a model's output has."""
    resets: tuple[str, ...] = ()
    """The settings that go back to their defaults when a reanalysis changes this one."""
    inherited: bool = True
    """Whether a reanalysis takes it from its parent."""
    zoomed: bool = True
    """Whether the second game of a `zoom` takes it from the first."""
    subjects: tuple[Shape, ...] = get_args(Shape)


CONVERSATION: tuple[Shape, ...] = ("conversation",)


@cache
def settings_of(section: type[BaseModel]) -> dict[str, Setting]:
    return {
        name: next((one for one in field.metadata if isinstance(one, Setting)), Setting())
        for name, field in section.model_fields.items()
    }


def without_free_text(node: Any, digest: Digest) -> Any:
    """A section as JSON, with a digest in place of each string and each key that a caller chose.

    A list or mapping with more than `MOST_ENTRIES` entries at all depths becomes one digest, of its JSON.
    """
    if isinstance(node, BaseModel):
        return {
            name: getattr(node, name) if setting.verbatim else without_free_text(getattr(node, name), digest)
            for name, setting in settings_of(type(node)).items()
        }
    if isinstance(node, dict | list) and _entries(node) > MOST_ENTRIES:
        return digest(canonical(to_jsonable_python(node)))
    if isinstance(node, dict):
        return {digest(key): without_free_text(value, digest) for key, value in node.items()}
    if isinstance(node, list):
        return [without_free_text(value, digest) for value in node]
    return digest(node) if isinstance(node, str) else node


def canonical(value: Any) -> str:
    """The text whose digest stands for a JSON value."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _entries(node: Any) -> int:
    if isinstance(node, BaseModel):
        return sum(map(_entries, vars(node).values()))
    inner = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return len(inner) + sum(map(_entries, inner))
