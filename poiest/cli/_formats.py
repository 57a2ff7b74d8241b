"""Tables as text, in which users' text stays text."""

import json
from collections.abc import Callable
from typing import Any

import pandas as pd

from poiest._api.records import records
from poiest._primitives.text import guard_formula
from poiest.cli._messages import printable


def _map_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    def changed(cell: Any) -> Any:
        return change(cell) if isinstance(cell, str) else cell

    table = table.copy()
    for name in table.select_dtypes(["object", "string", "category"]):
        table[name] = table[name].astype(object).map(changed)
    return table.rename(columns=changed)


def _table(table: pd.DataFrame) -> str:
    if table.empty:
        return " ".join(table.columns) + "\n"
    table = _map_text(table.dropna(axis=1, how="all"), printable)
    degrees = dict.fromkeys(["lat", "lon"], "{:.6f}".format)
    text = table.to_string(
        index=False, float_format=_number, formatters=degrees, na_rep=""
    )
    return text + "\n"


def _number(value: float) -> str:
    """Return four decimals, unless they would show a small score as 0."""
    return f"{value:.1e}" if 0 < abs(value) < 1e-4 else f"{value:.4f}"


def _csv(table: pd.DataFrame) -> str:
    guarded = _map_text(table, guard_formula)
    return guarded.to_csv(index=False, lineterminator="\n")


def _json(table: pd.DataFrame) -> str:
    return json.dumps(records(table)) + "\n"


def _geojson(table: pd.DataFrame) -> str:
    features = [_feature(row) for row in records(table)]
    return json.dumps({"type": "FeatureCollection", "features": features}) + "\n"


def _feature(row: dict[str, Any]) -> dict[str, Any]:
    point = [row.pop("lon", None), row.pop("lat", None)]
    geometry = None if None in point else {"type": "Point", "coordinates": point}
    return {"type": "Feature", "geometry": geometry, "properties": row}


FORMATS = {"table": _table, "csv": _csv, "json": _json, "geojson": _geojson}
