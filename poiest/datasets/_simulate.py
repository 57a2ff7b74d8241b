"""A simulated city."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from poiest._primitives.arrays import offsets_of, pair_key, split_key
from poiest._primitives.parameters import Interval, check_parameter

# Each category's share of the POIs, and the hour at which people go there.
_CATEGORIES = {
    "Cafe": (0.15, 8.0),
    "Office": (0.10, 9.0),
    "Restaurant": (0.25, 13.0),
    "Park": (0.05, 15.0),
    "Shop": (0.15, 17.0),
    "Gym": (0.05, 18.5),
    "Bar": (0.10, 21.0),
    "Home": (0.15, 22.5),
}
_SHARES, _HOURS = np.array(list(_CATEGORIES.values())).T
_OFFICE, _HOME = 1, 7  # positions in _CATEGORIES
_CENTRE = (48.0, 11.0)
_KM_PER_DEGREE = 111.2
_POIS_IN_A_DISTRICT = 80
_NEAREST = 40
_MAX_SIZE = 50_000_000


def make_checkins(
    n_users: int = 500,
    n_pois: int = 1_000,
    n_checkins: int = 30_000,
    *,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Simulate check-ins in a city.

    People have a home and a workplace, and go out at the hours that suit each kind of
    place. They return to places in proportion to past visits, less and less often try
    a new one, and then prefer it popular and close to where they are. The city's area
    grows with ``n_pois``. Figures on this data say nothing about real data.

    Parameters
    ----------
    n_users : int, default=500
    n_pois : int, default=1000
        POIs in the city; some may never be visited.
    n_checkins : int, default=30000
        Rows in all, shared unevenly, at least one for each user.
    random_state : int, Generator or None, default=0

    Returns
    -------
    checkins : DataFrame
        ``user``, ``poi``, ``time`` (naive local time in 2024), ``lat``, ``lon``,
        ``category`` and ``name``, sorted by user and time.

    Examples
    --------
    >>> from poiest import make_checkins
    >>> make_checkins(n_users=10, n_pois=50, n_checkins=200).shape
    (200, 7)
    """
    check_parameter("n_users", n_users, [Interval(Integral, 1, _MAX_SIZE)])
    check_parameter("n_pois", n_pois, [Interval(Integral, 1, _MAX_SIZE)])
    check_parameter("n_checkins", n_checkins, [Interval(Integral, n_users, _MAX_SIZE)])
    rng = np.random.default_rng(random_state)
    km, category, appeal = _build_city(n_pois, rng)
    activity = rng.lognormal(0, 0.7, n_users)
    floor = min(5, n_checkins // n_users)
    n_left = n_checkins - floor * n_users
    sizes = floor + rng.multinomial(n_left, activity / activity.sum())
    user = np.repeat(np.arange(n_users), sizes)
    time = _schedule(user, sizes, rng)
    poi = _wander(sizes, time, km, category, appeal, rng)

    lat = _CENTRE[0] + km[:, 0] / _KM_PER_DEGREE
    lon = _CENTRE[1] + km[:, 1] / (_KM_PER_DEGREE * np.cos(np.radians(lat)))
    labels = pd.Index(list(_CATEGORIES)).take(category)
    names = labels + " " + pd.RangeIndex(n_pois).astype(str)
    columns = {"user": user, "poi": poi, "time": time, "lat": lat[poi], "lon": lon[poi]}
    return pd.DataFrame(columns | {"category": labels[poi], "name": names[poi]})


def _build_city(n_pois: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return each POI's km north and east of the centre, category and appeal."""
    n_districts = -(-n_pois // _POIS_IN_A_DISTRICT)
    districts = rng.uniform(-1.5, 1.5, (n_districts, 2)) * np.sqrt(n_districts)
    km = rng.choice(districts, n_pois) + rng.normal(0, 0.5, (n_pois, 2))
    category = rng.choice(len(_SHARES), n_pois, p=_SHARES)
    return km, category, rng.lognormal(0, 1, n_pois)


def _schedule(
    user: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return times in order for each user: about three on each day that they are out."""
    days_out = np.clip(sizes // 3, 1, 300)[user]
    outing = rng.integers(days_out) + rng.random(len(sizes))[user]
    day = (outing * 300 / days_out).astype(int)
    hour = rng.choice(_HOURS, len(user)) + rng.normal(0, 0.8, len(user))
    seconds = day * 86_400 + (hour.clip(0, 23.99) * 3_600).astype(int)
    _, seconds = split_key(np.sort(pair_key(user, seconds)))
    return np.datetime64("2024-01-01", "us") + seconds.astype("timedelta64[s]")


def _wander(
    sizes: np.ndarray,
    time: np.ndarray,
    km: np.ndarray,
    category: np.ndarray,
    appeal: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Choose the POI of every check-in, one step of all users at a time."""
    tree, start = KDTree(km), offsets_of(sizes)[:-1]
    clock = pd.DatetimeIndex(time)
    hour, weekday = np.asarray(clock.hour + clock.minute / 60), clock.day_of_week < 5

    def choose(options: np.ndarray, weights: np.ndarray) -> np.ndarray:
        total = weights.cumsum(axis=1)
        picked = (total < rng.random((len(total), 1)) * total[:, -1:]).sum(axis=1)
        return options[np.arange(len(options)), picked]

    def nearby(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gaps, options = tree.query(points, range(1, min(_NEAREST, len(km)) + 1))
        return options, appeal[options] / (gaps + 0.2)

    def suits(options: np.ndarray, rows: np.ndarray) -> np.ndarray:
        hours_off = _HOURS[category[options]] - hour[rows, None]
        return 0.02 + np.exp(-0.5 * (hours_off / 1.5) ** 2)

    def settle(points: np.ndarray, kind: int) -> np.ndarray:
        options, weights = nearby(points)
        return choose(options, weights * np.where(category[options] == kind, 1, 1e-6))

    home = settle(rng.choice(km, len(sizes)), _HOME)
    work = settle(km[home] + rng.normal(0, 3, (len(sizes), 2)), _OFFICE)
    poi = np.empty(len(time), dtype=np.int64)
    poi[start] = home
    for step in range(1, sizes.max()):
        users = np.flatnonzero(sizes > step)
        rows = start[users] + step
        past = poi[start[users, None] + rng.integers(step, size=(len(users), 6))]
        poi[rows] = choose(past, suits(past, rows))
        curious = rows[rng.random(len(rows)) < 1.2 * step**-0.25]
        reach = rng.exponential(0.4, (len(curious), 1))
        shift = reach * rng.normal(size=(len(curious), 2))
        options, weights = nearby(km[poi[curious - 1]] + shift)
        poi[curious] = choose(options, weights * suits(options, curious))
        habit = rng.random(len(rows)) < 0.6
        to_work = habit & weekday[rows] & (np.abs(hour[rows] - _HOURS[_OFFICE]) < 1)
        to_home = habit & (hour[rows] > 22)
        poi[rows[to_work]] = work[users[to_work]]
        poi[rows[to_home]] = home[users[to_home]]
    return poi
