"""From the form's fields to a log and its settings, from a job's body back, and from an error to a field."""

import json
import re
from collections.abc import Sequence
from typing import Any

from apportion.backends.declarations import Declaration
from apportion.errors import RequestError
from apportion.schema.request import as_request

Form = dict[str, str]
Json = dict[str, Any]

SPLITS = {
    "tokens": "Words",
    "sentences": "Sentences",
    "paragraphs": "Paragraphs",
    "documents": "Documents",
    "messages": "Messages",
}
_ROLES = ("system", "user", "assistant")
_SOURCES = {"log": "a pasted log", "file": "a file", "user": "a typed conversation"}
_CULPRITS = {
    "config.backend": "model",
    "config.backend.kind": "model",
    "config.backend.model_id": "model",
    "config.explanation.players": "players",
    "config.explanation.budget": "budget",
    "config.explanation.budget.evaluations": "budget",
    "config.explanation.curves": "curves",
}
_VISIBLE = re.compile(r"[^\s\u200b-\u200f\u2060\ufeff]")
# Indenting a larger body could take it past the limit that it was accepted under.
_MOST_INDENTED_BYTES = 50_000


class Mistake(Exception):
    """In one field of the form. `place` is where in the log."""

    def __init__(self, field: str, message: str, place: str = "") -> None:
        self.field, self.message, self.place = field, message, place

    @classmethod
    def behind(cls, error: RequestError, form: Form) -> "Mistake":
        line, _, path = error.field.rpartition(": ")
        if path in _CULPRITS:
            return cls(_CULPRITS[path], error.message, line)
        if (source := _source(form)) == "user":
            return cls(source, error.message)
        # A log that is posted as it is has no key `snapshot`.
        path = re.sub(r"^(body|snapshots?)(\.|$)(?!\d)", "", path)
        return cls(source, error.message, ", ".join(filter(None, [line, path])))


def written_log(form: Form) -> bytes:
    """What was pasted or typed. Nothing if a file was chosen."""
    source = _source(form)
    if source == "user":
        if not _filled(form, "user"):
            raise Mistake("user", "type what the user asked")
        return json.dumps(_typed(form), ensure_ascii=False).encode()
    if source == "log" and not form["log"].lstrip().removeprefix("\ufeff").startswith(("{", "[")):
        raise Mistake("log", "this is no log in JSON. To explain plain text, type it as a conversation below")
    return form["log"].encode() if source == "log" else b""


def chosen_config(form: Form) -> dict[str, Json]:
    """The keys of each section of `config` that the form sets."""
    kind, _, model_id = form.get("model", "").partition(":")
    budget = form.get("budget", "").strip()
    if budget and not re.fullmatch("[1-9][0-9]{0,11}", budget):
        raise Mistake("budget", "give a whole number above zero in digits alone, or leave this empty")
    explanation = {
        "players": form.get("players"),
        "budget": budget and {"evaluations": int(budget)},
        "curves": "curves" in form,
    }
    sections: dict[str, Json] = {
        "backend": {"kind": kind, "model_id": model_id} if kind else {},
        "explanation": {key: value for key, value in explanation.items() if value},
    }
    return {name: keys for name, keys in sections.items() if keys}


def overruled(own: Json, chosen: dict[str, Json]) -> set[str]:
    """The fields whose choice replaces another in the log's `own` config."""
    return {
        _CULPRITS[f"config.{name}.{key}"]
        for name, keys in chosen.items()
        for key, value in keys.items()
        if own.get(name, {}).get(key) not in (None, value)
    }


def filled_with(body: bytes, models: Sequence[Declaration]) -> Form:
    """What has a field of its own moves there. The rest stays in the log."""
    request, form = as_request(json.loads(body)), Form()
    config = request.pop("config", {})
    backend, explanation = config.get("backend", {}), config.get("explanation", {})
    named = [one for one in models if backend and backend.items() <= one.model_dump().items()]
    if len(named) == 1:
        form["model"] = named[0].name
        backend.clear()
    if explanation.get("players") in SPLITS:
        form["players"] = explanation.pop("players")
    if explanation.get("budget", {}).get("evaluations"):
        form["budget"] = str(int(explanation.pop("budget")["evaluations"]))
    if explanation.get("curves") is True:
        form["curves"] = "on"
        del explanation["curves"]
    if rest := {name: keys for name, keys in config.items() if keys}:
        request["config"] = rest
    if typed := _as_typed(request):
        return form | typed
    indent = 2 if len(body) <= _MOST_INDENTED_BYTES else None
    separators = None if indent else (",", ":")
    return form | {"log": json.dumps(request, ensure_ascii=False, indent=indent, separators=separators)}


def _source(form: Form) -> str:
    """The field that stands for the one way in which the conversation was given."""
    given = [name for name in ("log", "file") if _filled(form, name)]
    given += ["user"] * any(_filled(form, role) for role in _ROLES)
    if not given:
        raise Mistake("log", "paste a log, choose a file, or type a conversation")
    if len(given) > 1:
        named = " and ".join(_SOURCES[name] for name in given)
        raise Mistake(given[-1], f"the form holds {named}. Keep the one to explain, and clear the rest")
    return given[0]


def _filled(form: Form, name: str) -> bool:
    return bool(_VISIBLE.search(form.get(name, "")))


def _typed(form: Form) -> Json:
    messages = [{"role": role, "content": form[role]} for role in _ROLES if _filled(form, role)]
    return {"snapshot": {"messages": messages}}


def _as_typed(request: Json) -> Form | None:
    """If the three boxes can hold all of it. A browser would rewrite a carriage return."""
    try:
        form = {message["role"]: message["content"] for message in request["snapshot"]["messages"]}
        fits = "user" in form and _typed(form) == request and "\r" not in "".join(form.values())
    except (KeyError, TypeError):
        return None
    return form if fits else None
