"""Redo the SANST paper's experiments on a file of check-ins."""

import pandas as pd
from experiment import Experiment, paired_gains, tabulate, yardsticks
from sklearn.base import clone

from poiest import make_baseline, make_sanst, plot_comparison

# Table 3 of the paper, for Singapore: hit@10 and NDCG@10.
PUBLISHED = {
    "fpmc_lr": (0.1784, 0.1017),
    "poi2vec": (0.2063, 0.1425),
    "prme_g": (0.1601, 0.1049),
    "sasrec": (0.2245, 0.1429),
    "sasrec_wf": (0.2137, 0.1251),
    "sasrec_kde": (0.1900, 0.1154),
    "lstpm": (0.1777, 0.1105),
    "sans": (0.2417, 0.1491),
    "sant": (0.2296, 0.1441),
    "sanst": (0.2417, 0.1531),
}
# The geographic weights at their sources' strength, rather than the tuned one.
UNTUNED = {
    "sasrec_wf (0.25)": make_baseline("sasrec_wf", strength=0.25),
    "sasrec_kde (1)": make_baseline("sasrec_kde", strength=1.0),
}
CLAIMS = [
    ("sanst", "sasrec"),
    ("sans", "sasrec"),
    ("sant", "sasrec"),
    ("sanst", "sans"),
    ("sanst", "sant"),
]
SWEEPS = {"model__char_dim": [10, 20, 30], "model__time_window": [1, 3, 5]}
LENGTHS = [20, 50, 100, 200]
BLOCKS_AND_HEADS = [(1, 1), (2, 1), (3, 1), (2, 2)]


def variants_of(pipe):
    """Return a pipeline, and the same without its days, its geohashes, or both."""
    no_days, no_geohash = {"model__time_window": 0}, {"geohash": "passthrough"}
    changes = {
        "sanst": {},
        "sans": no_days,
        "sant": no_geohash,
        "sasrec": no_days | no_geohash,
    }
    return {name: clone(pipe).set_params(**change) for name, change in changes.items()}


def table3(experiment):
    own = variants_of(make_sanst())
    models = {name: own.get(name) or make_baseline(name) for name in PUBLISHED}
    models |= UNTUNED
    results = experiment.run(models | yardsticks(), repeated=own)
    table = tabulate(results, "frequency")
    published = pd.DataFrame(
        PUBLISHED, ["singapore_paper_hit@10", "singapore_paper_ndcg@10"]
    ).T
    experiment.write(
        "sanst_table3", table.join(published), plot_comparison(table).figure
    )
    claims = [("sasrec", name) for name in models if name not in own]
    experiment.write("sanst_claims", paired_gains(results, CLAIMS + claims))


def compare_variants(experiment, stem, pipe):
    models = variants_of(pipe)
    results = experiment.run(models, repeated=models)
    experiment.write(stem, tabulate(results, "sasrec"))
    experiment.write(f"{stem}_claims", paired_gains(results, CLAIMS))


def variants(experiment):
    compare_variants(experiment, "sanst_variants", make_sanst())


def recipe(experiment):
    """The variants under the paper's recipe, with its time window for Singapore."""
    pipe = make_sanst(preset="paper", time_window=1)
    compare_variants(experiment, "sanst_recipe", pipe)


def table4(experiment):
    """SANST and SASRec at each length, on validation rows."""
    tables = {}
    for length in LENGTHS:
        own = variants_of(make_sanst(max_len=length))
        results = experiment.validate({name: own[name] for name in ("sasrec", "sanst")})
        tables[length] = tabulate(results, "sasrec")
    experiment.write("sanst_table4", pd.concat(tables))


def table5(experiment):
    """Blocks and heads, on validation rows."""
    models = {
        f"{blocks} blocks, {heads} heads": make_sanst(n_blocks=blocks, n_heads=heads)
        for blocks, heads in BLOCKS_AND_HEADS
    }
    table = tabulate(experiment.validate(models), next(iter(models)))
    experiment.write("sanst_table5", table)


def sweeps(experiment):
    """Figure 5."""
    experiment.sweep("sanst_sweeps", make_sanst(), SWEEPS)


if __name__ == "__main__":
    every_part = (table3, variants, recipe, table4, table5, sweeps)
    parts = {part.__name__: part for part in every_part}
    experiment = Experiment(__doc__, list(parts))
    for name in experiment.args.parts:
        parts[name](experiment)
