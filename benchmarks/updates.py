"""What an update and an answer cost as the table and the catalogue grow.

    python benchmarks/updates.py 0.1 1     # millions of simulated check-ins

Each update is 100 new rows, ten of them at new POIs, followed by one user's answer.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from measure import in_new_process, median_seconds, seconds

import poiest

MODELS = {
    "mobility": lambda: poiest.make_mobility(n_queries=2_000, random_state=0),
    "markov": lambda: poiest.make_baseline("markov"),
}
N_UPDATES = 40


def batches(checkins):
    for i in range(N_UPDATES):
        rows = checkins.sample(100, random_state=i)
        new = np.where(np.arange(100) < 10, -1 - 10 * i - np.arange(100), rows["poi"])
        yield rows.assign(
            poi=new, time=pd.Timestamp("2025-01-01") + pd.Timedelta(hours=i)
        )


def run(name, millions):
    warnings.simplefilter("ignore", poiest.InputWarning)
    sizes = (round(n * millions) for n in (16_000, 300_000, 1_000_000))
    checkins = poiest.make_checkins(*sizes)
    model = MODELS[name]().fit(checkins)
    histories = [rows for _, rows in checkins[checkins["user"] < 100].groupby("user")]

    def answer_ms(change=lambda rows: {"history": rows}):
        calls = [partial(model.predict_topk, **change(rows)) for rows in histories]
        return 1000 * median_seconds(calls)

    def update(rows):
        model.partial_fit(rows).predict_topk(users=[0])

    row = {
        "pois": checkins["poi"].nunique(),
        "answer_ms": answer_ms(),
        "near_ms": answer_ms(
            lambda rows: {"history": rows, "near": rows[["lat", "lon"]].iloc[0]}
        ),
        "unknown_poi_ms": answer_ms(
            lambda rows: {"history": rows.assign(poi=[*rows["poi"][:-1], 10**9])}
        ),
    }
    taken = [seconds(partial(update, rows)) for rows in batches(checkins)][1:]
    row |= {
        "update_ms": 1000 * np.median(taken),
        "mean_update_ms": 1000 * np.mean(taken),
    }
    return row | {"forget_s": seconds(partial(model.forget, [0]))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="+", type=float)
    rows = {
        (name, millions): in_new_process(run, name, millions)
        for name in MODELS
        for millions in parser.parse_args().millions
    }
    print(pd.DataFrame(rows).T.round(2).to_string())
