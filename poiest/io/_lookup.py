"""Fill what check-ins lack from a table of POIs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.table import as_pandas
from poiest._primitives.text import as_text
from poiest.exceptions import InputWarning
from poiest.io._cells import Table, typed_cells
from poiest.io._errors import counted
from poiest.io._names import POI_DETAILS
from poiest.io._options import Options
from poiest.io._parts import Parts, read_parts
from poiest.io._pois import parse_pois
from poiest.io._publishers import apply_publishers
from poiest.io._sources import is_paths


@dataclass(eq=False)
class Lookup:
    """A table of POIs, and the files that it came from."""

    parts: Parts
    details: pd.DataFrame  # indexed by the id as text

    def fill(self, table: Table, places: dict[str, Any]) -> dict[str, Any]:
        """Return the check-ins' details with their gaps filled."""
        ids = as_text(places["poi"])
        filled: dict[str, Any] = {}
        for role, listed in self.details.reindex(ids).set_axis(ids.index).items():
            if role == "private":
                filled[role] = listed.eq(True).to_numpy() | places.get(role, False)
            elif role in ("lat", "lon"):
                own = places.get(role, np.nan)
                filled[role] = np.where(np.isnan(own), listed, own)
            else:
                filled[role] = places.get(role, listed).fillna(listed)
        if "lat" in filled:
            self._warn_of_unlisted(table, ids[np.isnan(filled["lat"])].dropna())
        return filled

    def _warn_of_unlisted(self, table: Table, ids: pd.Series) -> None:
        if len(unlisted := ids[~ids.isin(self.details.index)]):
            table.warnings.append(
                InputWarning(
                    f"{self.parts.tables[0].source} lacks "
                    f"{counted(unlisted.nunique(), 'POI')} of {table.source}, such as "
                    f"{unlisted.iloc[0]!r}. Their check-ins have no coordinates.",
                    "List them, and check that both tables spell ids alike.",
                    row=table.place(unlisted.index[0])[1],
                    parameter="pois",
                )
            )


def read_lookups(
    pois: Any, tables: list[Table], options: Options
) -> list[Lookup | None]:
    """Return the POIs for each table: those given, or else those that lie beside it."""
    given = None if pois is None else _read(pois, tables[0], options)
    lookups = [given or (_read(t.pois, t, options) if t.pois else None) for t in tables]
    for table, lookup in zip(tables, lookups, strict=True):
        # Only their POIs tell LibCity's sets with a false Z from the others.
        if lookup and (zone := lookup.parts.tables[0].conventions.timezone):
            table.conventions = replace(table.conventions, timezone=zone)
    return lookups


def _read(pois: Any, checkins: Table, options: Options) -> Lookup:
    unwanted = {r: None for r, c in checkins.conventions.columns.items() if c is None}
    columns = {
        role: name
        for role, name in (unwanted | dict(options.columns)).items()
        if role in POI_DETAILS.names and not isinstance(name, int)
    }
    options = Options(POI_DETAILS, columns, encoding=options.encoding)
    if isinstance(pois, Table):
        parts = Parts([pois])
    elif is_paths(pois):
        parts = read_parts(pois, options, "pois")
    else:
        cells = typed_cells(as_pandas(pois))
        parts = Parts([Table({0: "The table of POIs"}, cells, "row")])
        apply_publishers(parts.tables[0], options)
    details = parse_pois(parts.tables, options)
    return Lookup(parts, details.set_axis(as_text(details.pop("poi"))))
