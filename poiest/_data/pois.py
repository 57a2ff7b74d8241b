"""The table of POIs that sequences point into."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from poiest._primitives.arrays import best_in_group, pair_key, split_key
from poiest._primitives.geo import unit_vectors


def freeze_arrays(container: object) -> None:
    """Make the arrays that a dataclass holds read-only."""
    for value in vars(container).values():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False


@dataclass(frozen=True, eq=False, repr=False)
class POITable:
    """One entry for each POI; its position is the POI's code.

    Attributes
    ----------
    ids : pandas.Index
        The caller's ids.
    lat, lon : ndarray of shape (n_pois,)
        Degrees.
    xyz : ndarray of shape (n_pois, 3)
        The same places as unit vectors.
    count : ndarray of shape (n_pois,)
        Fitted check-ins.
    category : ndarray of shape (n_pois,)
        Position in ``categories``, or -1.
    categories : pandas.Index
        The distinct categories, as text.
    names : pandas.Index or None
        Display names, if the check-ins had any.
    """

    ids: pd.Index
    lat: np.ndarray
    lon: np.ndarray
    xyz: np.ndarray
    count: np.ndarray
    category: np.ndarray
    categories: pd.Index
    names: pd.Index | None

    def __post_init__(self) -> None:
        freeze_arrays(self)

    def __len__(self) -> int:
        return len(self.lat)

    def __repr__(self) -> str:
        return f"POITable({len(self):,} POIs)"

    @classmethod
    def from_rows(
        cls,
        ids: pd.Index,
        rows: np.ndarray,
        poi: np.ndarray,
        lat: np.ndarray,
        lon: np.ndarray,
        category: pd.Series | None,
        name: pd.Series | None,
    ) -> Self:
        """Describe POIs from the check-ins at ``rows``, whose codes are ``poi``.

        A POI with several coordinates, categories or names gets the one on most of
        its rows. Of equally frequent ones, the first in ``rows`` wins.
        """
        n = len(ids)
        place, places = _most_common(poi, lon[rows] + 1j * lat[rows], n)
        kinds, categories = np.full(n, -1), pd.Index([], dtype="str")
        if category is not None:
            kinds, labels = _most_common(poi, category.array[rows], n)
            categories = pd.Index(labels).astype(str)
        names = None
        if name is not None:
            codes, labels = _most_common(poi, name.array[rows], n)
            names = pd.Index(labels).astype(str).append(_no_names(1)).take(codes)
        lat, lon = places.imag[place], places.real[place]
        count = np.zeros(n, dtype=np.int64)
        return cls(
            ids, lat, lon, unit_vectors(lat, lon), count, kinds, categories, names
        )

    def append(self, other: "POITable") -> Self:
        """Return a table with the other's POIs after these."""
        categories = self.categories.append(other.categories).unique()
        recode = np.append(categories.get_indexer(other.categories), -1)
        names = None
        if self.names is not None or other.names is not None:
            names = self._names().append(other._names())
        return replace(
            self,
            ids=self.ids.append(other.ids),
            category=np.concatenate([self.category, recode[other.category]]),
            categories=categories,
            names=names,
            **{
                field: np.concatenate([getattr(self, field), getattr(other, field)])
                for field in ("lat", "lon", "xyz", "count")
            },
        )

    def _names(self) -> pd.Index:
        return _no_names(len(self)) if self.names is None else self.names

    def columns(self, codes: np.ndarray) -> dict[str, object]:
        """Return the columns that describe the given POIs to a caller."""
        columns = {"poi": self.ids.take(codes)}
        columns |= {"lat": self.lat[codes], "lon": self.lon[codes]}
        if len(self.categories):
            labels = self.categories.append(_no_names(1))
            columns["category"] = labels.take(self.category[codes])
        if self.names is not None:
            columns["name"] = self.names.take(codes)
        return columns


def _no_names(n: int) -> pd.Index:
    return pd.Index([None] * n, dtype="str")


def _most_common(
    poi: np.ndarray, values: np.ndarray, n_pois: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each POI's commonest value as a code (-1 if none), and the values."""
    codes, distinct = pd.factorize(values)
    given = codes >= 0
    pair, pairs = pd.factorize(pair_key(poi[given], codes[given]))
    owner, code = split_key(pairs)
    best = best_in_group(owner, np.bincount(pair), 1)
    result = np.full(n_pois, -1)
    result[owner[best]] = code[best]
    return result, distinct
