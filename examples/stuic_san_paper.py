"""Redo the STUIC-SAN paper's experiments on a file of check-ins."""

from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from experiment import GAIN, Experiment, paired_gains, tabulate, yardsticks
from sklearn.base import clone
from sklearn.metrics.pairwise import paired_distances
from sklearn.model_selection import ParameterGrid

from poiest import (
    CheckinSequencer,
    interval_matrices,
    make_baseline,
    make_stuic_san,
    plot_comparison,
)

METRICS = ("hit@5", "hit@10", "ndcg@5", "ndcg@10")
# From the paper's worst to its best.
BASELINES = ["ucf", "fpmc", "strnn", "arnn", "lstpm", "tisasrec"]
BANDS = ["up to 5 km", "5 to 25 km", "over 25 km"]  # of its Figure 2
# The paper's Table 4. The preset has its settings for Foursquare.
GOWALLA = {"max_time_interval": 8192, "max_distance": 15_000}
# k^s counts steps of 100 m. In a city it binds only below the regression's cap.
SWEEPS = {
    "intervals__max_distance": [5, 15, 40, 5000],
    "intervals__max_time_interval": [16, 512, 4096, 12_000],
    "sequence__max_len": [10, 50, 100],
    "model__dim": [10, 50, 100],
}
GRID = {
    "intervals__max_time_interval": [16, 4096],
    "intervals__max_distance": [5, 5000],
    "sequence__max_len": [10, 100],
    "model__dim": [25, 50],
}


def variants_of(pipe):
    """Return the paper's variants of a pipeline, from its worst to its best."""
    changes = {
        "stuic_se": {"clip": "passthrough", "intervals": "passthrough"},
        "stuic_te": {"clip": "passthrough", "intervals__max_distance": 0},
        "stuic_sp": {"clip": "passthrough"},
        "stuic_le": {"clip__group_by": "length"},
        "stuic_san": {},
    }
    return {name: clone(pipe).set_params(**change) for name, change in changes.items()}


def report(experiment, stem, results, reference, claims):
    """Write full ranking and 100 sampled negatives side by side."""
    protocols = ("full", "sampled")
    tables = {p: tabulate(results, reference, p, METRICS) for p in protocols}
    _, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for ax, (protocol, table) in zip(axes, tables.items(), strict=True):
        plot_comparison(table, ax=ax).set_title(protocol)
    experiment.write(stem, pd.concat(tables, axis=1), axes[0].figure)
    gains = {p: paired_gains(results, claims, p) for p in protocols}
    experiment.write(f"{stem}_claims", pd.concat(gains, axis=1))


def comparison(experiment):
    """Tables 5 and 6."""
    models = {name: make_baseline(name) for name in BASELINES} | {
        "stuic_san": make_stuic_san()
    }
    results = experiment.run(models | yardsticks(), repeated=["stuic_san", "tisasrec"])
    claims = [(better, worse) for worse, better in pairwise(models)]
    claims += [("stuic_san", "frequency (decayed)")]
    report(experiment, "stuic_comparison", results, "frequency", claims)


def compare_variants(experiment, stem, pipe):
    models = variants_of(pipe)
    claims = [(better, worse) for worse, better in pairwise(models)]
    claims += [("stuic_san", "stuic_sp"), ("stuic_san", "stuic_se")]
    results = experiment.run(models, repeated=models)
    report(experiment, stem, results, "stuic_se", claims)


def variants(experiment):
    """Tables 7 and 8, and Figure 9."""
    compare_variants(experiment, "stuic_variants", make_stuic_san())


def recipe(experiment):
    """The same under the paper's recipe: that for Gowalla, if the file's name has it."""
    settings = GOWALLA if "gowalla" in experiment.name.lower() else {}
    pipe = make_stuic_san(preset="paper", **settings)
    compare_variants(experiment, "stuic_recipe", pipe)


