"""The migration from format 2. Each area of the schema lists its own steps."""

from typing import Any

from poiest.persistence._schema import FROM_FORMAT_2
from poiest.persistence._values import Record, map_items


def to_format_3(value: Any) -> Any:
    """Return a format 2 description, or a part of one, as format 3 has it."""
    if not isinstance(value, Record):
        return map_items(to_format_3, value)
    record = Record(value.kind, map_items(to_format_3, value.fields))
    kind = record.fields["name"] if record.kind == "Estimator" else record.kind
    if kind in FROM_FORMAT_2:
        FROM_FORMAT_2[kind](record)
    return record
