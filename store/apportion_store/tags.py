"""What the `tags` table knows a job by: digests of its metadata entries and of its idempotency key."""

import hashlib
import json
import re
from typing import Literal

from apportion.schema.snapshot import Scalar

_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,307})(\.0)?")


def tag(
    tenant: str, kind: Literal["metadata", "idempotency", "body"], name: str, value: Scalar = ""
) -> bytes:
    """The number 7 and the text "7" have one tag, since a query string cannot tell them apart."""
    text = value if isinstance(value, str) else json.dumps(value)
    return hashlib.sha256("\0".join([tenant, kind, name, text]).encode()).digest()[:16]


def matching_tags(tenant: str, name: str, value: Scalar) -> list[bytes]:
    """Of a metadata entry. JSON has one kind of number, so 7 also finds the 7.0 that a data frame wrote."""
    spellings = [value]
    if (whole := _whole_number(value)) is not None:
        spellings += [whole, *([float(whole)] if float(whole) == whole else []), *([] if whole else [-0.0])]
    return sorted({tag(tenant, "metadata", name, one) for one in spellings})


def _whole_number(value: Scalar) -> int | None:
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    found = _WHOLE_NUMBER.fullmatch(str(value))
    return int(found[1]) if found else None
