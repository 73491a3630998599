"""From a caller's JSON to a validated model, or to an error that names the field and the remedy."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from apportion.errors import RequestError

MAX_DEPTH = 32
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep; flatten it"

Model = TypeVar("Model", bound=BaseModel)


def parse(model: type[Model], body: bytes | str | Any) -> Model:
    """Validate JSON text, or what `json.loads` made of it."""
    data = decode(body) if isinstance(body, bytes | str) else body
    if not isinstance(data, dict | list):
        raise RequestError("body", "send a JSON object")
    check_storable(data, ())
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        first, *others = (_explain(model, error) for error in invalid.errors(include_input=False)[:5])
        raise RequestError(first.field, "; also ".join([first.message, *map(str, others)])) from None


def decode(body: bytes | str) -> Any:
    try:
        return json.loads(body.encode() if isinstance(body, str) else body, object_pairs_hook=_unique_keys)
    except RequestError:
        raise
    except RecursionError:
        raise RequestError("body", _TOO_DEEP) from None
    except UnicodeError as error:
        raise RequestError("body", f"not UTF-8 text ({error}); save it as UTF-8") from None
    except ValueError as error:
        remedy = "; if this is JSON Lines, send one line at a time" if "Extra data" in str(error) else ""
        raise RequestError("body", f"not valid JSON: {error}{remedy}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise RequestError("body", f"the key {key[:64]!r} stands twice in one object; keep one")
    return mapping


def check_storable(container: dict[Any, Any] | list[Any], path: tuple[str | int, ...]) -> None:
    if len(path) >= MAX_DEPTH:
        raise RequestError(_dotted(path[:4]), _TOO_DEEP)
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if isinstance(key, str) and _UNSTORABLE.search(key):
            raise RequestError(_dotted(path), "a key holds a NUL or half of a surrogate pair; remove it")
        if isinstance(value, str) and (found := _UNSTORABLE.search(value)):
            cause = f"character {found.start()} is a NUL or half of a surrogate pair; remove it"
            raise RequestError(_dotted((*path, key)), cause)
        if isinstance(value, float) and not math.isfinite(value):
            raise RequestError(_dotted((*path, key)), "use a finite number, not NaN or infinity")
        if isinstance(value, dict | list) and value:
            check_storable(value, (*path, key))


def _explain(model: type[BaseModel], error: ErrorDetails) -> RequestError:
    path = error["loc"]
    if error["type"] == "extra_forbidden":
        known = _keys_at(model, path[:-1])
        close = get_close_matches(str(path[-1])[:64], known, n=1)
        remedy = f"did you mean {close[0]!r}?" if close else f"the keys here are {', '.join(known)}"
        return RequestError(_dotted(path), f"unknown key; {remedy}")
    if error["type"] == "missing":
        return RequestError(_dotted(path), "this field is required; add it")
    if error["type"] == "model_type":
        return RequestError(_dotted(path), "use a JSON object")
    return RequestError(_dotted(path), error["msg"].removeprefix("Value error, "))


def _keys_at(model: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    for step in path:
        if isinstance(step, str) and step in model.model_fields:
            model = _model_within(model.model_fields[step].annotation) or model
    return list(model.model_fields)


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, get_args(annotation))), None)


def _dotted(path: Sequence[str | int]) -> str:
    return ".".join(str(step)[:64] for step in path) or "body"
