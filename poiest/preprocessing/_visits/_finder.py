"""From GPS fixes to check-ins."""

from collections.abc import Mapping
from datetime import timedelta
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from poiest._data.catalogue import merged_catalogue
from poiest._primitives.geo import unit_vectors
from poiest._primitives.ids import as_id_list
from poiest._primitives.moments import Duration, read_duration
from poiest._primitives.parameters import (
    COUNT,
    Interval,
    check_parameter,
    check_parameters,
)
from poiest._primitives.people import ONE_PERSON
from poiest._primitives.step import Step
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputWarning
from poiest.preprocessing._visits._input import (
    LABELS,
    Batch,
    catalogue_of_places,
    read_venues,
    report_far_off,
    report_unplaced,
    venue_table,
)
from poiest.preprocessing._visits._log import Log, Revision, in_order
from poiest.preprocessing._visits._places import Places, make_key, no_visitors
from poiest.preprocessing._visits._rows import Stays
from poiest.preprocessing._visits._stays import REPEATED, Window, find_stays

_DURATION = [str, timedelta, np.timedelta64]
_RADIUS = Interval(Real, 0.001, 50, closed="left")  # 50 and more are surely metres
_COLUMNS = ("user", "poi", "time", "lat", "lon", "end", "private", "n_fixes")


