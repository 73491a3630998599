"""CSV in which text stays text."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any


def csv_pieces(columns: Sequence[str], batches: Iterable[Iterable[Mapping[str, Any]]]) -> Iterator[bytes]:
    """A dotted column reaches into a nested row. The byte-order mark makes spreadsheets read UTF-8."""
    yield (",".join(columns) + "\r\n").encode("utf-8-sig")
    for rows in batches:
        buffer = io.StringIO()
        writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(row, column) for column in columns] for row in rows)
        yield buffer.getvalue().encode()


def _cell(row: Mapping[str, Any], column: str) -> Any:
    value: Any = row
    for key in column.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    own = column.endswith(("_at", "job_id", "parent_id", "key_id")) or column == "id"
    # Whatever does not start with a letter, a spreadsheet may take for a formula, a number or a date.
    if isinstance(value, str) and value and not own and not value[0].isalpha():
        return "'" + value
    return value
