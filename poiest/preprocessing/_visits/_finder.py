"""From GPS fixes to check-ins."""

from collections.abc import Mapping
from datetime import timedelta
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from poiest._data.table import CheckinTable
from poiest._primitives.durations import Duration, read_duration
from poiest._primitives.ids import as_id_list
from poiest._primitives.parameters import (
    COUNT,
    Interval,
    check_parameter,
    check_parameters,
)
from poiest._primitives.people import ONE_PERSON
from poiest._primitives.warn import warn
from poiest.exceptions import InputWarning
from poiest.preprocessing._visits._fixes import Stays, Window, find_stays
from poiest.preprocessing._visits._place_ids import make_key
from poiest.preprocessing._visits._places import Places, no_visitors
from poiest.preprocessing._visits._venues import LABELS, read_venues, venue_table

_DURATION = [str, timedelta, np.timedelta64]
_RADIUS = Interval(Real, 0.001, 50, closed="left")  # 50 and more are surely metres
_COLUMNS = ("user", "poi", "time", "lat", "lon", "end", "private", "n_fixes")


class VisitFinder(TransformerMixin, BaseEstimator):
    """Turn GPS fixes into check-ins: find where people stayed, and name the places.

    A stay is a run of one user's fixes that lie within ``radius_km`` of the first, and
    that lasts at least ``min_stay``. Stays become the venues of a catalogue where one
    is near, and are otherwise clustered into found places.

    Fixes have the columns ``time``, ``lat`` and ``lon``, and optionally ``user`` and
    ``utc_offset``. They may come in any order. Repeats, single wild fixes, and fixes
    at (0, 0) or without coordinates are left out, and counted in a warning.

    Parameters
    ----------
    radius_km : float, default=0.2
        How far someone may move from a stay's first fix without ending the stay.
    min_stay : str or Timedelta, default="20min"
        The shortest stay. A bare number is refused, because it has no unit.
    max_gap : str or Timedelta, default="12h"
        The longest silence during which someone is taken to remain at their last fix.
        Receivers fall silent indoors, but also on trains and planes.
    place_radius_km : float, default=None
        How far a stay may lie from the centre of its venue or place. None is half of
        ``radius_km``.
    share_radius_km : float, default=0.025
        How close different users' places must lie to be one place while it is
        private. Neighbours who live farther apart keep places of their own. At most
        ``place_radius_km`` is used.
    min_visitors : int, default=5
        A found place is private unless this many users have stayed there.
    pois : DataFrame, default=None
        A catalogue with ``poi``, ``lat`` and ``lon``, and optionally ``category``,
        ``name``, ``closed`` and ``private``. A closed venue matches no stay. Nor does
        a private one, unless the fixes of `fit` are one person's and name no user.
    columns : dict, default=None
        Your names for the columns of the fixes, as in ``{"lon": "lng"}``. The output
        always has the standard names.

    Attributes
    ----------
    places_ : DataFrame
        A row for each venue and found place: ``poi``, ``lat``, ``lon``,
        ``n_visitors``, ``private``, ``listed`` (it is in the catalogue), ``closed``,
        and the catalogue's ``category`` and ``name``.
    visitors_ : DataFrame
        Who has stayed where: ``poi``, ``user``, and the ``lat`` and ``lon`` around
        which that user's stays there lie.
    key_ : ndarray of shape (32,)
        The secret from which the ids of places that `fit` did not see are made.
    one_person_ : bool
        Whether the fixes of `fit` were one person's and named no user.
    has_utc_offset_ : bool
        Whether the fixes of `fit` had a ``utc_offset``, so that the output has one.

    See Also
    --------
    CheckinSequencer : The next step of a pipeline.
    describe_checkins : Counts and problems of the check-ins that come out.

    References
    ----------
    .. [1] Q. Li, Y. Zheng, X. Xie, Y. Chen, W. Liu and W.-Y. Ma (2008). Mining user
       similarity based on location history. ACM SIGSPATIAL GIS.

    Examples
    --------
    >>> import pandas as pd
    >>> from poiest import VisitFinder
    >>> fixes = pd.DataFrame({
    ...     "time": pd.date_range("2024-05-06 08:00", periods=8, freq="10min"),
    ...     "lat": [41.10] * 3 + [41.11] + [41.12] * 4,
    ...     "lon": -87.9,
    ... })
    >>> VisitFinder().fit_transform(fixes)[["poi", "time", "end", "lat", "private"]]
           poi                time                 end    lat  private
    0  place-1 2024-05-06 08:00:00 2024-05-06 08:30:00  41.10     True
    1  place-2 2024-05-06 08:40:00 2024-05-06 09:10:00  41.12     True
    """

    _allowed = {
        "radius_km": [_RADIUS],
        "min_stay": _DURATION,
        "max_gap": _DURATION,
        "place_radius_km": [_RADIUS, None],
        "share_radius_km": [_RADIUS],
        "min_visitors": COUNT,
        "pois": [object],  # any kind of table; `read_venues` checks it
        "columns": [Mapping, None],
    }

    learns_incrementally = True  # `Pipeline.partial_fit` calls its own

    places_: pd.DataFrame
    visitors_: pd.DataFrame
    key_: np.ndarray
    one_person_: bool
    has_utc_offset_: bool

    def __init__(
        self,
        radius_km: float = 0.2,
        min_stay: Duration = "20min",
        max_gap: Duration = "12h",
        *,
        place_radius_km: float | None = None,
        share_radius_km: float = 0.025,
        min_visitors: int = 5,
        pois: Any = None,
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        self.radius_km = radius_km
        self.min_stay = min_stay
        self.max_gap = max_gap
        self.place_radius_km = place_radius_km
        self.share_radius_km = share_radius_km
        self.min_visitors = min_visitors
        self.pois = pois
        self.columns = columns

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn the places at which the users of a table of fixes stayed.

        Parameters
        ----------
        X : DataFrame
            GPS fixes.
        y : None
            Ignored.

        Returns
        -------
        self : VisitFinder
        """
        places, _, has_utc_offset = self._learn(X)
        return self._keep(places, has_utc_offset)

    def fit_transform(self, X: Any, y: None = None) -> pd.DataFrame:
        """Return ``fit(X).transform(X)``, detecting the stays only once."""
        places, stays, has_utc_offset = self._learn(X)
        visits = _as_checkins(stays, places, has_utc_offset)
        self._keep(places, has_utc_offset)
        return visits

    def partial_fit(self, X: Any, y: None = None) -> Self:
        """Learn new places and visitors. Known places keep their ids and coordinates.

        Parameters
        ----------
        X : DataFrame
            More GPS fixes. Giving the same ones again changes nothing.
        y : None
            Ignored.

        Returns
        -------
        self : VisitFinder
        """
        if not hasattr(self, "places_"):
            return self.fit(X)
        places, stays = self._read(X)
        return self._keep(places.learn(stays), self.has_utc_offset_)

    def transform(self, X: Any) -> pd.DataFrame:
        """Return the stays in a table of fixes as check-ins.

        Parameters
        ----------
        X : DataFrame
            GPS fixes, possibly none.

        Returns
        -------
        checkins : DataFrame
            A row for each stay, in order of user and time, with the columns of
            `get_feature_names_out`. ``lat`` and ``lon`` are the place's. A stay at an
            unknown place, or at a private place of other users, is private and has
            its own coordinates. Its id is the same in every call.
        """
        places, stays = self._read(X)
        if not self.has_utc_offset_ and not np.isnan(stays.utc_offset).all():
            warning = InputWarning(
                "These fixes have a UTC offset, but those of fit had none, so the "
                "check-ins leave it out.",
                "To keep it, fit on fixes that have one.",
                column=(self.columns or {}).get("utc_offset", "utc_offset"),
            )
            warn(warning)
        return _as_checkins(stays, places, self.has_utc_offset_)

    def forget(self, users: Any) -> Self:
        """Remove users, their part in counts and centres, and places only they went to.

        A found place that is left with too few visitors becomes private again.

        Parameters
        ----------
        users : id or list of ids
            Users who are not known are passed over.

        Returns
        -------
        self : VisitFinder
        """
        places = self._places().without_users(as_id_list(users, "users"))
        return self._keep(places, self.has_utc_offset_)

    def anonymize(self, min_people: int) -> Self:
        """Remove all users and private places, from the ``pois`` parameter too.

        Parameters
        ----------
        min_people : int
            Found places with fewer visitors are removed as well, and venues with
            fewer have their count set to 0.

        Returns
        -------
        self : VisitFinder
        """
        check_parameter("min_people", min_people, COUNT)
        places = self._places().anonymous(min_people)
        if self.pois is not None:
            catalogue = venue_table(self.pois)
            self.pois = _without_rows(catalogue.frame, catalogue.flags("private"))
        return self._keep(places, self.has_utc_offset_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the check-ins' columns; ``input_features`` is ignored."""
        check_is_fitted(self)
        return np.array(_names(self.places_, self.has_utc_offset_), dtype=object)

    def _window(self) -> Window:
        """Check all parameters, and return those that detect stays."""
        min_stay = read_duration(self.min_stay, "min_stay")
        max_gap = read_duration(self.max_gap, "max_gap")
        check_parameters(self)
        return Window(float(self.radius_km), min_stay, max_gap)

    def _settings(self) -> tuple[float, float, int]:
        """Return the parameters that make places of stays."""
        radius_km = self.place_radius_km or self.radius_km / 2
        return radius_km, min(self.share_radius_km, radius_km), self.min_visitors

    def _learn(self, X: Any) -> tuple[Places, Stays, bool]:
        """Return the places and stays of ``X``, and whether it has UTC offsets."""
        window, venues = self._window(), read_venues(self.pois)
        table, nobody = CheckinTable(X, self.columns), no_visitors(venues["poi"])
        stays = find_stays(table, window, pd.Index(nobody["user"]))
        key = make_key(stays.xyz[stays.chronological()].tobytes())
        one_person = stays.users.tolist() == [ONE_PERSON]
        places = Places(venues, nobody, key, one_person, *self._settings())
        return places.learn(stays, serial=True), stays, "utc_offset" in table

    def _read(self, X: Any) -> tuple[Places, Stays]:
        """Return the fitted places, and the stays of ``X``."""
        window, places = self._window(), self._places()
        table = CheckinTable(X, self.columns, allow_empty=True)
        return places, find_stays(table, window, places.users)

    def _places(self) -> Places:
        check_is_fitted(self)
        learned = self.places_, self.visitors_, self.key_, self.one_person_
        return Places(*learned, *self._settings())

    def _keep(self, places: Places, has_utc_offset: bool) -> Self:
        self.__dict__.update(  # in one step, which an interrupt cannot split
            places_=places.table,
            visitors_=places.visitors,
            key_=places.key,
            one_person_=places.one_person,
            has_utc_offset_=has_utc_offset,
        )
        return self


def _names(places: pd.DataFrame, has_utc_offset: bool) -> list[str]:
    labels = [name for name in LABELS if name in places]
    return [*_COLUMNS, *labels, *["utc_offset"] * has_utc_offset]


def _as_checkins(stays: Stays, places: Places, has_utc_offset: bool) -> pd.DataFrame:
    checkins = places.describe(stays).assign(
        user=stays.users[stays.user],
        time=stays.time,
        end=stays.end,
        n_fixes=stays.n_fixes,
        utc_offset=stays.utc_offset,
    )
    return checkins[_names(places.table, has_utc_offset)].reset_index(drop=True)


def _without_rows(frame: pd.DataFrame, drop: np.ndarray) -> pd.DataFrame:
    """Drop rows, and their values from the categories and levels that outlive them."""
    levels = [name for name in frame.index.names if name not in (None, *frame.columns)]
    kept = frame[~drop].reset_index(levels).reset_index(drop=True)
    for name in kept.select_dtypes("category"):
        kept[name] = kept[name].cat.remove_unused_categories()
    return kept
