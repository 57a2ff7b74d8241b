"""Every recommender, small enough to fit in a moment, and tables to try them on."""

import pandas as pd

from poiest import (
    make_baseline,
    make_bundle,
    make_discovery,
    make_mobility,
    make_sanst,
    make_stuic_san,
)
from poiest._presets import BASELINES

PAPERS = ["stuic_san", "sanst"]
NAMES = [*PAPERS, "mobility", "mobility_with_sanst", "discovery", *BASELINES]


def small(name, **params):
    if name == "bundle":
        return small_bundle(**params)
    if name in PAPERS:
        pipe = {"stuic_san": make_stuic_san, "sanst": make_sanst}[name](n_blocks=2)
    elif name.startswith("mobility"):
        signal = small("sanst") if name == "mobility_with_sanst" else None
        pipe = make_mobility(sequence_model=signal, hidden=8)
    elif name == "discovery":
        pipe = make_discovery(hidden=8)
    else:
        pipe = make_baseline(name)
    sizes = {"dim": 8, "max_epochs": 2, "n_negatives": 8, "random_state": 0}
    pipe[-1].set_params(
        **{k: v for k, v in sizes.items() if k in pipe[-1].get_params()}
    )
    pipe[-1].set_params(**params)
    return pipe.set_params(sequence__max_len=12)


def small_bundle(**params):
    sizes = {"hidden": 8, "max_epochs": 1, "n_origins": 2, "n_examples": 500}
    if params.get("forecasts", "") is None:
        sizes = {"hidden": 8, "max_epochs": 1}
    return make_bundle(random_state=0, **sizes, **params)


def table(pois, minutes=None, user="ann", **columns):
    """One user's check-ins at lettered POIs, which lie 0.01 degrees apart."""
    minutes = range(0, 60 * len(pois), 60) if minutes is None else minutes
    time = pd.Timestamp("2024-05-01") + pd.to_timedelta(list(minutes), "min")
    lat = [(ord(poi) - ord("a")) / 100 for poi in pois]
    given = {"user": user, "poi": list(pois), "time": time, "lat": lat, "lon": 0.0}
    return pd.DataFrame(given | columns)
