"""Fit a forecaster on the first 90% of a file of check-ins, and test it on the rest.

    python examples/forecast.py nyc.parquet

Without a file it simulates a city. It also writes reliability.png, for whole days, and
footfall.html, for the week after the fitted check-ins.
"""

import argparse
import time

import pandas as pd

import poiest

WINDOWS = {
    "evenings, 17:00 to 23:00": {"at": "17:00", "length": "6h"},
    "days": {"length": "1D"},
    "weeks, two days ahead": {"length": "7D", "lead": "2D"},
}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("file", nargs="?")
parser.add_argument("--every", default="1D", help="the time between windows' starts")
options = parser.parse_args()

checkins = (
    poiest.read_checkins(options.file) if options.file else poiest.make_checkins()
)
train, test = poiest.split_by_time(checkins, test_size=0.1)
started = time.process_time()
model = poiest.make_forecaster(random_state=0).fit(train)
print(
    f"Fitted {len(train):,} check-ins in {time.process_time() - started:.0f} s of CPU."
)

reports = {}
for name, window in WINDOWS.items():
    report = poiest.evaluate_forecasts(model, test, every=options.every, **window)
    reports[name], loss = report, report.visits["log_loss"]
    visits = report.visits.assign(log_loss=loss / loss["decayed rates"])
    print(f"\nVisits in {name}; the log loss is relative to decayed rates")
    print(visits.round(3).to_string(index_names=False))
    print(f"Footfall in {name}")
    print(report.footfall.round(3).to_string(index_names=False))

figure = poiest.plot_reliability(reports["days"]).figure
figure.set_size_inches(5, 4.2)
figure.savefig("reliability.png", dpi=90)
start = train["time"].max()
footfall = model.predict_footfall(start, start + pd.Timedelta("7D"))
if "lat" in checkins:
    poiest.plot_footfall(footfall.head(1_000)).save("footfall.html")