class VisitFinder(TransformerMixin, Step):
    """Turn GPS fixes into check-ins: find where people stayed, and name the places.

    A stay is a run of one user's fixes that lie within ``radius_km`` of the first, and
    that lasts at least ``min_stay``. Stays become the venues of a catalogue where one
    is near, and are otherwise clustered into found places.

    Fixes have the columns ``time``, ``lat`` and ``lon``, and optionally ``user``,
    ``utc_offset``, ``accuracy`` (in metres) and ``device``. They may come in any order.
    Those that cannot be right, or are too coarse, are left out and counted in a warning.
    Rows that have an ``end`` are taken as stays, and only given places.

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
        How many users make a found place, or a venue that has a regular, public.
    open_days : int, default=4
        For how many of a user's latest days the fixes are kept. Batches that are no
        later than that give exactly the stays that the fixes give at once.
    pois : DataFrame, default=None
        A catalogue with ``poi``, ``lat`` and ``lon``, and optionally ``category``,
        ``name``, ``closed`` and ``private``. A closed venue matches no stay. Nor does
        a home or one that is marked private, unless the fixes of `fit` are one
        person's and name no user.
    columns : dict, default=None
        Your names for the columns of the fixes, as in ``{"lon": "lng"}``. The output
        always has the standard names.

    Attributes
    ----------
    places_ : DataFrame
        A row for each venue and found place: ``poi``, ``lat``, ``lon``,
        ``n_visitors``, ``private``, ``listed`` (it is in the catalogue) and ``found``
        (it came from stays). From the catalogue come ``closed``, ``home``, ``stated``
        (its ``private``: 1, 0, or -1 for a gap), ``category`` and ``name``.
    visitors_ : DataFrame
        Who has stayed where: ``poi``, ``user``, and the ``lat`` and ``lon`` around
        which that user's stays there lie.
    log_ : object
        The users' stays, and the fixes of their open days.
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
        "open_days": COUNT,
        "pois": [object],  # any kind of table; `read_venues` checks it
        "columns": [Mapping, None],
    }

    places_: pd.DataFrame
    visitors_: pd.DataFrame
    log_: Log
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
        open_days: int = 4,
        pois: Any = None,
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        self.radius_km = radius_km
        self.min_stay = min_stay
        self.max_gap = max_gap
        self.place_radius_km = place_radius_km
        self.share_radius_km = share_radius_km
        self.min_visitors = min_visitors
        self.open_days = open_days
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
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: None = None) -> pd.DataFrame:
        """Return ``fit(X).transform(X)``, detecting the stays only once."""
        zone = self._fit(X)
        return self._as_checkins(self._places(), self.log_.stays, self.log_.users, zone)

    def partial_fit(self, X: Any = None, y: None = None, *, pois: Any = None) -> Self:
        """Take in more fixes and changes to the catalogue. Known places keep their ids.

        Parameters
        ----------
        X : DataFrame, default=None
            More GPS fixes. Giving the same ones again changes nothing.
        y : None
            Ignored.
        pois : DataFrame, default=None
            New venues, and changes to known ones. An empty cell changes nothing.

        Returns
        -------
        self : VisitFinder
        """
        if hasattr(self, "places_"):
            self._update(X, pois)
        else:
            self._fit(X, pois)
        return self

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
        check_is_fitted(self)
        window, batch = self._window(), self._read(X)
        if isinstance(batch.rows, Stays):
            stays = batch.rows[batch.rows.order()]
        else:
            fixes, origin = in_order(batch.rows)
            found = find_stays(fixes, window)
            left_out = {why: origin[at] for why, at in found.left_out.items()}
            batch.report_left_out(left_out)
            batch.report_absent_users(stays := found.stays)
        report_far_off(stays, stays[:0], batch.aware)
        return self._as_checkins(self._places(), stays, batch.users, batch.zone)

    def forget(self, users: Any) -> Self:
        """Remove users, their fixes and stays, and private places only they went to.

        A place that is left with too few visitors becomes private again. Their old fixes
        are passed over from now on.

        Parameters
        ----------
        users : id or list of ids
            Users who are not known are passed over.

        Returns
        -------
        self : VisitFinder
        """
        places, users = self._places(), as_id_list(users, "users")
        log = self.log_.without_users(users)
        places = log.judging(places.without_users(users))
        return self._keep(log, places, catalogue_of_places(self.pois, places.table))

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
        return self._keep(Log(), places, catalogue_of_places(self.pois, places.table))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the check-ins' columns; ``input_features`` is ignored."""
        check_is_fitted(self)
        labels = [name for name in LABELS if name in self.places_]
        names = [*_COLUMNS, *labels, *["utc_offset"] * self.has_utc_offset_]
        return np.array(names, dtype=object)

    def _verdicts(self) -> tuple[pd.Index, np.ndarray]:
        """Return the places' ids and whether each is private, for the sequencer."""
        return pd.Index(self.places_["poi"]), self.places_["private"].to_numpy()

    def _update(self, X: Any, pois: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Do `partial_fit`; return the check-ins to add, and the earlier ones to withdraw."""
        check_parameters(self)
        places, log = self._places(), self.log_
        catalogue, revision, zone = self.pois, None, "UTC" if log.aware else None
        if pois is not None:
            catalogue = merged_catalogue(catalogue, venue_table(pois).frame, None)
            places = log.judging(places.with_venues(read_venues(catalogue)))
            catalogue = catalogue_of_places(catalogue, places.table)
            report_unplaced(places.table[len(self.places_) :])
        if X is not None and len((batch := self._read(X)).rows):
            log, revision, zone = self._revision(batch)
        update = log.revised(places, revision)
        self._keep(update.log, update.places, catalogue)
        users, gone = update.log.users, update.withdrawn
        withdrawn = {"user": users[gone.user], "time": _as_times(gone.time, zone)}
        added = self._as_checkins(update.places, update.added, users, zone)
        return added, pd.DataFrame(withdrawn)

    def transform_continued(self, X: Any) -> pd.DataFrame:
        """Return the stays that fixes begin or change after the known ones; learn nothing."""
        log, revision, zone = self._revision(self._read(X))
        added = revision.added[revision.added.order()]
        return self._as_checkins(self._places(), added, log.users, zone)

    def _revision(self, batch: Batch) -> tuple[Log, Revision, Any]:
        """Return the log with a batch, how that changes the stays, and its times' zone."""
        batch = batch.on_timeline(self.log_.aware) if len(self.log_.users) else batch
        log, revision = self.log_.taking(batch, self._window(), self.open_days)
        revision.left_out.pop(REPEATED, None)  # a retried batch is no cause to warn
        batch.report_left_out(revision.left_out)
        report_far_off(revision.added, log.stays, log.aware)
        self._report_late(revision)
        return log, revision, batch.zone

    def _keep_only(self, shown: pd.Index) -> None:
        """Once anonymous, drop the places that the sequencer does not hand on."""
        places = self._places().only(shown)
        self._keep(self.log_, places, catalogue_of_places(self.pois, places.table))

    def _fit(self, X: Any, changes: Any = None) -> Any:
        """Do `fit` with changes to the catalogue, and return the zone of the times."""
        window, catalogue = self._window(), self.pois
        if changes is not None:
            catalogue = merged_catalogue(catalogue, venue_table(changes).frame, None)
        report_unplaced(venues := read_venues(catalogue))
        batch = Batch.read(X, self.columns, Log().users, allow_empty=len(venues) > 0)
        log, revision = Log().taking(batch, window, self.open_days)
        batch.report_left_out(revision.left_out)
        batch.report_absent_users(stays := revision.added)
        report_far_off(stays, stays[:0], batch.aware)
        key = make_key(stays.xyz[stays.chronological()].tobytes())
        one_person = log.users.tolist() == [ONE_PERSON]
        nobody = no_visitors(venues["poi"])
        places = Places(venues, nobody, key, one_person, *self._settings())
        update = log.revised(places, revision, serial=True)
        has_utc_offset = "utc_offset" in batch.table
        self._keep(update.log, update.places, catalogue, has_utc_offset_=has_utc_offset)
        return batch.zone

    def _window(self) -> Window:
        """Check all parameters, and return those that detect stays."""
        min_stay = read_duration(self.min_stay, "min_stay")
        max_gap = read_duration(self.max_gap, "max_gap")
        check_parameters(self)
        return Window(float(self.radius_km), self._settings()[0], min_stay, max_gap)

    def _settings(self) -> tuple[float, float, int]:
        """Return the parameters that make places of stays."""
        radius_km = float(self.place_radius_km or self.radius_km / 2)
        return radius_km, min(self.share_radius_km, radius_km), self.min_visitors

    def _places(self) -> Places:
        check_is_fitted(self)
        learned = self.places_, self.visitors_, self.key_, self.one_person_
        return Places(*learned, *self._settings())

    def _read(self, X: Any) -> Batch:
        batch = Batch.read(X, self.columns, self.log_.users, allow_empty=True)
        if not self.has_utc_offset_:
            batch.report_unused_offsets()
        return batch

    def _report_late(self, revision: Revision) -> None:
        if revision.n_late:
            warning = InputWarning(
                f"{revision.n_late:,} fixes are older than their users' latest "
                f"{self.open_days} days. Their stays are added, but may begin or end "
                "otherwise than if the fixes had come in time.",
                ["Fit again on all fixes, or raise ", Argument("open_days"), "."],
                parameter="open_days",
            )
            warn(warning)

    def _keep(self, log: Log, places: Places, catalogue: Any, **more: Any) -> Self:
        self.__dict__.update(  # in one step, which an interrupt cannot split
            pois=catalogue,
            log_=log,
            places_=places.table,
            visitors_=places.visitors,
            key_=places.key,
            one_person_=places.one_person,
            **more,
        )
        return self

    def _as_checkins(
        self, places: Places, stays: Stays, users: pd.Index, zone: Any
    ) -> pd.DataFrame:
        at = places.describe(stays, users)
        own = {
            "user": users[stays.user],
            "time": _as_times(stays.time, zone),
            "end": _as_times(stays.end, zone),
            "n_fixes": stays.n_fixes,
            "utc_offset": stays.utc_offset.astype(float),
        }
        names = self.get_feature_names_out()
        return pd.DataFrame({n: own[n] if n in own else at[n].array for n in names})


def group_stops(
    user: np.ndarray, time: np.ndarray, lat: np.ndarray, lon: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the number of each stop's place, from 0, and that place's coordinates.

    The places are those of a `VisitFinder` with its defaults. ``user`` holds codes.
    """
    none = np.zeros(len(user), dtype=np.int64)
    stays = Stays(user, time, time, unit_vectors(lat, lon), none, none)
    users, venues = pd.RangeIndex(user.max(initial=0) + 1), read_venues(None)
    nobody, settings = no_visitors(venues["poi"]), VisitFinder()._settings()
    places = Places(venues, nobody, make_key(b""), False, *settings)
    places = places.learn(stays, users, serial=True)
    at = places.describe(stays, users)
    label = places.ids.append(pd.Index(at["poi"])).factorize()[0][len(places.ids) :]
    return label, at["lat"].to_numpy(), at["lon"].to_numpy()


def _as_times(microseconds: np.ndarray, zone: Any) -> pd.DatetimeIndex:
    times = pd.DatetimeIndex(microseconds.astype("datetime64[us]"))
    return times if zone is None else times.tz_localize("UTC").tz_convert(zone)
