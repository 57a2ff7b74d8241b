"""New places: poiest beside the models of `implicit`, on the same split.

    pip install implicit
    python benchmarks/discovery.py checkins.parquet ...

All fit on the first 80% by time, and name ten new places for each user who went to one
in the rest. Only users and POIs of the first part count. implicit's settings are chosen
on the last fifth of that part; poiest has its defaults, but offers routine places too.
Times are CPU seconds. Last come the default feed, judged on outings alone, and some
facts about the lists.
"""

import os
import sys
import time
from functools import partial

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender
from scipy import sparse

import poiest
from poiest.metrics import NEW_PLACE_BASELINES

DISCOUNT = 1 / np.log2(np.arange(10) + 2)
ALS = partial(AlternatingLeastSquares, random_state=0, num_threads=1)
GRIDS = {
    "implicit ALS": [
        partial(ALS, factors=n, regularization=penalty, alpha=alpha)
        for n in (8, 32)
        for penalty, alpha in [(3, 1), (30, 5), (100, 20)]
    ],
    "implicit neighbours": [
        *(partial(BM25Recommender, K=n, B=b) for n in (50, 400) for b in (0.3, 0.8)),
        *(partial(CosineRecommender, K=n) for n in (50, 400)),
    ],
}


def fit_implicit(make, train, private):
    """Return a function from users to their lists."""
    (row, users), (column, pois) = (train[name].factorize() for name in ("user", "poi"))
    visited = sparse.csr_matrix((np.ones(len(row)), (row, column))).sign()
    model, hidden = make(), np.flatnonzero(pois.isin(private))
    model.fit(visited, show_progress=False)

    def recommend(wanted):
        rows = users.get_indexer(wanted)
        best, _ = model.recommend(rows, visited[rows], N=10, filter_items=hidden)
        ranks = np.tile(np.arange(1, 11), len(rows))
        lists = {
            "user": np.repeat(wanted, 10),
            "rank": ranks,
            "poi": pois[best.ravel()],
        }
        return pd.DataFrame(lists)[best.ravel() >= 0]

    return recommend


def fit_poiest(last_step, train, private):
    steps = [
        ("sequence", poiest.CheckinSequencer(min_visitors=1)),
        ("model", last_step),
    ]
    model = poiest.Pipeline(steps).fit(train)
    return lambda users: model.predict_topk(users=users, exclude_visited=True)


def timed(call, *args):
    start = time.process_time()
    return call(*args), time.process_time() - start


def first_visits(train, test):
    """Return the first visits among the test rows, of known users to known POIs."""
    pairs = pd.concat([train.assign(new=False), test.assign(new=True)])
    new = pairs.drop_duplicates(["user", "poi"]).query("new")[["user", "poi", "time"]]
    return new[new["user"].isin(train["user"]) & new["poi"].isin(train["poi"])]


def judge(fit, checkins):
    train, test = poiest.split_by_time(checkins, 0.2)
    new = first_visits(train, test)
    wanted = new.groupby("user").size()
    pois = poiest.CheckinSequencer(min_visitors=1).fit_transform(train).pois
    recommend, fit_s = timed(fit, train, pois.ids[pois.private])
    one = [timed(recommend, [user])[1] for user in wanted.index[:100]]
    lists, all_s = timed(recommend, wanted.index)
    hits = lists.merge(new)
    gains = pd.Series(DISCOUNT[hits["rank"] - 1]).groupby(hits["user"]).sum()
    ideal = DISCOUNT.cumsum()[wanted.clip(upper=10) - 1]
    ndcg = gains.reindex(wanted.index, fill_value=0) / ideal
    return {
        "ndcg@10": ndcg.mean(),
        "error": ndcg.sem(),
        "fit_s": fit_s,
        "one_ms": 1000 * np.median(one),
        "each_ms": 1000 * all_s / len(wanted),
    }


def compare(checkins):
    steps = {name: kind() for name, kind in NEW_PLACE_BASELINES.items()} | {
        "mobility": poiest.MobilityRecommender(random_state=0),
        "discovery": poiest.DiscoveryRecommender(avoid_routine=False, random_state=0),
    }
    fits = {name: partial(fit_poiest, step) for name, step in steps.items()}
    earlier = poiest.split_by_time(checkins, 0.2)[0]
    for name, grid in GRIDS.items():
        tried = [partial(fit_implicit, make) for make in grid]
        fits[name] = max(tried, key=lambda fit: judge(fit, earlier)["ndcg@10"])
    return pd.DataFrame({name: judge(fit, checkins) for name, fit in fits.items()}).T


def default_feed(checkins):
    train, test = poiest.split_by_time(checkins, 0.2)
    feed = poiest.make_discovery(min_visitors=1, random_state=0)
    known = poiest.EvaluationProtocol(known_only=True)
    table = poiest.compare({"discovery": feed}, train, test, protocol=known)
    figures = table["ndcg@10"].add_prefix("outings, ndcg@10 of ").to_dict()
    feed.fit(train)
    for novelty in (0, 0.4):
        judged = poiest.evaluate(feed, test, protocol=known, novelty=novelty)
        lists = feed.predict_topk(novelty=novelty)
        most_shown = lists["poi"].value_counts().iloc[0] / lists["user"].nunique()
        figures[f"novelty {novelty}, ndcg@10"] = judged["ndcg@10"]
        figures[f"novelty {novelty}, most shown"] = most_shown
    new, lists = first_visits(train, test), feed.predict_topk()
    in_time = new[new["time"] < train["time"].max() + pd.Timedelta("28D")]
    figures |= {"promised": lists["score"].sum(), "came": len(lists.merge(in_time))}
    busy = new[new.groupby("poi")["user"].transform("size") >= 3]
    audience = feed.predict_audience(busy["poi"].unique(), k=50)
    return pd.Series(figures | {"audience": len(audience.merge(busy)) / len(busy)})


if __name__ == "__main__":
    for make in (poiest.make_mobility, poiest.make_discovery):  # load the kernels
        make().fit(poiest.make_checkins(40, 120, 1_400)).predict_topk()
    for path in sys.argv[1:]:
        checkins = pd.read_parquet(path)
        print(path, compare(checkins).round(3), sep="\n")
        print(default_feed(checkins).round(3).to_string(), flush=True)
