"""Filters as people type and paste them, and what is wrong with one in the page's words."""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any, TypeVar
from urllib.parse import urlencode

from pydantic import ValidationError

from apportion.errors import RequestError
from apportion_app.auth import Call
from apportion_app.filters import FilterQuery
from apportion_store.archive.search import Filter, count

Query = TypeVar("Query", bound=FilterQuery)
Asked = dict[str, Any]
"""A query string's parameters. `metadata` is a list."""

# With the invisible marks that come along when text is copied from a mail or a ticket.
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u200e\u200f\ufeff"
_ID = re.compile("(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")
NOT_AN_ID = "An id has 32 digits and letters from a to f. Check that you copied all of it."
_REMEDIES = {
    "study": NOT_AN_ID,
    "metadata": "Write metadata as key=value, such as customer=c-17.",
    "created_from": "Write From as a date, such as 2027-01-31.",
    "created_before": "Write Before as a date, such as 2027-01-31.",
}


def id_in(text: str) -> str | None:
    """Also in an address or a file's name."""
    found = _ID.search(text.lower())
    return found[0] if found else None


def read_filters(call: Call) -> Asked:
    given = call.request.query_params
    # A form sends its empty fields too.
    asked = {name: tidy for name, value in given.items() if (tidy := value.strip(_BLANKS))}
    return asked | {"metadata": read_entries(call, given.getlist("metadata"))}


def read_entries(call: Call, typed: Iterable[str]) -> list[str]:
    """Spaces around a key or a value are stray, unless a job has just these."""
    entries = []
    for entry in typed:
        name, equals, value = entry.partition("=")
        tidy = name.strip(_BLANKS) + equals + value.strip(_BLANKS)
        may_search = tidy != entry and not call.caller.scopes.isdisjoint({"read", "erase"})
        meant = may_search and count(call.store, call.caller.tenant, Filter(metadata={name: value}), 1)
        entries.append(entry if meant else tidy)
    return [entry for entry in entries if entry]


def widen_to_one_day(asked: Asked) -> bool:
    """Whoever gives one date as both ends means that day."""
    try:
        day = date.fromisoformat(asked["created_from"])
        if asked["created_from"] == asked["created_before"]:
            asked["created_before"] = str(day + timedelta(days=1))
            return True
    except (KeyError, ValueError, OverflowError):
        pass
    return False


def as_query(kind: type[Query], asked: Asked) -> Query:
    """Raises a RequestError whose message is for the page."""
    try:
        query = kind.model_validate(asked)
    except ValidationError as invalid:
        field = str(invalid.errors()[0]["loc"][0])
        unknown = f"This link has a filter that the page cannot use: “{field[:64]}”."
        raise RequestError(field, _REMEDIES.get(field, unknown)) from None
    query.entries()
    return query


def link(asked: Asked, **changes: str | None) -> str:
    """A query string, without the parameters that are None."""
    return urlencode({name: value for name, value in (asked | changes).items() if value}, doseq=True)
