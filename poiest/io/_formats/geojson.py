"""GeoJSON's features, as the rows of a table."""

import json
import re
from typing import Any

from poiest.io._formats.export import dig


def crs_of(document: Any) -> str | None:
    """Return the CRS that older GeoJSON may name."""
    name = dig(document, "crs", "properties", "name")
    return name if name and isinstance(name, str) else None


def as_row(entry: dict[str, Any]) -> dict[str, Any]:
    """Return a feature's id, properties and geometry. Other objects stay as they are."""
    signs = entry.get("type") == "Feature", "properties" in entry, "geometry" in entry
    if sum(signs) < 2:
        return entry
    properties = entry.get("properties")
    row = {"id": entry["id"]} if "id" in entry else {}
    row |= properties if isinstance(properties, dict) else {}
    return row | {"geometry": _as_text(entry.get("geometry"))}


def _as_text(geometry: Any) -> str | None:
    """Return a point's coordinates, or a whole geometry, as JSON."""
    if geometry is None:
        return None
    if dig(geometry, "type") == "Point":
        return json.dumps(geometry.get("coordinates"))
    # The parser has kept the numbers as strings.
    return re.sub(r'"(-?\d[\d.eE+-]*)"', r"\1", json.dumps(geometry))
