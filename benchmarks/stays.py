"""VisitFinder against trackintel: time, memory, agreement and next places; then scaling.

    python -m venv .venv-trackintel && .venv-trackintel/bin/pip install trackintel pyarrow
    python benchmarks/stays.py FIXES.parquet .venv-trackintel/bin/python

The file has the columns user, time (in UTC), lat and lon. Times are CPU seconds, without
reading the file or compiling. Ours include finding the places, and trackintel's do not.
Without arguments, only the scaling is measured, on simulated fixes.
"""

import argparse
import json
import subprocess
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from measure import in_new_process, seconds_and_peak_gb

import poiest  # its models, and torch with them, load after memory is measured
from poiest import InputWarning, VisitFinder

MAX_GAP = pd.Timedelta("24h")
METRE = 1 / 111_195  # degrees of latitude

warnings.simplefilter("ignore", InputWarning)


def find(fixes):
    return VisitFinder(0.2, "30min", MAX_GAP).fit_transform(fixes)


def cpu_seconds(fixes):
    """Return the best of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        find(fixes)
        times.append(time.process_time() - start)
    return min(times)


def run_ours(path):
    fixes = pd.read_parquet(path)
    seconds = cpu_seconds(fixes)
    _, peak = seconds_and_peak_gb(partial(find, fixes))
    return {"cpu_s": seconds, "peak_gb": peak}, find(fixes)


def run_trackintel(path, python):
    script = Path(__file__).with_name("stays_trackintel.py")
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "stays.parquet")
        command = [python, script, path, target]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True)
        return json.loads(done.stdout.splitlines()[-1]), pd.read_parquet(target)


def paired(these, those, on="time", tolerance="5min"):
    """Mark the rows of ``these`` for which the user has one that close in ``those``."""
    kinds = {"user": str, on: "datetime64[us, UTC]"}
    left, right = (x[list(kinds)].astype(kinds).sort_values(on) for x in (these, those))
    pairs = pd.merge_asof(
        left,
        right.assign(found=1),
        on=on,
        by="user",
        direction="nearest",
        tolerance=pd.Timedelta(tolerance),
    )
    return pairs["found"].notna().set_axis(left.index).reindex(these.index)


def explain(fixes, ours, theirs):
    """Count the stays that only one side has, by the difference in the methods."""
    module = "poiest.preprocessing._visits._stays"
    with mock.patch(f"{module}._BRIEF", -1):
        unjoined = find(fixes)
        with mock.patch(f"{module}.find_jumps", lambda rows, *_: rows < 0):
            plain = find(fixes)
    fixes = fixes.sort_values(["user", "time"])
    silence = fixes.groupby("user")["time"].shift(-1) - fixes["time"]
    last_fixes = fixes[silence > MAX_GAP].rename(columns={"time": "end"})

    only_ours, only_theirs = ours[~paired(ours, theirs)], theirs[~paired(theirs, ours)]
    jump, join = "we leave out wild fixes", "we join the parts of a stay"
    gap = "we keep the stay before a gap"
    our_causes = [~paired(only_ours, plain), paired(only_ours, last_fixes, "end", "0s")]
    their_causes = [paired(only_theirs, unjoined), paired(only_theirs, plain)]
    causes = {
        "only ours": np.select(our_causes, [jump, gap], "other"),
        "only trackintel's": np.select(their_causes, [join, jump], "other"),
    }
    counts = {side: pd.Series(cause).value_counts() for side, cause in causes.items()}
    return pd.DataFrame(counts).fillna(0).astype(int)


def next_place(stays):
    """Predict each of every user's last 20% of stays from the stays before it."""
    stays = stays[["user", "poi", "time", "end", "lat", "lon"]].sort_values("time")
    by_user = stays.groupby("user")["time"]
    late = by_user.cumcount() >= 0.8 * by_user.transform("size")
    model = poiest.make_mobility(random_state=0).fit(stays[~late])
    return {"asked": late.sum(), "hit@1": poiest.evaluate(model, stays[late])["hit@1"]}


def side_by_side(path, python):
    our_row, ours = in_new_process(run_ours, path)
    their_row, theirs = run_trackintel(path, python)
    for row, these, those in (our_row, ours, theirs), (their_row, theirs, ours):
        row |= {"stays": len(these), "found by the other": paired(these, those).mean()}
        row |= next_place(these)
    table = pd.DataFrame([our_row, their_row], ["VisitFinder", "trackintel"])
    print(table.round(3).to_string())
    print(f"{their_row['cpu_s'] / our_row['cpu_s']:.0f} times as fast\n")
    print(explain(pd.read_parquet(path), ours, theirs).to_string(), end="\n\n")


def simulate(metres, seconds, user=0, noise=10):
    """Return a fix every so many seconds, around points so many metres north."""
    error = np.random.default_rng(0).normal(0, noise, (2, len(metres)))
    return pd.DataFrame(
        {
            "user": user,
            "time": pd.to_datetime(np.arange(len(metres)) * seconds, unit="s"),
            "lat": 40 + (metres + error[0]) * METRE,
            "lon": 116 + error[1] * METRE,
        }
    )


def commute(n, **options):
    """Return stays of three fixes, at two places in turn."""
    return simulate(np.arange(n) // 3 % 2 * 1000, 900, **options)


SCENARIOS = {
    "a year at home": (3_153_600, lambda n: simulate(np.zeros(n), 10)),
    "the same, shuffled": (
        3_153_600,
        lambda n: simulate(np.zeros(n), 10).sample(frac=1, random_state=0),
    ),
    "one user's stays at two places": (600_000, commute),
    "the same, without noise": (600_000, partial(commute, noise=0)),
    "a user for each two stays": (
        600_000,
        lambda n: commute(n, user=np.arange(n) // 6),
    ),
    "a new place for each stay": (
        60_000,
        lambda n: simulate(np.arange(n) // 3 * 270, 900, noise=1),
    ),
}


def scaling():
    rows = {}
    for name, (n, make) in SCENARIOS.items():
        tenth, whole = cpu_seconds(make(n // 10)), cpu_seconds(make(n))
        rows[name] = {"fixes": n, "tenth_s": tenth, "all_s": whole}
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.assign(ratio=table["all_s"] / table["tenth_s"]).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fixes", nargs="?")
    parser.add_argument("trackintel_python", nargs="?")
    args = parser.parse_args()
    if args.fixes and not args.trackintel_python:
        parser.error("give trackintel's Python after the fixes")
    if args.fixes:
        side_by_side(args.fixes, args.trackintel_python)
    scaling()
