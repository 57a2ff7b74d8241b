"""A simulated town, in which it is known what people do."""

import numpy as np
import pandas as pd
import pytest

from poiest import make_trip_planner

SATURDAY = pd.Timestamp("2025-05-03")
STAYS = {"Museum": 90, "Park": 40, "Cafe": 25}
HOURS = {"Museum": "Tu-Su 10:00-17:00", "Park": None, "Cafe": "08:00-12:00,14:00-19:00"}


def town_catalogue():
    rng = np.random.default_rng(0)
    category = np.repeat(list(STAYS), 6)
    return pd.DataFrame(
        {
            "poi": [f"{kind.lower()}{i % 6}" for i, kind in enumerate(category)],
            "lat": 48.2 + rng.uniform(-0.008, 0.008, 18),
            "lon": 16.37 + rng.uniform(-0.012, 0.012, 18),
            "category": category,
            "opening_hours": [HOURS[kind] for kind in category],
            "price": np.arange(18) % 3,
        }
    )


def town_checkins():
    """Even users go to museums and odd ones to parks; all to cafes, and low numbers most."""
    rng, catalogue, rows = np.random.default_rng(1), town_catalogue(), []
    for user in range(60):
        liked = catalogue[catalogue.category != ["Park", "Museum"][user % 2]]
        chance = 1 / (1 + np.arange(12) % 6)
        for week in range(4):
            time = SATURDAY - pd.Timedelta(weeks=4 - week, hours=-10)
            for i in rng.choice(12, 4, replace=False, p=chance / chance.sum()):
                place = liked.iloc[i]
                end = time + pd.Timedelta(minutes=STAYS[place.category])
                rows.append((user, place.poi, time, end, place.lat, place.lon))
                time = end + pd.Timedelta("30min")
    for user, lat in [(0, 48.201), (1, 48.199)]:
        night = SATURDAY - pd.Timedelta("19D 21h")
        rows.append(
            (user, f"home{user}", night, night + pd.Timedelta("1h"), lat, 16.37)
        )
    return pd.DataFrame(rows, columns=["user", "poi", "time", "end", "lat", "lon"])


@pytest.fixture(scope="session")
def catalogue():
    return town_catalogue()


@pytest.fixture(scope="session")
def checkins():
    return town_checkins()


@pytest.fixture(scope="session")
def planner(catalogue, checkins):
    return make_trip_planner(pois=catalogue, random_state=0).fit(checkins)
