"""What images and recordings have in common."""

import base64
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, Literal

from apportion.errors import RequestError

MediaKind = Literal["image", "audio"]
Cut = tuple[float, ...]
"""An image's left, top, right and bottom, as shares of its size, or a start and an end in seconds."""


@dataclass(frozen=True)
class MediaFile(ABC):
    """As it was posted. It is decoded when first needed, so a record can be read without the decoders."""

    kind: ClassVar[MediaKind]
    data: bytes = field(repr=False)
    place: str = field(compare=False)
    """Its field in the request."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    @abstractmethod
    def tokens(self) -> float:
        """About what a hosted model charges for it. From the header alone."""

    @abstractmethod
    def check(self) -> None:
        """Raises `RequestError` if the file is damaged. Check its size first."""

    @abstractmethod
    def encoded(self, hidden: Sequence[Cut]) -> tuple[str, bytes]:
        """A media type and a file that any server reads alike, without these cuts."""

    def as_base64(self, hidden: Sequence[Cut]) -> tuple[str, str]:
        media_type, data = self.encoded(hidden)
        return media_type, base64.b64encode(data).decode()

    def error(self, message: str) -> RequestError:
        return RequestError(self.place, message)

    def _library(self, name: str) -> Any:
        try:
            return import_module(name)
        except ModuleNotFoundError:
            remedy = 'install it with `pip install ".[media]"` in the project\'s folder'
            raise self.error(f"this {self.kind} needs the `media` extra; {remedy}") from None
