"""The filters of `predict_topk`."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from poiest._data.sequences import Queries, Sequences
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.ids import align_ids, as_ids


class Filters:
    """Rules out POIs by setting their scores to -inf."""

    def __init__(
        self,
        X: Sequences,
        candidates: Any,
        exclude_visited: bool,
        near: Any,
        radius_km: float | None,
    ) -> None:
        if near is not None and radius_km is None:
            raise ValueError("near= needs radius_km= too.")
        if radius_km is not None and not (
            isinstance(radius_km, Real) and radius_km >= 0
        ):
            raise ValueError(
                f"radius_km must be a number, 0 or more, got {radius_km!r}."
            )
        self.X, self.exclude_visited = X, exclude_visited
        self.radius_from_last = radius_km if near is None else None
        if self.radius_from_last is not None and not X.queries.length.all():
            raise ValueError(
                "radius_km= alone is measured from the last check-in, but a history is "
                "empty. Give near=(lat, lon)."
            )
        self.allowed = None if candidates is None else _listed(X, candidates)
        if near is not None:
            close = distance_km(X.pois.xyz, _point(near)) <= radius_km
            self.allowed = close if self.allowed is None else self.allowed & close

    def __call__(self, scores: np.ndarray, queries: Queries) -> None:
        X, width = self.X, scores.shape[1]
        if self.allowed is not None:
            np.copyto(scores, -np.inf, where=~self.allowed[:width])
        if self.exclude_visited:
            row, index = queries.history()
            scored = X.poi[index] < width
            scores[row[scored], X.poi[index[scored]]] = -np.inf
        if self.radius_from_last is not None:
            for line, here in zip(scores, X.poi[queries.stop - 1], strict=True):
                km = distance_km(X.pois.xyz[:width], X.pois.xyz[here])
                line[km > self.radius_from_last] = -np.inf


def _listed(X: Sequences, candidates: Any) -> np.ndarray:
    if not pd.api.types.is_list_like(candidates):
        raise TypeError(f"candidates= must be a list of POI ids, got {candidates!r}.")
    ids = align_ids(as_ids(list(candidates), "candidates="), X.pois.ids, "candidates=")
    listed = X.pois.ids.isin(ids)
    if len(unknown := ids.difference(X.pois.ids[listed], sort=False)):
        warnings.warn(
            f"candidates= names {len(unknown)} POI(s) that the model does not know and "
            f"cannot recommend, first {unknown.tolist()[0]!r}.",
            stacklevel=2,
        )
    return listed


def _point(near: Any) -> np.ndarray:
    try:
        lat, lon = np.asarray(near, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"near= must be (lat, lon), got {near!r}.") from None
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise ValueError(f"near={near!r} is out of range. Are lat and lon swapped?")
    return unit_vectors(lat, lon)
