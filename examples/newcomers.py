"""Measure answers for people with no history, and with a history of one check-in.

python examples/newcomers.py CHECKINS

Every fifth user is left out of the fit.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import poiest


def first_visits(model, checkins, timed):
    """Return NDCG@10 on each user's first visit to each POI, with no history."""
    targets = checkins.drop_duplicates(["user", "poi"]).reset_index(drop=True)
    requests = pd.DataFrame({"user": targets["user"], "at": targets["time"]})
    top = model.predict_topk(requests=requests if timed else requests[["user"]])
    hits = top[top["poi"].to_numpy() == targets["poi"][top["request"]].to_numpy()]
    return (1 / np.log2(1 + hits["rank"])).sum() / len(targets)


def staying_put(model, checkins):
    """Return the said and the real share of second check-ins at the first one's POI."""
    step = checkins.groupby("user").cumcount()
    second = checkins[step == 1].set_index("user")["poi"]
    first = checkins[(step == 0) & checkins["user"].isin(second.index)]
    stays, pois = first["poi"] == first["user"].map(second), model[0].sequences_.pois
    first = first[stays | first["user"].map(second).isin(pois.ids[pois.public])]
    said = model.predict_topk(first, k=100).merge(first[["user", "poi"]])["score"]
    return said.sum() / len(first), stays.sum() / len(first)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkins")
    warnings.simplefilter("ignore", poiest.InputWarning)  # that these people are new
    checkins = poiest.read_checkins(parser.parse_args().checkins)
    checkins = checkins.sort_values(["user", "time"], kind="stable")
    out = checkins["user"].isin(checkins["user"].unique()[::5])
    model = poiest.make_mobility(min_visitors=1, random_state=0).fit(checkins[~out])
    for timed in (False, True):
        ndcg = first_visits(model, checkins[out], timed)
        print(f"NDCG@10 {'with' if timed else 'without'} the time: {ndcg:.3f}")
    print(
        "Staying put: said {:.3f}, came {:.3f}".format(
            *staying_put(model, checkins[out])
        )
    )
