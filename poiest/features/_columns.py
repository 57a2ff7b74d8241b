"""Ready-made features for a column of the catalogue, or a column about the user."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from poiest._data.privacy import MIN_PEOPLE
from poiest._data.sequences import Change, Sequences
from poiest._data.table import as_labels
from poiest._engine.features import CountingGroup, FeatureGroup, columns, log_count
from poiest._engine.histories import CandidateBatch
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.tally import Tally
from poiest.exceptions import Argument, InputError

_MOST_LEVELS = 12


class _Column(FeatureGroup):
    """A column whose values fall into a few levels: quantiles, or the commonest labels."""

    levels_: np.ndarray

    def __init__(self, column: str) -> None:
        self.column = column

    def _as_of(self, X: Sequences) -> Self:
        group = copy.copy(self)  # the levels say which feature is which, so they stay
        group.refresh(X)
        return group

    def _learn_levels(self, values: np.ndarray, fewest: int) -> None:
        counts = pd.Series(values).dropna().value_counts(sort=False)
        if values.dtype == object:
            labels = pd.Series(counts.to_numpy(), as_labels(counts.index))
            labels = labels.groupby(level=0).sum()
            labels = labels.sort_values(ascending=False, kind="stable")
            common = labels.index[labels >= fewest]
            self.levels_ = common[:_MOST_LEVELS].to_numpy(object)
            return
        ordered = np.sort(values[~np.isnan(values)])
        n = min(_MOST_LEVELS, len(ordered) // fewest)
        cuts = np.arange(1, n) * len(ordered) // max(n, 1)
        above, start = [], 0
        for cut in ordered.searchsorted(ordered[cuts - 1], "right").tolist():
            if start + fewest <= cut <= len(ordered) - fewest:  # ties move a cut up
                above.append(start := cut)
        # Each bound lies halfway between two values, so that it is no one's own.
        self.levels_ = np.array([(ordered[i - 1] + ordered[i]) / 2 for i in above])

    @property
    def _is_text(self) -> bool:
        return self.levels_.dtype == object

    def _level(self, values: np.ndarray) -> np.ndarray:
        """Return each value's level from 0, or -1 for a gap or a rare label."""
        if self._is_text:
            which, distinct = pd.factorize(values)
            levels = pd.Index(self.levels_, dtype=object)
            found = levels.get_indexer(as_labels(distinct))
            return np.append(found, -1)[which]
        numbers = np.asarray(pd.to_numeric(values, errors="coerce"), dtype=float)
        return np.where(np.isnan(numbers), -1, self.levels_.searchsorted(numbers))

    def _encoded(self, level: np.ndarray) -> np.ndarray:
        """Return a column for each label, or one with the rank of a number."""
        if self._is_text:
            return level[:, None] == np.arange(len(self.levels_))
        return np.where(level < 0, np.nan, level / max(len(self.levels_), 1))[:, None]

    def _encoded_names(self, signal: str) -> list[str]:
        n = len(self.levels_)
        details = [f"label {i}" for i in range(n)] if self._is_text else ["rank"]
        return [f"{signal}/{detail}" for detail in details]


class POIColumn(_Column):
    """Features from a column of the catalogue, such as the price or the cuisine.

    The ranker reads the POI's value, and how many of the user's visits were to POIs
    with a value like it. That also serves venues that no one has visited yet.

    Parameters
    ----------
    column : str
        A column of ``pois``: numbers, text or true and false. ``explain=True`` reports
        it under this name.

    Attributes
    ----------
    levels_ : ndarray
        The twelve commonest labels among public POIs, or the bounds between quantiles.

    See Also
    --------
    UserColumn, FeatureGroup

    Examples
    --------
    >>> from poiest import POIColumn, make_checkins, make_mobility
    >>> checkins = make_checkins(20, 50, 600)
    >>> venues = checkins[["poi"]].drop_duplicates().assign(price=lambda t: t.poi % 3)
    >>> pipe = make_mobility(pois=venues, features=[POIColumn("price")]).fit(checkins)
    >>> pipe["model"].feature_names_[-3:]
    ['price/rank', 'price/your visits', 'price/your share']
    """

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        own = [f"{self.column}/your visits", f"{self.column}/your share"]
        return self._encoded_names(self.column) + own

    def fit(self, X: Sequences) -> Self:
        """Learn the column's levels."""
        if not X.pois.has(self.column):
            raise InputError(
                f"POIColumn({self.column!r}) names no column of the catalogue, which has "
                f"{list(X.pois.attributes)}.",
                ["Correct the name, or pass the catalogue as ", Argument("pois"), "."],
                column=self.column,
                parameter="features",
            )
        public = X.pois.listed & ~X.pois.private
        self._learn_levels(X.pois.column(self.column)[public], fewest=1)
        return self

    def refresh(self, X: Sequences) -> None:
        """Keep the levels, which the ranker was trained with."""

    def anonymize(self, X: Sequences, min_people: int) -> None:
        """Do nothing: the levels come from public venues, not from people."""

    def _update(self, change: Change) -> None:
        pass

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        """Return the POI's value, and the user's visits to POIs at its level."""
        pois, histories = batch.X.pois, batch.histories
        level = self._level(pois.column(self.column, batch.poi))
        of_places = self._level(pois.column(self.column, histories.places.code))
        own = DistinctInRuns(histories.offsets, of_places[histories.places.entry] + 1)
        visits = np.append(own.total(), 0)[own.find(batch.query, level + 1)]
        visits = np.where(level < 0, np.nan, visits)
        share = visits / batch.queries.length[batch.query]
        return np.hstack([self._encoded(level), columns(log_count(visits), share)])


