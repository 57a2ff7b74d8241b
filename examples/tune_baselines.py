"""Give every baseline the same small budget: three settings, on validation data.

The winners on gowalla_nyc are `make_baseline`'s defaults for all data. SASRec and
TiSASRec keep the defaults of the encoder that they share with the papers' models.
"""

import pandas as pd
from experiment import Experiment, tabulate

from poiest import make_baseline, split_last

L2 = [{"l2": l2} for l2 in (1e-6, 1e-5, 1e-4)]
STRENGTH = [{"strength": strength} for strength in (0.1, 0.25, 0.5)]
BUDGET = {
    "sasrec_wf": STRENGTH,
    "sasrec_kde": STRENGTH,
    "ucf": [{"n_neighbours": n} for n in (3, 10, 50)],
    "fpmc": L2,
    "fpmc_lr": L2,
    "prme_g": L2,
    "poi2vec": L2,
    "strnn": L2,
    "lstpm": L2,
    "arnn": L2,
}

if __name__ == "__main__":
    experiment = Experiment(__doc__, list(BUDGET))
    split, tables = split_last(experiment.train), {}
    for name in experiment.args.parts:
        models = {str(params): make_baseline(name, **params) for params in BUDGET[name]}
        table = tabulate(experiment.run(models, split=split), next(iter(models)))
        tables[name] = table[["ndcg@10", "epochs", "seconds"]]
    experiment.write("baseline_tuning", pd.concat(tables))
