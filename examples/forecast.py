"""Fit a forecaster on the first 90% of a file of check-ins, and test it on the rest.

    python examples/forecast.py nyc.parquet

Without a file it simulates a city. It also writes reliability.png, for whole days, and
footfall.html, footfall_over_time.png and whereabouts.png, for the days after the fit.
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


def fit(train):
    started = time.process_time()
    model = poiest.make_forecaster(random_state=0).fit(train)
    seconds = time.process_time() - started
    print(f"Fitted {len(train):,} check-ins in {seconds:.0f} s of CPU.")
    return model


def show(title, table):
    print(f"{title}\n{table.round(3).to_string(index_names=False)}")


def save(ax, name, size):
    ax.figure.set_size_inches(size)
    ax.figure.savefig(name, dpi=90)


def judge_windows(model, test, every):
    for name, window in WINDOWS.items():
        report = poiest.evaluate_forecasts(model, test, every=every, **window)
        loss = report.visits["log_loss"]
        visits = report.visits.assign(log_loss=loss / loss["decayed rates"])
        show(f"\nVisits in {name}; the log loss is relative to decayed rates", visits)
        show("Footfall", report.footfall)
        show("Whereabouts", report.whereabouts)
        if name == "days":
            save(poiest.plot_reliability(report), "reliability.png", (5, 4.2))


def draw(model, train):
    start = train["time"].max().ceil("D")
    footfall = model.predict_footfall(start, start + pd.Timedelta("7D"))
    if "lat" in train:
        poiest.plot_footfall(footfall.head(1_000)).save("footfall.html")
    days = model.predict_footfall(start, start + pd.Timedelta("7D"), freq="1D", k=2)
    ax = poiest.plot_footfall_over_time(days, model=model)
    save(ax, "footfall_over_time.png", (8, 2.6))
    hours = pd.date_range(start, periods=25, freq="h")
    day = model.predict_whereabouts(hours, users=train["user"].mode()[:1], k=10)
    save(poiest.plot_whereabouts(day), "whereabouts.png", (8, 2.6))


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("file", nargs="?")
parser.add_argument("--every", default="1D", help="the time between windows' starts")
options = parser.parse_args()

checkins = (
    poiest.read_checkins(options.file) if options.file else poiest.make_checkins()
)
train, test = poiest.split_by_time(checkins, test_size=0.1)
forecaster = fit(train)
judge_windows(forecaster, test, options.every)
draw(forecaster, train)
