"""Measure the mobility model, with its defaults, beside counting."""

import pandas as pd
from experiment import Experiment, ndcg_at_10, tabulate, with_time_given, yardsticks
from tune_baselines import BUDGET

from poiest import (
    make_baseline,
    make_mobility,
    make_sanst,
    plot_comparison,
    split_by_time,
)


def last(experiment):
    """Each user's last check-in is held out."""
    results = with_time_given(experiment.run(yardsticks(), repeated=["mobility"]))
    table = tabulate(results, "frequency")
    for name, runs in results.items():
        ranks = pd.concat(run["full"] for run in runs)
        gains = ndcg_at_10(ranks)
        table.loc[name, "revisits"] = gains[ranks["revisit"]].mean()
        table.loc[name, "first_visits"] = gains[~ranks["revisit"]].mean()
    experiment.write("last", table, plot_comparison(table).figure)


def temporal(experiment):
    """The last 10% by time is held out; then again without repeated rows and ties."""
    everything = experiment.checkins
    for stem, checkins in [
        ("temporal", everything),
        ("temporal_untied", everything.drop_duplicates(["user", "time"])),
    ]:
        results = with_time_given(
            experiment.run(yardsticks(), split=split_by_time(checkins))
        )
        experiment.write(
            stem, tabulate(results, "frequency", metrics=["hit@1", "ndcg@10"])
        )


def signal(experiment):
    """What SANST adds to the mobility model."""
    models = {
        "mobility": make_mobility(),
        "with sanst": make_mobility(sequence_model=make_sanst()),
    }
    experiment.write(
        "signal", tabulate(with_time_given(experiment.run(models)), "mobility")
    )


def baselines(experiment):
    """Every baseline, on each user's last check-in."""
    models = {
        name: make_baseline(name) for name in ["popular", *BUDGET, "sasrec", "tisasrec"]
    }
    results = experiment.run(models, repeated=["sasrec", "tisasrec"])
    experiment.write("baselines", tabulate(results, "popular"))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (last, temporal, signal, baselines)}
    experiment = Experiment(__doc__, list(parts))
    for name in experiment.args.parts:
        parts[name](experiment)
