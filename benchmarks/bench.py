"""What the cases of calls.py work on: tables, files, fitted models and servers."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pandas as pd
from http_load import serving

import poiest

MODELS = {
    "mobility": lambda: poiest.make_mobility(random_state=0),
    "discovery": lambda: poiest.make_discovery(random_state=0),
    "trips": lambda: poiest.make_trip_planner(random_state=0),
    "forecaster": lambda: poiest.make_forecaster(random_state=0),
    "bundle": lambda: poiest.make_bundle(random_state=0),
    "sanst": lambda: poiest.make_sanst(max_epochs=1, random_state=0),
    "stuic-san": lambda: poiest.make_stuic_san(max_epochs=1, random_state=0),
    "counting": lambda: poiest.make_baseline("frequency"),
}
COPIES = 20  # of the check-ins, in the files that are read
_SLOW_SECONDS = 2  # a call that takes longer is not repeated


class Timing(NamedTuple):
    seconds: float
    note: str = ""


def write_checkins(folder, source, n, share):
    """Write the check-ins of one size, so that every checkout gets the same."""
    if source is None:  # in the proportions of Gowalla
        sizes = (max(20, round(n * share * part)) for part in (0.016, 0.3, 1))
        checkins = poiest.make_checkins(*sizes)
    else:
        checkins = poiest.read_checkins(source)
        users = checkins["user"].unique()
        checkins = checkins[checkins["user"].isin(users[:: round(1 / share)])]
    folder.mkdir()
    checkins.to_parquet(folder / "checkins.parquet", index=False)


class Bench:
    """Each part is made when a case first needs it, off the clock."""

    def __init__(self, folder, seconds, cpu):
        self.folder, self.seconds, self.cpu = folder, seconds, cpu
        self.checkins = pd.read_parquet(folder / "checkins.parquet")
        self.models, self.servers, self.stack = {}, {}, ExitStack()

    def time(self, call, slow=_SLOW_SECONDS):
        """Return the median time of a call. A quick one's first run only warms up."""
        clock, taken = _cpu_seconds if self.cpu else time.perf_counter, []
        while len(taken) < 2 or sum(taken[1:]) < self.seconds:
            start = clock()
            call()
            taken.append(clock() - start)
            if taken[0] > slow:
                return Timing(taken[0])
        return Timing(statistics.median(taken[1:]))

    def time_each(self, call, values):
        """Return the median time of a call, which takes one value after another."""
        values = cycle(values)
        return self.time(lambda: call(next(values)))

    def time_python(self, *words):
        """Return the time of a whole process, which runs once."""
        command = [sys.executable, *map(str, words)]
        options = {"cwd": self.folder, "check": True, "capture_output": True}
        return self.time(lambda: subprocess.run(command, **options), slow=0)

    def fit(self, name):
        self.models[name] = MODELS[name]().fit(self.train)

    def model(self, name):
        if name not in self.models:
            self.fit(name)
        return self.models[name]

    def saved(self, name):
        path = self.folder / f"{name}.poiest"
        if not path.exists():
            poiest.save(self.model(name), path)
        return path

    def server(self, name, workers=1):
        if (name, workers) not in self.servers:
            started = serving(self.saved(name), workers, self.seconds, self.cpu)
            self.servers[name, workers] = self.stack.enter_context(started)
        return self.servers[name, workers]

    def file(self, name):
        """Return the path of a table, such as "log.csv"."""
        path = self.folder / name
        if not path.exists():
            table = getattr(self, path.stem)
            write = table.to_csv if path.suffix == ".csv" else table.to_parquet
            write(path, index=False)
        return path

    def later(self, hours):
        """Return a time after the last fitted check-in."""
        return self.train["time"].max().ceil("h") + pd.Timedelta(hours=hours)

    @cached_property
    def parts(self):
        return poiest.split_by_time(self.checkins, 0.02)

    @property
    def train(self):
        return self.parts[0]

    @property
    def test(self):
        return self.parts[1]

    @cached_property
    def histories(self):
        some = self.train[self.train["user"].isin(self.last["user"])]
        return [rows for _, rows in some.groupby("user")]

    @cached_property
    def last(self):
        """The last check-in of up to 200 users."""
        return self.train.sort_values("time").groupby("user").tail(1).head(200)

    @cached_property
    def popular(self):
        """The 20 public POIs that a newcomer is offered."""
        return self.model("counting").predict_topk(self.train.head(0), k=20)

    @cached_property
    def venues(self):
        kept = self.checkins.columns.difference(["user", "time", "end"], sort=False)
        return self.checkins[kept].drop_duplicates("poi")

    @cached_property
    def log(self):
        """Many check-ins: the same ones again, by other people."""
        user, users = pd.factorize(self.checkins["user"])
        copies = [
            self.checkins.assign(user=user + i * len(users)) for i in range(COPIES)
        ]
        return pd.concat(copies, ignore_index=True)

    @cached_property
    def fixes(self):
        """A GPS trace with a fix every two minutes, which stays at each check-in."""
        rows = self.checkins.sort_values(["user", "time"])[["user", "lat", "lon"]]
        fixes = rows.take(np.repeat(np.arange(len(rows)), COPIES)).reset_index(
            drop=True
        )
        fixes[["lat", "lon"]] += np.random.default_rng(0).normal(
            0, 1e-4, (len(fixes), 2)
        )
        minutes = pd.to_timedelta(2 * fixes.groupby("user").cumcount(), "min")
        return fixes.assign(time=pd.Timestamp("2024-05-01", tz="UTC") + minutes)


def _cpu_seconds():
    """Return the CPU time of this process, and of its children that have ended."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
