"""Small traces and catalogues along one meridian, for the tests of VisitFinder."""

import warnings

import numpy as np
import pandas as pd
from pandas.testing import assert_frame_equal

from poiest import InputWarning

START = pd.Timestamp("2022-05-09 13:00")
METRE = 1 / 111_195.08  # degrees of latitude
LAT, LON = 41.1, -87.9


def trace(metres, minutes=None, user="ann", start=START):
    """Return fixes so many metres north of one point, by default 10 minutes apart."""
    minutes = 10 * np.arange(len(metres)) if minutes is None else minutes
    time = start + pd.to_timedelta(np.array(minutes), unit="min")
    lat = LAT + np.array(metres) * METRE
    return pd.DataFrame({"user": user, "time": time, "lat": lat, "lon": LON})


def stays(start=START, **metres):
    """Return fixes in which each user stays once a day, at each of their points."""
    frames = []
    for user, points in metres.items():
        minutes = (1440 * np.arange(len(points))[:, None] + [0, 30]).ravel()
        frames.append(trace(np.repeat(points, 2), minutes, user, start))
    return pd.concat(frames, ignore_index=True)


def crowd(n, metres=0):
    return stays(**{f"user{i}": [metres] for i in range(n)})


def catalogue(metres, **columns):
    lat = LAT + np.array(list(metres.values())) * METRE
    return pd.DataFrame({"poi": list(metres), "lat": lat, "lon": LON, **columns})


def spans(visits):
    minutes = [
        (visits[name] - START) // pd.Timedelta("1min") for name in ("time", "end")
    ]
    return list(zip(*minutes, strict=True))


def north(frame):
    return ((frame["lat"] - LAT) / METRE).round().tolist()


def quietly(method, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)
        return method(*args)


def assert_same_state(one, other):
    if isinstance(one, pd.DataFrame):
        assert_frame_equal(one, other, check_exact=True)
    elif isinstance(one, dict):
        assert one.keys() == other.keys()
        for name, value in one.items():
            assert_same_state(value, other[name])
    elif isinstance(one, tuple):
        assert_same_state(dict(enumerate(one)), dict(enumerate(other)))
    elif isinstance(one, pd.Index) or not hasattr(one, "__dict__"):
        np.testing.assert_array_equal(one, other)
    else:
        assert_same_state(vars(one), vars(other))
