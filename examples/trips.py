"""Measure the trip planner on a file of check-ins, and print some afternoons' plans.

    python examples/trips.py nyc_categories.parquet --plans 20
    python examples/trips.py flickr_trips.parquet --folds 5

Without a file it simulates a city. It holds out the last 10% by time or, with --folds,
each fold of the ``session`` column in turn, for each value of a ``city`` column.
"""

import argparse
import time

import numpy as np
import pandas as pd

import poiest


def by_folds(visits, n_folds):
    """Plan each trip from the other folds, for a traveller of whom nothing is known."""
    sizes = visits.groupby("session").size()
    trips = sizes.index[sizes >= 3]
    fold = np.random.default_rng(0).permutation(len(trips)) % n_folds
    sights = visits.drop_duplicates("poi")[["poi", "lat", "lon", "category"]]
    planner = poiest.make_trip_planner(
        pois=sights.assign(private=False), random_state=0
    )
    total = 0
    for number in range(n_folds):
        held_out = visits.session.isin(trips[fold == number])
        test = visits[held_out].assign(user="trip " + visits.session.astype(str))
        figures = poiest.evaluate_trips(planner.fit(visits[~held_out]), test)
        total += figures[["stops", "pairs_f1"]].mul(figures.n_trips, axis=0)
    return total / len(trips)


def afternoons(planner, checkins, n_plans):
    """Plan five hours from 13:00 on a Saturday; return lines to print and the median ms."""
    rng, lines, seconds = np.random.default_rng(0), [], []
    for number, row in enumerate(checkins.sample(n_plans, random_state=0).itertuples()):
        start = np.array([row.lat, row.lon])
        end = start + rng.normal(0, 0.01, 2)
        user = row.user if number % 2 else None
        began = time.process_time()
        plan = planner.plan_trip(
            start, end, at="2025-05-03 13:00", duration="5h", user=user
        )
        seconds.append(time.process_time() - began)
        label = plan.filter(["name", "category", "poi"]).astype(str).bfill(axis=1)
        stops = (plan.arrive.dt.strftime("%H:%M ") + label.iloc[:, 0])[1:-1]
        lines.append(f"{user or 'anyone'}, {plan.km.sum():.1f} km: {', '.join(stops)}")
    return lines, 1000 * np.median(seconds)


def simulated_hours(pois):
    """Return a catalogue in which each of some venues has opening hours."""
    quarters = np.random.default_rng(0).integers([24, 68], [60, 96], (len(pois), 2))
    times = [[f"{q // 4:02}:{q % 4 * 15:02}" for q in pair] for pair in quarters]
    return pd.DataFrame({"poi": pois, "opening_hours": map("-".join, times)})


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("file", nargs="?", help="a Parquet file")
parser.add_argument("--folds", type=int)
parser.add_argument("--plans", type=int, default=3)
options = parser.parse_args()

checkins = (
    pd.read_parquet(options.file)
    if options.file
    else poiest.make_checkins(50, 100, 3000)
)
if options.folds:
    cities = {
        city: by_folds(rows, options.folds) for city, rows in checkins.groupby("city")
    }
    print(pd.concat(cities | {"mean": sum(cities.values()) / len(cities)}).round(3))
else:
    train, test = poiest.split_by_time(checkins, test_size=0.1)
    for avoid_routine in (False, True):
        began = time.process_time()
        planner = poiest.make_trip_planner(avoid_routine=avoid_routine, random_state=0)
        planner.fit(train)
        print(f"{avoid_routine=}, fitted in {time.process_time() - began:.1f} s of CPU")
        print(poiest.evaluate_trips(planner, test).round(3))
    lines, ms = afternoons(planner, train, options.plans)
    visitors = train.groupby("poi").user.nunique()
    planner.partial_fit(pois=simulated_hours(visitors.index[visitors >= 3]))
    ms_with_hours = afternoons(planner, train, options.plans)[1]
    print(*lines, sep="\n")
    print(
        f"A plan took {ms:.1f} ms of CPU, and {ms_with_hours:.1f} ms with opening hours."
    )
