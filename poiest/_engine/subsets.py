"""The POIs that ``where`` and ``candidates`` leave."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_scalar

from poiest._data.catalogue import as_labels
from poiest._data.pois import POITable
from poiest._engine.requests import ByUser, Requests
from poiest._primitives.arrays import is_among, sorted_distinct
from poiest._primitives.ids import as_id_list
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning

_NOTHING = np.empty(0, dtype=np.int64)


def request_subsets(pois: POITable, requests: Requests) -> np.ndarray:
    """Return for each request None, or the sorted codes of the POIs that qualify."""
    finder, candidates = _Finder(pois), requests.keywords.candidates
    by_user = isinstance(candidates, Mapping) or (
        isinstance(candidates, pd.Series) and any(map(is_list_like, candidates.head(1)))
    )
    candidates = ByUser.of(candidates) if by_user else candidates
    listed = _each(requests, "candidates", candidates, finder.listed)
    subsets = _each(requests, "where", requests.keywords.where, finder.matching)
    for i, codes in enumerate(listed):
        if codes is not None:
            subsets[i] = codes if subsets[i] is None else _intersect(codes, subsets[i])
    finder.warn()
    return subsets


def _each(
    requests: Requests,
    name: str,
    keyword: Any,
    find: Callable[[Any], np.ndarray | None],
) -> np.ndarray:
    which, values = requests.cells(name, keyword)
    found = np.full(len(values) + 1, None)
    for i, value in enumerate(values):
        try:
            found[i] = find(value)
        except InputError as error:
            if value is keyword:
                raise
            requests.reject(which == i, name, *error.parts)
    return found[which]


def _intersect(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    return some[is_among(some, others)]


class _Finder:
    """Looks up the values of one call, and remembers those that name no POI."""

    def __init__(self, pois: POITable) -> None:
        self.pois = pois
        self.matched: dict[Any, np.ndarray] = {}
        self.unknown_ids: dict[Any, None] = {}
        self.unknown_values: dict[tuple[str, str], None] = {}

    def listed(self, candidates: Any) -> np.ndarray:
        if not is_list_like(candidates):
            raise InputError(
                [Argument("candidates", candidates), " is not a list."],
                "Give a list of POI ids.",
                parameter="candidates",
            )
        ids, pois = as_id_list(candidates, "candidates"), self.pois
        codes = pois.known.id_codes.find(ids, "candidates=")
        missing = ids[codes < 0]
        if len(missing) and len(pois) > pois.n_known:  # perhaps first seen in a history
            seen = pois.id_codes.take(slice(pois.n_known, None)).astype(str)
            later = pois.n_known + np.flatnonzero(seen.isin(missing.astype(str)))
            codes, missing = (
                np.append(codes, later),
                missing[~missing.astype(str).isin(seen)],
            )
        self.unknown_ids |= dict.fromkeys(missing.tolist())
        return sorted_distinct(codes[codes >= 0])

    def matching(self, where: Any) -> np.ndarray | None:
        if not isinstance(where, Mapping):
            raise InputError(
                [Argument("where"), f" is a {type(where).__name__}, not a dict."],
                ["Write it as ", Argument("where", {"category": "Cafe"}), "."],
                parameter="where",
            )
        # Arrow and Parquet fill in with None the keys that only other rows have.
        wanted = tuple(
            (name, self._labels(name, value))
            for name, value in where.items()
            if value is not None
        )
        if wanted and wanted not in self.matched:
            self.matched[wanted] = reduce(
                _intersect, (self._with(*item) for item in wanted)
            )
        return self.matched.get(wanted)

    def _labels(self, name: Any, value: Any) -> tuple[str, ...]:
        if not self.pois.has(name):
            columns = [
                c for c in ["category", *self.pois.attributes] if self.pois.has(c)
            ]
            raise InputError(
                [Argument("where"), f" names {name!r}, but the POIs have {columns}."],
                [
                    "Give the model a catalogue with that column, as ",
                    Argument("pois"),
                    ".",
                ],
                column=name,
                parameter="where",
            )
        values = list(value) if is_list_like(value) else [value]
        if isinstance(value, Mapping) or not all(map(is_scalar, values)):
            raise InputError(
                [Argument("where"), f" gives {name!r} a {type(value).__name__}."],
                "Give a value or a list of values; conditions are never evaluated.",
                column=name,
                parameter="where",
            )
        return tuple(_keys(values))

    def _with(self, name: str, labels: tuple[str, ...]) -> np.ndarray:
        """Return the POIs whose column has one of some values."""
        known = self.pois.known
        if ("where", name) not in known.memo:
            known.memo["where", name] = _by_value(known, name, 0)
        indexes = [known.memo["where", name], _by_value(self.pois, name, len(known))]
        parts = [_NOTHING]
        for label in dict.fromkeys(labels):
            found = [index[label] for index in indexes if label in index]
            parts += found
            if not found:
                self.unknown_values[name, label] = None
        return parts[1] if len(parts) == 2 else np.sort(np.concatenate(parts))

    def warn(self) -> None:
        if self.unknown_ids:
            problem = (
                f" names {len(self.unknown_ids)} POI(s) that the model does not know and "
                f"cannot recommend, first {next(iter(self.unknown_ids))!r}."
            )
            warning = InputWarning(
                [Argument("candidates"), problem], parameter="candidates"
            )
            warn(warning)
        if self.unknown_values:
            name, label = next(iter(self.unknown_values))
            problem = f" asks for the {name} {label!r}, which no POI has."
            warning = InputWarning(
                [Argument("where"), problem], "Check its spelling.", parameter="where"
            )
            warn(warning)


def _keys(values: Any) -> np.ndarray:
    """Spell values so that 1, 1.0, "1" and True are equal."""
    return as_labels([int(v) if isinstance(v, bool | np.bool_) else v for v in values])


def _by_value(pois: POITable, name: str, start: int) -> dict[str, np.ndarray]:
    """Return, for each value of a column, the codes from ``start`` on that have it."""
    if start == len(pois) or not pois.has(name):
        return {}
    values = pois.column(name, slice(start, None))
    given = np.flatnonzero(pd.notna(values))
    keys = _keys(values[given].tolist())
    groups = pd.Series(given).groupby(keys, sort=False).indices
    return {key: start + given[rows] for key, rows in groups.items()}