def sweeps(experiment):
    """Figures 5 to 8."""
    experiment.sweep("stuic_sweeps", make_stuic_san(), SWEEPS)


def binding(experiment):
    """The share of pairs of check-ins that each k^t and k^s of the sweeps clips."""
    steps = make_stuic_san(max_time_interval=10**6, max_distance=10**6)[:-1]
    X = steps.fit_transform(experiment.train)
    matrices = [np.array(interval_matrices(X, user)) for user in X.users]
    pairs = np.hstack([m[:, *np.tril_indices(m.shape[1], -1)] for m in matrices])
    names = ["intervals__max_time_interval", "intervals__max_distance"]
    shares = {
        (name, limit): (buckets > limit).mean()
        for name, buckets in zip(names, pairs, strict=True)
        for limit in SWEEPS[name]
    }
    experiment.write("stuic_binding", pd.Series(shares, name="clipped").to_frame())


def search(experiment):
    """Each parameter's effect on validation rows, over all settings of the others."""
    settings = list(ParameterGrid(GRID))
    models = {i: make_stuic_san(**s) for i, s in enumerate(settings)}
    results = experiment.validate(models)
    effects = {}
    for name, (low, high) in GRID.items():
        runs = {low: [], high: []}
        for i, setting in enumerate(settings):
            runs[setting[name]] += results[i]
        effects[f"{name}: {high} over {low}"] = tabulate(runs, low).loc[high, GAIN]
    scores = tabulate(results, 0)[["ndcg@10"]]
    experiment.write("stuic_search", scores.join(pd.DataFrame(settings)))
    experiment.write("stuic_search_effects", pd.DataFrame(effects).T)


def analysis(experiment):
    """Figures 2 and 3, from consecutive check-ins."""
    X = CheckinSequencer().fit_transform(experiment.checkins)
    after, xyz = X.followers(), X.pois.xyz[X.poi]
    chord = paired_distances(xyz[after - 1], xyz[after])
    moves = pd.DataFrame(
        {
            "user": X.owner[after],
            "km": 2 * 6371.0088 * np.arcsin(chord / 2),
            "gap": X.time[after] - X.time[after - 1],
            "weekend": pd.to_datetime(X.clock[after], unit="us").day_of_week >= 5,
        }
    )
    means = moves.groupby(["user", "weekend"])["km"].mean().unstack().dropna()
    means = means.reindex(columns=[False, True]).set_axis(
        ["weekday", "weekend"], axis=1
    )
    active = moves.groupby("user").filter(lambda rows: len(rows) >= 10)
    pearson = (
        active.groupby("user")[["gap", "km"]].corr().xs("gap", level=1)["km"].dropna()
    )
    facts = {
        "median of users' mean weekday km": means["weekday"].median(),
        "median of users' mean weekend km": means["weekend"].median(),
        "share of users who go further at weekends": (
            means["weekend"] > means["weekday"]
        ).mean(),
        "median of users' time-distance correlation": pearson.median(),
        "share of users with a positive correlation": (pearson > 0).mean(),
    }
    bands = means.apply(pd.cut, bins=[-np.inf, 5, 25, np.inf], labels=BANDS)
    shares = bands.apply(pd.Series.value_counts, normalize=True).reindex(BANDS)
    for (band, day), share in shares.stack().items():
        facts[f"share of users whose mean {day} move is {band}"] = share
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    shares.plot.bar(
        ax=left, rot=0, xlabel="a user's mean move", ylabel="share of users"
    )
    right.hist(pearson, 30)
    right.set(xlabel="a user's Pearson correlation of gap and km")
    experiment.write(
        "stuic_analysis", pd.Series(facts, name="value").to_frame(), figure
    )


if __name__ == "__main__":
    every_part = (comparison, variants, recipe, sweeps, binding, search, analysis)
    parts = {part.__name__: part for part in every_part}
    experiment = Experiment(__doc__, list(parts))
    for name in experiment.args.parts:
        parts[name](experiment)
