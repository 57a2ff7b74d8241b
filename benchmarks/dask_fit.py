"""Fit the mobility model on simulated check-ins that no process holds. Linux only.

    python benchmarks/dask_fit.py 20 --workers 2 --memory-limit 2GB

The check-ins are those of many cities, written to Parquet one city at a time. Each
file has a season of several cities, so every user spans partitions.
"""

import argparse
import resource
import tempfile
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
from dask.distributed import Client
from measure import in_new_process, seconds_and_peak_gb

from poiest import make_checkins, make_mobility, save, split_last

CITY = 500_000  # check-ins; a file has about as many
SEASONS = 4
N_TESTED = 2_000


def city(number, options):
    """Return a city with ids of its own, and apart from the others."""
    n_users, n_pois = CITY // 60, CITY // options.checkins_per_poi
    table = make_checkins(n_users, n_pois, CITY, random_state=number)
    return table.assign(
        user=table["user"] + number * n_users,
        poi=table["poi"] + number * n_pois,
        lon=table["lon"] + number % 100,
        lat=table["lat"] - number // 100,
    )


def write_files(folder, options):
    """Write all but each user's last check-in; return some histories and targets."""
    n_cities = max(round(options.millions * 1e6 / CITY), 1)
    for first in range(0, n_cities, SEASONS):
        numbers = range(first, min(first + SEASONS, n_cities))
        cities = pd.concat([city(number, options) for number in numbers])
        train, test = split_last(cities.reset_index(drop=True))
        for season, part in train.groupby(pd.qcut(train["time"], SEASONS, False)):
            part.to_parquet(folder / f"{season}-{first:04}.parquet", index=False)
    test = test.sample(N_TESTED, random_state=0)
    return train[train["user"].isin(test["user"])], test


def usage():
    """Return this process's CPU seconds and peak GB."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    return used.ru_utime + used.ru_stime, used.ru_maxrss / 1e6


def hit_rate(model, history, targets):
    ranked = model.predict_topk(history)
    return len(ranked.merge(targets, on=["user", "poi"])) / len(targets)


def fit_on_cluster(folder, options, tested):
    model = make_mobility(random_state=0)
    cluster = {"n_workers": options.workers, "memory_limit": options.memory_limit}
    with Client(**cluster, threads_per_worker=1, dashboard_address=None) as client:
        table, started = dd.read_parquet(folder), set(client.nthreads())
        taken, peak = seconds_and_peak_gb(lambda: model.fit(table))
        print(f"{len(table):,} check-ins, {model[-1].n_pois_:,} POIs: {taken:.0f} s")
        print(f"client and scheduler: {usage()[0]:.0f} CPU s, {peak:.2f} GB")
        for used in client.run(usage).values():
            print("worker: {:.0f} CPU s, {:.2f} GB".format(*used))
        print(f"workers restarted: {len(started - set(client.nthreads()))}")
    print(f"HR@10 of {N_TESTED:,} users: {hit_rate(model, *tested):.3f}")
    save(model, file := folder / "model.poiest")
    print(f"model file: {file.stat().st_size / 1e9:.2f} GB", flush=True)
    file.unlink()


def fit_in_memory(folder, tested):
    model = make_mobility(random_state=0)
    taken, peak = seconds_and_peak_gb(lambda: model.fit(pd.read_parquet(folder)))
    print(f"in one process: {taken:.0f} s, {usage()[0]:.0f} CPU s, {peak:.2f} GB")
    print(f"HR@10 of {N_TESTED:,} users: {hit_rate(model, *tested):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", type=float, help="of check-ins")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory-limit", default="2GB", help="of each worker")
    parser.add_argument("--checkins-per-poi", type=int, default=10)
    parser.add_argument("--local", action="store_true", help="fit in one process too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        tested = in_new_process(write_files, Path(name), options)
        fit_on_cluster(Path(name), options, tested)
        if options.local:
            in_new_process(fit_in_memory, Path(name), tested)