class UserColumn(_Column, CountingGroup):
    """Features from a column about the user, such as the age group or the plan.

    The column is one of the check-ins, and a history's last row gives its value. The
    ranker reads that value, and how much people who share it favour each POI.

    Parameters
    ----------
    column : str
        A column that the sequencer's ``user_columns`` keeps; `make_mobility` sees to
        that. ``explain=True`` reports it under this name.

    Attributes
    ----------
    levels_ : ndarray
        Up to twelve labels that five or more users share, or bounds between quantiles.

    See Also
    --------
    POIColumn, FeatureGroup

    Examples
    --------
    >>> from poiest import UserColumn, make_checkins, make_mobility
    >>> checkins = make_checkins(20, 50, 600).assign(age=lambda t: 20 + t.user)
    >>> pipe = make_mobility(features=[UserColumn("age")]).fit(checkins)
    >>> pipe["model"].feature_names_[-2:]
    ['age/visitors like you', 'age/lift']
    """

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return [f"{self.column}/visitors like you", f"{self.column}/lift"]

    @property
    def context_names(self) -> list[str]:  # type: ignore[override]
        return self._encoded_names(f"your {self.column}")

    def fit(self, X: Sequences) -> Self:
        """Learn the column's levels, and count each level's visitors to each POI."""
        if self.column not in X.user_columns:
            raise InputError(
                f"UserColumn({self.column!r}) names no column that the sequencer keeps.",
                f"Give CheckinSequencer user_columns=[{self.column!r}].",
                column=self.column,
                parameter="features",
            )
        first = X.offsets[:-1][np.diff(X.offsets) > 0]
        self._learn_levels(self._values(X, first), MIN_PEOPLE)
        self.refresh(X)
        return self

    def refresh(self, X: Sequences) -> None:
        """Count again, with the levels that the ranker was trained with."""
        self.visitors_, self.totals_ = Tally(), np.zeros(len(self.levels_) + 2, int)
        self._add(self._sums(X), X.n_known)

    def anonymize(self, X: Sequences, min_people: int) -> None:
        """Keep only the counts that rest on enough people."""
        self.refresh(X)
        self.visitors_ = self.visitors_.where(self.visitors_.items()[2] >= min_people)

    def _add(self, sums: list[Tally], n_pois: int) -> None:
        poi, level, visitors = sums[0].items()
        more = np.bincount(level, visitors, len(self.totals_)).astype(int)
        self.visitors_ = self.visitors_ + Tally.of(level, poi, visitors)
        self.totals_ = self.totals_ + more

    def _values(self, X: Sequences, index: Any) -> np.ndarray:
        if self.column not in X.user_columns:
            return np.full(len(index), np.nan)
        return X.user_columns[self.column][index]

    def _sums(self, X: Sequences) -> list[Tally]:
        """Count visitors by (POI, level + 1)."""
        known = X.places.code < X.n_known
        last = X.offsets[X.places.run[known] + 1] - 1
        level = self._level(self._values(X, last)) + 1
        return [Tally.count(X.places.code[known], level)]

    def _asking(self, batch: CandidateBatch) -> np.ndarray:
        return self._level(self._values(batch.X, batch.queries.stop - 1))

    def transform(self, batch: CandidateBatch) -> np.ndarray:
        """Return the POI's visitors at the user's level, and their ratio to chance."""
        level = self._asking(batch)[batch.query] + 1
        visitors = np.where(level, self.visitors_.get(level, batch.poi), np.nan)
        share = self.totals_[level] / max(self.totals_.sum(), 1)
        expected = batch.X.pois.visitors[batch.poi] * share
        return columns(log_count(visitors), log_count(visitors) - log_count(expected))

    def transform_context(self, batch: CandidateBatch) -> np.ndarray:
        """Return the user's value."""
        return self._encoded(self._asking(batch))
