"""The body of a job."""

import json
from difflib import get_close_matches
from importlib.resources import files
from itertools import islice
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from apportion.schema.config import Config, Section
from apportion.schema.snapshot import Scalar, Snapshot

EXAMPLE_FILE = files("apportion") / "examples" / "refund.json"
EXAMPLE = json.loads(EXAMPLE_FILE.read_bytes())
# Beside a log that is itself the body. The last two are the service's.
SETTINGS_KEYS = ("config", "metadata", "deadline_seconds", "webhook")
_MESSAGE_KEYS = {"role", "from", "content", "parts", "data", "lc"}
_MOST_METADATA = 32


def _short_enough_to_index(metadata: dict[str, Scalar]) -> dict[str, Scalar]:
    if not all(_can_be_indexed(*pair) for pair in metadata.items()):
        raise ValueError("keep keys to 64 characters and values to 512")
    return metadata


Metadata = Annotated[
    dict[str, Scalar],
    Field(max_length=_MOST_METADATA, fail_fast=True),
    AfterValidator(_short_enough_to_index),
]


class Request(Section):
    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    snapshot: Snapshot
    config: Config = Field(default_factory=Config)
    metadata: Metadata = Field({}, description="Your own keys, to search by.")

    @model_validator(mode="before")
    @classmethod
    def _wrapped(cls, body: Any) -> Any:
        return as_request(body)


def posted_snapshot(body: bytes) -> dict[str, Any]:
    """Of a body that was accepted, and stored as it was posted."""
    snapshot: dict[str, Any] = as_request(json.loads(body))["snapshot"]
    return snapshot


def as_request(body: Any) -> Any:
    """A decoded body with its log under `snapshot`, where it may be already."""
    if isinstance(body, list):
        # An export of one record, or else a list of messages.
        only = len(body) == 1 and is_record(body[0])
        return as_request(body[0]) if only else {"snapshot": {"messages": body}}
    if isinstance(body, dict) and "snapshot" in body:
        snapshot = body["snapshot"]
        return body | {"snapshot": {"messages": snapshot}} if isinstance(snapshot, list) else body
    if not _is_log(body):
        return body
    log = {key: value for key, value in body.items() if key not in SETTINGS_KEYS}
    settings = {key: body[key] for key in SETTINGS_KEYS if body.get(key) is not None}
    # Gemini's SDK has a `config` too, and traces have `metadata` of any shape. What is not ours is the log's.
    if "contents" in log and isinstance(config := settings.get("config"), dict):
        settings["config"] = {key: config[key] for key in config if key in Config.model_fields}
        log["config"] = {key: config[key] for key in config if key not in Config.model_fields}
    if "metadata" in settings:
        pairs = settings["metadata"].items() if isinstance(settings["metadata"], dict) else ()
        settings["metadata"] = dict(
            islice((pair for pair in pairs if _can_be_indexed(*pair)), _MOST_METADATA)
        )
        if settings["metadata"] != body["metadata"]:
            log["metadata"] = body["metadata"]
    return {"snapshot": log, **settings}


def is_record(item: Any) -> bool:
    """Whether a list's item is a whole log, and not a message."""
    return isinstance(item, dict) and bool(item) and not item.keys() & _MESSAGE_KEYS


def _is_log(body: Any) -> bool:
    """Unlike a request that lacks its snapshot, or misspells it."""
    keys = [key for key in body if key not in SETTINGS_KEYS] if isinstance(body, dict) else []
    return bool(keys) and not (len(keys) == 1 and get_close_matches(keys[0][:16], ["snapshot"]))


def _can_be_indexed(key: str, value: Any) -> bool:
    return isinstance(value, bool | int | float | str) and len(key) <= 64 and len(str(value)) <= 512
