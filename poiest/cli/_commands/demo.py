"""``poiest demo``."""

import sys
from argparse import Namespace

import pandas as pd

import poiest
from poiest.cli._formats import FORMATS


def run(args: Namespace) -> None:
    """Train, evaluate and recommend on a simulated city."""
    checkins = poiest.make_checkins()
    train, test = poiest.split_by_time(checkins)
    models = {
        "stuic-san": poiest.make_stuic_san(max_epochs=10, verbose=1, random_state=0),
        "sanst": poiest.make_sanst(max_epochs=10, verbose=1, random_state=0),
        "mobility": poiest.make_mobility(max_epochs=5, verbose=1, random_state=0),
        "frequency": poiest.make_baseline("frequency"),
    }
    scores = {}
    for name, model in models.items():
        print(f"Fitting {name}", file=sys.stderr)
        scores[name] = poiest.evaluate(model.fit(train), test, k=10).drop("n_targets")
    print(
        f"The last {len(test):,} of {len(checkins):,} simulated check-ins, all POIs ranked:"
    )
    print(FORMATS["table"](pd.DataFrame(scores).T.reset_index(names="model")))
    history = checkins[checkins["user"] == 0]
    evening = history["time"].max().ceil("D") + pd.Timedelta(hours=19)
    ranked = models["mobility"].predict_topk(history, k=5, at=evening, explain=True)
    print(f"Where will user 0 be on {evening:%A at %H:%M}?")
    print(
        FORMATS["table"](ranked[["rank", "name", "score", "visits", "reasons"]]), end=""
    )
