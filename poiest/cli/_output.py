"""Where results go: stdout, or a file. In every format, users' text stays text."""

import json
import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from poiest._primitives.files import write_atomically
from poiest._primitives.text import guard_formula, records
from poiest.cli._messages import printable, refuse_options
from poiest.exceptions import InputError

_BY_SUFFIX = {".html": "map", ".htm": "map", ".pq": "parquet"}
_INPUTS = ("saved", "pois", "coordinates", "requests")


def output_path(args: Namespace) -> Path:
    """Return ``--output``, unless no file can be written there or it is an input."""
    path = Path(args.output).expanduser()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        problem = f"--output must name a file in an existing folder, got {path}."
        raise InputError(problem)
    names = [*getattr(args, "files", ()), *(getattr(args, k, None) for k in _INPUTS)]
    inputs = filter(os.path.exists, map(os.path.expanduser, filter(None, names)))
    if path.exists() and any(map(path.samefile, inputs)):
        problem = f"--output would overwrite the input {path}."
        raise InputError(problem, "Name another file.")
    return path


class Output:
    """The destination of one result, checked before the work on it begins."""

    def __init__(self, args: Namespace) -> None:
        self._path = None if args.output is None else output_path(args)
        self._force, self._tiles = args.force, args.tiles
        self._refuse_overwriting()
        self.format = args.format or self._format_by_suffix(args.formats)
        if self.format != "map":
            refuse_options(args, ["tiles"], "Only a map has tiles.")
        if self.format == "parquet" and self._path is None:
            raise InputError("Parquet is not text.", "Name a file with --output.")

    def write(self, table: pd.DataFrame) -> None:
        """Write a table in the chosen format."""
        if self.format == "parquet":
            self._save(table.to_parquet(index=False))
        else:
            self._write_text(FORMATS[self.format](table))

    def write_map(self, plot: Callable[..., Any], *tables: Any) -> None:
        """Write as HTML the folium map that a function makes of some tables."""
        page = plot(*tables, **{} if self._tiles is None else {"tiles": self._tiles})
        self._write_text(page.get_root().render() + "\n")

    def _write_text(self, text: str) -> None:
        if self._path is None:
            print(text, end="")
        else:
            self._save(text.encode())

    def _save(self, content: bytes) -> None:
        assert self._path is not None
        self._refuse_overwriting()
        write_atomically(self._path.resolve(), content)

    def _refuse_overwriting(self) -> None:
        if self._path is not None and self._path.exists() and not self._force:
            cure = "Name another file, or add --force."
            raise InputError(f"{self._path} exists.", cure)

    def _format_by_suffix(self, formats: list[str]) -> str:
        suffix = "" if self._path is None else self._path.suffix.lower()
        if suffix in ("", ".txt"):
            return formats[0]
        if (named := _BY_SUFFIX.get(suffix, suffix[1:])) not in formats:
            known = ", ".join(formats)
            problem = f"The extension {suffix} is none of the formats {known}."
            raise InputError(problem, "Change it, or choose with --format.")
        return named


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
    for name in table.select_dtypes("timedelta"):
        table[name] = table[name].dt.floor("s")
    degrees = dict.fromkeys(["lat", "lon"], "{:.6f}".format)
    style = {"float_format": _number, "formatters": degrees, "na_rep": ""}
    return table.to_string(index=False, **style) + "\n"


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
