"""Measure answers to an app's questions, beside the nearest and the most popular POIs.

    python examples/asking.py CHECKINS [--test-size 0.1]

Each held-out check-in is asked about with its time and one simulated hint. Without
``--test-size``, each user's last check-in is held out.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import poiest

KM_IN_A_DEGREE = 111.2


class Nearest(poiest.BaseRecommender):
    """Rank by distance from the request's point, or else from the last check-in."""

    def score_pois(self, X, queries):
        centre = X.pois.xyz[X.poi[queries.stop - 1]]
        if queries.conditions is not None:
            point = queries.conditions.centre
            centre = np.where(np.isnan(point), centre, point)
        return centre @ np.asarray(X.pois.xyz).T


def questions(test, venues):
    """Return each question's conditions, and the figure that it is judged by."""
    rng, truth = np.random.default_rng(0), venues.loc[test["poi"]].set_axis(test.index)

    def around(km):
        north, east = rng.normal(0, km / KM_IN_A_DEGREE, (2, len(truth)))
        lon = truth["lon"] + east / np.cos(np.radians(truth["lat"]))
        return pd.DataFrame({"lat": truth["lat"] + north, "lon": lon, "spread_km": km})

    new, first = {"exclude_visited": True}, "first_visit_ndcg@10"
    asked = {
        "new places near a point": (
            new | {"requests": around(0.5), "radius_km": 1.5},
            first,
        ),
        "the venue at a fix": ({"requests": around(0.05)}, "hit@1"),
        "any new place": (new, first),
    }
    if "category" in truth:
        where = pd.DataFrame({"where": truth[["category"]].to_dict("records")})
        asked["new places of a category"] = (new | {"requests": where}, first)
    return asked


def measure(model, test, conditions, **options):
    return poiest.evaluate(
        model, test, query_time=True, breakdown=True, **conditions, **options
    )


def compare_models(model, train, test, venues):
    models = {
        "mobility": model,
        "nearest": poiest.Pipeline(
            [("sequence", poiest.CheckinSequencer()), ("model", Nearest())]
        ).fit(train),
        "popular": poiest.make_baseline("popular").fit(train),
    }
    return pd.DataFrame(
        {
            name: {
                q: measure(m, test, given)[figure]
                for q, (given, figure) in questions(test, venues).items()
            }
            for name, m in models.items()
        }
    )


def calibration(model, test, venues):
    asked = {"no condition": ({}, None)} | questions(test, venues)
    figures = [
        "expected_hit@1",
        "hit@1",
        "expected_hit@10",
        "hit@10",
        "calibration_error",
    ]
    rows = {
        q: measure(model, test, given, diagnostics=True)[figures]
        for q, (given, _) in asked.items()
    }
    return pd.DataFrame(rows).T


def unvisited_venues(train, test, venues):
    """Remove a tenth of the public venues' check-ins, and leave them in the catalogue."""
    pois = poiest.CheckinSequencer().fit_transform(train).pois
    catalogue = venues.loc[pois.ids[pois.public]].rename_axis("poi")
    cold = catalogue.sample(frac=0.1, random_state=0).index
    model = poiest.make_mobility(pois=catalogue, random_state=0).fit(
        train[~train["poi"].isin(cold)]
    )
    rows = {}
    for question, (given, _) in questions(test, venues).items():
        ranks = poiest.rank_targets(model, test, query_time=True, **given)
        ranks = ranks["rank"][test["poi"].isin(cold) & ~ranks["revisit"]]
        rows[question] = {
            "hit@1": (ranks <= 1).mean(),
            "hit@10": (ranks <= 10).mean(),
            "targets": len(ranks),
        }
    return pd.DataFrame(rows).T


def handing_on(model, train, test):
    """Return NDCG@10 on each user's first held-out row, with and without histories=False."""
    first = test.sort_values("time", kind="stable").drop_duplicates("user")
    history = train[train["user"].isin(first["user"])]
    with tempfile.TemporaryDirectory() as folder:
        poiest.save(model, Path(folder, "model"), histories=False)
        handed_on = poiest.load(Path(folder, "model"))
    figures = {}
    for name, each in [("whole", model), ("histories=False", handed_on)]:
        rank = first.merge(each.predict_topk(history), on=["user", "poi"])["rank"]
        gain = (1 / np.log2(1 + rank)).sum() / history["user"].nunique()
        figures[name] = {"ndcg@10": gain, "pois": len(each[0].sequences_.pois)}
    return pd.DataFrame(figures).T


def privacy(model, train, test, venues):
    """Compare the privacy rule with one that publishes any place with two visitors."""
    visitors = train.groupby("poi")["user"].nunique()
    shared = pd.DataFrame({"poi": visitors.index[visitors >= 2], "private": False})
    looser = poiest.make_mobility(pois=shared, random_state=0).fit(train)
    models = {"the default": model, "any 2 visitors": looser}
    asked = {"no condition": ({}, "ndcg@10")} | questions(test, venues)
    figures = {
        name: {"public POIs": each[0].sequences_.pois.public.sum()}
        | {
            q: measure(each, test, given)[figure]
            for q, (given, figure) in asked.items()
        }
        for name, each in models.items()
    }
    return pd.DataFrame(figures).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkins")
    parser.add_argument("--test-size", type=float)
    args = parser.parse_args()
    checkins = poiest.read_checkins(args.checkins)
    train, test = (
        poiest.split_by_time(checkins, args.test_size)
        if args.test_size
        else poiest.split_last(checkins)
    )
    everything = poiest.CheckinSequencer().fit_transform(checkins).pois
    venues = pd.DataFrame(everything.describe(np.arange(len(everything)))).set_index(
        "poi"
    )
    model = poiest.make_mobility(random_state=0).fit(train)
    tables = {
        "Accuracy": compare_models(model, train, test, venues),
        "Calibration": calibration(model, test, venues),
        "First visits to venues with no check-in": unvisited_venues(
            train, test, venues
        ),
        "What privacy costs": privacy(model, train, test, venues),
        "Handing on the mobility model": handing_on(model, train, test),
        "Handing on markov": handing_on(
            poiest.make_baseline("markov").fit(train), train, test
        ),
    }
    for title, table in tables.items():
        print(f"\n{title}\n{table.round(3).to_string()}")
