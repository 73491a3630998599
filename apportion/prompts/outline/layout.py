"""What is found in one text, as offsets into it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from apportion.prompts.markdown import Kind
from apportion.prompts.segmentation import Offsets
from apportion.schema.result import Syntax

Grain = Literal["sentences", "words"]
MOST_DOCUMENTS = 5000
"""A longer series in one text is data, and not a list of documents."""
SHORT_RECORD = 240
"""A value of up to this many characters with no prose in it stays whole; in a list of records, twice that."""
REQUEST_NAMES = (
    r"(?:(?:user|current|latest|my)[ _-]?)?(?:question|query|request|task|user[ _-]?(?:input|message))"
)


class Reading(NamedTuple):
    grain: Grain
    language: str
    shortest: int = 0
    """Set for a prompt with far more sentences than a job can play. See `pieces`."""


class Unit(NamedTuple):
    """A stretch that can go without breaking the markup around it."""

    start: int
    end: int
    kind: Kind | Literal["data"] = "data"
    syntax: Syntax | None = None
    joined: bool = False
    """It is one player with the unit before it."""


class Region(NamedTuple):
    """A stretch that may be a document."""

    start: int
    end: int
    name: str | None = None
    lone: bool = False
    """It has no siblings, so it may only be a wrapper around documents."""
    weak: bool = False
    """Instructions are often laid out like this too."""
    open_ended: bool = False
    """Nothing marks its end, so a request that follows it may seem to be inside."""


@dataclass
class Layout:
    """Whatever is in no unit is markup."""

    units: list[Unit] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    requests: list[Offsets] = field(default_factory=list)
    """Elements and fields that are named as a question."""
    plain: bool = True
    """It is all prose."""

    def add(self, other: "Layout") -> None:
        self.units += other.units
        self.regions += other.regions
        self.requests += other.requests
        self.plain &= other.plain
