"""Tables as text, in which users' text stays text."""

import json
import re
from collections.abc import Callable

import pandas as pd

_FORMULA_START = r"^(?=\s*[=+\-@]|[\t\r\n])(?!-[0-9]+(?:\.[0-9]+)?$)"


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _map_text(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    table = table.copy()
    for name in table.select_dtypes(["object", "string"]):
        table[name] = table[name].map(change, na_action="ignore")
    return table


def _table(table: pd.DataFrame) -> str:
    if table.empty:
        return " ".join(table.columns) + "\n"
    table = _map_text(table.dropna(axis=1, how="all"), printable)
    degrees = dict.fromkeys(["lat", "lon"], "{:.6f}".format)
    text = table.to_string(
        index=False, float_format="{:.4f}".format, formatters=degrees, na_rep=""
    )
    return text + "\n"


def _csv(table: pd.DataFrame) -> str:
    # A leading apostrophe makes a spreadsheet show text instead of running a formula.
    guarded = _map_text(table, lambda text: re.sub(_FORMULA_START, "'", text))
    return guarded.to_csv(index=False, lineterminator="\n")


def _json(table: pd.DataFrame) -> str:
    return (
        table.to_json(orient="records", date_format="iso", double_precision=12) + "\n"
    )


def _geojson(table: pd.DataFrame) -> str:
    features = [
        {
            "type": "Feature",
            "geometry": {
                "type": "Point",
                "coordinates": [row.pop("lon"), row.pop("lat")],
            },
            "properties": row,
        }
        for row in json.loads(_json(table))
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}) + "\n"


FORMATS = {"table": _table, "csv": _csv, "json": _json, "geojson": _geojson}
