"""The body of a job."""

import json
from importlib.resources import files

from pydantic import ConfigDict, Field, field_validator

from apportion.schema.config import Config, Section
from apportion.schema.snapshot import Scalar, Snapshot

EXAMPLE_FILE = files("apportion") / "examples" / "refund.json"
EXAMPLE = json.loads(EXAMPLE_FILE.read_bytes())


class Request(Section):
    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    snapshot: Snapshot
    config: Config = Field(default_factory=Config)
    metadata: dict[str, Scalar] = Field(
        {}, max_length=32, fail_fast=True, description="Your own keys, to search by."
    )

    @field_validator("metadata")
    @classmethod
    def _short_enough_to_index(cls, metadata: dict[str, Scalar]) -> dict[str, Scalar]:
        if any(len(key) > 64 or len(str(value)) > 512 for key, value in metadata.items()):
            raise ValueError("keep keys to 64 characters and values to 512")
        return metadata
