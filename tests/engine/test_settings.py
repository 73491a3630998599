"""What settings say about themselves holds for every field of the schema, present and future."""

import json
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from pydantic import BaseModel

from apportion import RequestError
from apportion.games.ledger import Ledger
from apportion.provenance import provenance
from apportion.schema.config import Config, Explanation
from apportion.schema.settings import settings_of
from tests.engine.builders import chat, plan, refusal, table

SECRET = "Jane Doe"


def with_text(annotation):
    """Yields a value of this type for each place where a string can stand, with the secret in that place."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is str:
        yield SECRET
    elif origin is Annotated:
        yield from with_text(arguments[0])
    elif origin in (Union, UnionType):
        yield from (value for member in arguments for value in with_text(member))
    elif origin is list:
        yield from ([value] for value in with_text(arguments[0]))
    elif origin is dict:
        yield {SECRET: [] if "list" in str(arguments[1]) else 1.0}
        yield from ({"key": value} for value in with_text(arguments[1]))
    elif origin is None and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            blank = dict.fromkeys(key for key, one in annotation.model_fields.items() if one.is_required())
            for value in with_text(field.annotation):
                yield annotation.model_construct(**blank | {name: value})
    else:
        assert origin is Literal or annotation in (bool, int, float, type(None)), f"walk {annotation} too"


def manifest(summary):
    return provenance(summary, Ledger(), lambda text: f"digest of {len(text)}").model_dump_json()


def in_a_request(config):
    written = config.model_dump(exclude_unset=True, warnings=False)
    return chat("a b") | {"config": {"backend": {"kind": "mock"}} | written}


@pytest.mark.parametrize(
    "config", list(with_text(Config)), ids=lambda one: json.dumps(in_a_request(one)["config"])
)
def test_callers_text_is_digested_or_else_refused_for_what_it_says(config):
    summary = plan(chat("a b")).summary()
    if SECRET not in manifest(summary.model_copy(update={"config": with_kind(config)})):
        return
    with pytest.raises(RequestError) as refused:
        plan(in_a_request(config))
    assert refused.value.field.split(".")[-1] in {*names_on_the_way(config), "model_id"}


def with_kind(config):
    backend = config.backend.model_copy(update={"kind": config.backend.kind or "mock"})
    return config.model_copy(update={"backend": backend})


def names_on_the_way(node):
    """The keys that lead to the secret."""
    if isinstance(node, BaseModel):
        node = {name: getattr(node, name) for name in node.model_fields_set}
    pairs = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    return [name for key, value in pairs for name in (str(key), *names_on_the_way(value))]


@pytest.mark.parametrize("request_", [chat("a b"), table([0, 1])], ids=["mock", "table"])
def test_a_callers_name_for_a_built_in_model_is_digested(request_):
    kind = plan(request_).declaration.kind
    for given, signed in ((SECRET, "digest of 8"), (None, kind)):
        request_["config"]["backend"] = {"kind": kind, "model_id": given}
        record = json.loads(manifest(plan(request_).summary()))
        assert record["model"]["model_id"] == record["config"]["backend"]["model_id"] == signed


def test_a_setting_for_conversations_is_refused_elsewhere():
    assert refusal(table([0, 1], absence_policy="pad")).field == "config.explanation.absence_policy"


def test_a_setting_resets_only_settings_that_a_reanalysis_may_change():
    settings = settings_of(Explanation)
    assert {settings[key].reanalysis for one in settings.values() for key in one.resets} == {
        "free",
        "revalues",
    }
