"""What the experiment scripts share: their options, and runs that resume.

Every finished fit is kept under ``--out``/cache, keyed by the data and all
parameters, so a stopped script goes on where it was and scripts share their runs.
Delete that folder after changing poiest itself.
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import fmean

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

import poiest

GAIN = ["gain", "gain_low", "gain_high"]


def settings(pipe):
    """Spell out a pipeline's classes and parameters."""
    given = pipe.get_params()
    del given["steps"]
    return {
        k: type(v).__name__ if isinstance(v, BaseEstimator) else repr(v)
        for k, v in given.items()
    }


def fit_and_rank(key, pipe, train, test):
    start = time.process_time()
    pipe = clone(pipe).fit(train)
    result = {"seconds": time.process_time() - start}
    result["epochs"] = len(pipe[-1].net_.history) if hasattr(pipe[-1], "net_") else 0
    result["full"] = poiest.rank_targets(pipe, test)
    result["sampled"] = poiest.rank_targets(pipe, test, negatives=100)
    if pipe[-1].reads_time:
        result["timed"] = poiest.rank_targets(pipe, test, query_time=True)
    print(f"Fitted {pipe[-1]!r} in {result['seconds']:.0f} s", file=sys.stderr)
    return result


class Experiment:
    """One check-in file, split leave-last-out, and a folder for the results."""

    def __init__(self, description, parts):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("checkins", help="a file that read_checkins can read")
        parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
        parser.add_argument(
            "--seeds", type=int, default=1, help="for the papers' models"
        )
        parser.add_argument("--jobs", type=int, default=1, help="fits at a time")
        parser.add_argument("--max-epochs", type=int, help="cut every training short")
        parser.add_argument("--out", type=Path, default=Path("results"))
        self.args = parser.parse_args()
        self.name = Path(self.args.checkins).name.partition(".")[0]
        self.checkins = poiest.read_checkins(self.args.checkins)
        self.train, self.test = poiest.split_last(self.checkins)
        self.memory = joblib.Memory(self.args.out / "cache", verbose=0)

    def prepare(self, pipe, seed=0):
        """Seed a copy. As in the papers, every POI is ranked, however few go there."""
        pipe = clone(pipe).set_params(
            model__random_state=seed, sequence__min_visitors=1
        )
        if self.args.max_epochs and "max_epochs" in pipe[-1].get_params():
            pipe.set_params(model__max_epochs=self.args.max_epochs)
        return pipe

    def run(self, models, repeated=(), split=None):
        """Return each model's list of results; ``repeated`` ones get every seed."""
        train, test = split or (self.train, self.test)
        data = joblib.hash(
            [pd.util.hash_pandas_object(t).to_numpy() for t in (train, test)]
        )
        fit = self.memory.cache(fit_and_rank, ignore=["pipe", "train", "test"])
        runs = [
            (name, self.prepare(pipe, seed))
            for name, pipe in models.items()
            for seed in range(self.args.seeds if name in repeated else 1)
        ]
        done = joblib.Parallel(self.args.jobs, batch_size=1)(
            joblib.delayed(fit)((data, settings(pipe)), pipe, train, test)
            for _, pipe in runs
        )
        results = {name: [] for name in models}
        for (name, _), result in zip(runs, done, strict=True):
            results[name].append(result)
        return results

    def validate(self, models):
        """Return `run`'s results on validation rows: the last of the training rows."""
        return self.run(models, split=poiest.split_last(self.train))

    def sweep(self, stem, pipe, grids):
        """Vary one parameter at a time on validation rows; write a table and a plot."""
        _, axes = plt.subplots(
            1,
            len(grids),
            figsize=(3 * len(grids), 3),
            sharey=True,
            layout="constrained",
        )
        tables = {}
        for ax, (name, values) in zip(axes, grids.items(), strict=True):
            models = {
                value: clone(pipe).set_params(**{name: value}) for value in values
            }
            table = tabulate(self.validate(models), pipe.get_params()[name])
            tables[name] = table.loc[values, ["ndcg@10", *GAIN]]
            ax.plot(list(map(str, values)), tables[name]["ndcg@10"], "o-")
            ax.set_xlabel(name)
        axes[0].set_ylabel("validation NDCG@10")
        self.write(stem, pd.concat(tables), axes[0].figure)

    def write(self, stem, table, figure=None):
        path = self.args.out / f"{self.name}_{stem}"
        table.to_csv(f"{path}.csv")
        if figure is not None:
            figure.savefig(f"{path}.png", dpi=120)
        print(f"\n{path.name}\n{table.round(4).to_string()}")


def with_time_given(results):
    """Add a row for each model that can use the time of the question."""
    timed = {
        f"{name}, told the time": [run | {"full": run["timed"]} for run in runs]
        for name, runs in results.items()
        if "timed" in runs[0]
    }
    return results | timed


def ndcg_at_10(ranks):
    """Return each target's NDCG@10, from a table of `rank_targets`."""
    return (ranks["rank"] <= 10) / np.log2(1 + ranks["rank"])


def tabulate(results, reference, protocol="full", metrics=("hit@10", "ndcg@10")):
    """Return `compare_ranks`' table, with the seeds' spread and the fits' mean cost."""
    ranks = {name: [run[protocol] for run in runs] for name, runs in results.items()}
    table = poiest.compare_ranks(ranks, reference, metrics=metrics)
    for name, runs in results.items():
        seeds = pd.Series([ndcg_at_10(run).mean() for run in ranks[name]])
        table.loc[name, "ndcg@10_sd_of_seeds"] = seeds.std()
        for column in ("seconds", "epochs"):
            table.loc[name, column] = fmean(run[column] for run in runs)
    return table


def paired_gains(results, claims, protocol="full"):
    """Return the NDCG@10 gain and its interval for each (model, over which) pair."""
    rows = {
        f"{model} over {other}": tabulate(
            {k: results[k] for k in (model, other)}, other, protocol
        ).loc[model]
        for model, other in claims
    }
    return pd.DataFrame(rows).T[GAIN]


def yardsticks():
    """Return the models that stand in every table."""
    counting = ["popular", "frequency", "recency", "markov"]
    return {
        "mobility": poiest.make_mobility(),
        "frequency (decayed)": poiest.make_baseline("frequency", half_life=40),
        **{name: poiest.make_baseline(name) for name in counting},
    }
