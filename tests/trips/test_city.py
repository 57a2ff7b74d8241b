"""Whole cities: the example's simulated one, and New York."""

import runpy
import sys
from pathlib import Path

import pandas as pd

from poiest import make_trip_planner

NO_OUTING = (
    "Office|Subway|Train Station|Bus Station|Airport|Road|Hotel|Home \\(|Residential"
    "|Food & Drink Shop|Pet Store|Hardware|Drugstore|Bank"
)


def test_the_example_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["trips.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "trips.py"))
    assert capsys.readouterr().out.count(" km: 1") == 3


def test_a_saturday_afternoon_in_new_york(real_data):
    checkins = pd.read_parquet(real_data / "nyc_categories.parquet")
    planner = make_trip_planner(random_state=0).fit(checkins)
    in_manhattan = checkins.query("40.71 < lat < 40.78 and -74.01 < lon < -73.97")
    for row in in_manhattan.sample(20, random_state=0).itertuples():
        for user in (None, row.user):
            here = row.lat, row.lon
            plan = planner.plan_trip(
                here, here, at="2013-03-02 13:00", duration="5h", user=user
            )
            stops = plan.category[1:-1]
            assert 2 <= len(stops) <= 7
            assert not stops.str.contains(NO_OUTING).any()
            assert plan.km.sum() < 10
