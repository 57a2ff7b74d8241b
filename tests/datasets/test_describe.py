"""describe_checkins, on tables that were worked on paper."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from poiest import InputError, describe_checkins

START = pd.Timestamp("2022-05-09")
KM = 1 / 111.195  # degrees of latitude


def table(pois, hours=None, **columns):
    hours = range(len(pois)) if hours is None else hours
    time = [START + pd.Timedelta(hours=hour) for hour in hours]
    given = {"user": 1, "poi": list(pois), "time": time, "lat": 10.0, "lon": 0.0}
    return pd.DataFrame(given | columns)


def count(checkins, problem):
    return describe_checkins(checkins)["problems"].get(problem, 0)


def test_counts_and_problems():
    checkins = table("aaba", [0, 0, 0, 5], lat=[1, 1, 0, 2])
    assert describe_checkins(checkins).to_dict() == {
        "checkins": 4,
        "users": 1,
        "pois": 2,
        "first": START,
        "last": START + pd.Timedelta("5h"),
        "median_history": 4.0,
        "revisit_share": 0.5,
        "problems": {
            "repeated rows": 1,
            "other rows tied in time with one of their user": 1,
            "POIs with one check-in": 1,
            "POIs with several coordinates": 1,
            "POIs whose rows lie far apart": 1,
            "rows at latitude 0 and longitude 0": 1,
        },
    }


def test_a_sound_table_has_no_problems():
    assert describe_checkins(table("abab"))["problems"] == {}
    assert describe_checkins(pl.from_pandas(table("abab")))["problems"] == {}


def test_one_person_needs_no_user_column():
    checkins = table("abab")
    summary = describe_checkins(checkins.drop(columns="user"))
    assert summary.equals(describe_checkins(checkins))


def test_a_user_column_under_another_name_is_not_taken_for_one_person():
    checkins = table("abab", user=[1, 1, 2, 2]).rename(columns={"user": "customer"})
    with pytest.raises(InputError, match="'customer' may tell"):
        describe_checkins(checkins)
    assert describe_checkins(checkins, columns={"user": "customer"})["users"] == 2
    with pytest.raises(InputError, match="'left' is missing"):
        describe_checkins(table("ab"), columns={"end": "left"})


def test_coordinates_are_optional():
    bare = table("abab").drop(columns=["lat", "lon"])
    assert describe_checkins(bare)["problems"] == {"POIs without coordinates": 2}
    some = [1, np.nan, np.nan, np.nan]
    partial = table("abab", lat=some, lon=some)
    assert describe_checkins(partial)["problems"] == {"POIs without coordinates": 1}


@pytest.mark.parametrize(
    ("years", "expected"),
    [
        ([1970, 2020, 2021, 2022], 1),
        ([1970, 1970, 2020, 2021, 2022, 2200], 3),
        ([2004, 2008, 2012, 2016, 2020], 0),
        ([1970, 1970], 0),
        ([2020, 2200, 2200], 2),
        ([2200], 1),
    ],
)
def test_far_off_dates(years, expected):
    checkins = table("a" * len(years), time=[f"{year}-01-01" for year in years])
    assert count(checkins, "rows with a far-off date") == expected


@pytest.mark.parametrize(
    ("km", "hours", "users", "expected"),
    [
        ([0, 1200, 0], [0, 1, 2], 1, 0),
        ([0, 1250, 0], [0, 1, 2], 1, 2),
        ([0, 0, 1250], [0, 9, 1], 1, 1),
        ([0, 20, 0], [0, 0, 0], 1, 0),
        ([0, 5000, 0], [0, 1, 2], [1, 2, 1], 0),
        ([0, np.nan, 5000], [0, 1, 2], 1, 1),
    ],
)
def test_impossible_speeds(km, hours, users, expected):
    km = np.array(km)
    checkins = table("abc", hours, user=users, lat=10 + km * KM, lon=km * 0)
    assert count(checkins, "rows reached at an impossible speed") == expected


@pytest.mark.parametrize(
    ("lat", "lon", "expected"),
    [
        ([10, 10 + 1.9 * KM], 0, 0),
        ([10, 10 + 2.1 * KM], 0, 1),
        (10, [179.999, -179.999], 0),
        ([10, -10], [0, 180], 1),
        ([10, 0], 0, 0),
    ],
)
def test_a_poi_whose_rows_lie_far_apart(lat, lon, expected):
    checkins = table("aa", lat=lat, lon=lon)
    assert count(checkins, "POIs whose rows lie far apart") == expected


def test_visits_that_overlap():
    checkins = table("ababa", user=[1, 1, 1, 1, 2], hours=[0, 1, 2, 3, 0])
    checkins["end"] = checkins["time"] + pd.to_timedelta([60, 61, None, 90, 5], "min")
    assert count(checkins, "rows that end after their user's next one starts") == 1


@pytest.mark.parametrize("years", [0, 200])
def test_shuffled_rows_are_counted_as_pandas_counts_them(years):
    """Over centuries, times a few microseconds apart share their key in the sort."""
    rng, n = np.random.default_rng(0), 3000
    micros = rng.integers(0, 30, n) - years * 365 * 86_400 * 10**6 * (np.arange(n) == 0)
    time = START + pd.to_timedelta(micros, "us")
    checkins = table(rng.integers(0, 3, n), [0] * n, user=rng.integers(0, 40, n))
    checkins = checkins.assign(time=time, end=time + pd.Timedelta("2us"))
    problems = describe_checkins(checkins)["problems"]
    distinct = checkins.drop_duplicates().sort_values(["user", "time"])
    following = distinct.groupby("user")["time"].shift(-1)
    assert problems["repeated rows"] == n - len(distinct)
    assert problems["other rows tied in time with one of their user"] == sum(
        following == distinct["time"]
    )
    assert problems["rows that end after their user's next one starts"] == sum(
        following < distinct["end"]
    )
