"""The groups of the discovery model, against their formulas written plainly."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics.pairwise import haversine_distances

from poiest import CheckinSequencer, make_checkins
from poiest._engine.crowd import DAY_ZERO
from poiest._engine.snapshot import Retriever, Snapshot
from poiest.features import (
    CategoryTaste,
    FirstVisits,
    Neighbourhood,
    SharedTaste,
    Words,
)
from tests.models import table

ROWS = make_checkins(25, 60, 700).sort_values(["user", "time"], ignore_index=True)
X = CheckinSequencer(min_visitors=1).fit_transform(ROWS)
USER, HALF_LIVES, DAY = 3, np.array([7, 28, 90]), pd.Timedelta("1D")
OWN = ROWS[ROWS["user"] == USER]
POIS = ROWS.drop_duplicates("poi").set_index("poi").loc[X.pois.ids]


def batch_of(X, user):
    """Pair one user with every POI."""
    retriever = Retriever(Snapshot.of(X), X.queries_after()[[X.users.get_loc(user)]])
    return retriever.batch(np.zeros(len(X.pois), dtype=int), np.arange(len(X.pois)))


def own_weights():
    lately = 2 ** ((OWN["time"] - OWN["time"].max()) / DAY / 15)
    sums = lately.clip(lower=2**-40).groupby(OWN["poi"]).agg(["size", "sum"]) ** 0.5
    return sums / sums.sum()


def first_visit_features():
    times = ROWS.groupby("user")["time"]
    rows = ROWS.assign(known=ROWS["time"] - times.transform("min"), pause=times.diff())
    first = rows.drop_duplicates(["user", "poi"])
    age = (ROWS["time"].max().floor("D") - first["time"].dt.floor("D")) / DAY
    angle = 2 * np.pi * (first["time"] - first["time"].dt.floor("D")) / DAY
    values = pd.DataFrame({days: 2 ** (-age / days) for days in HALF_LIVES}).assign(
        places=np.log1p(first.groupby("user").cumcount()),
        days=np.log1p(first["known"] / DAY),
        pause=np.log(24 * first["pause"].fillna(30 * DAY).div(DAY) + 0.25),
        evening=-np.sin(angle),
        noon=-np.cos(angle),
        weekend=1.0 * (first["time"].dt.day_of_week >= 5),
    )
    sums = values.groupby(first["poi"]).sum().loc[POIS.index].to_numpy()
    n = first["poi"].value_counts()[POIS.index].to_numpy()[:, None]
    checkins = ROWS["poi"].value_counts()[POIS.index].to_numpy()[:, None]
    usual = n * values.mean().to_numpy()
    trends = np.log((sums[:, :3] + 0.5) / (usual[:, :3] + 0.5))
    traits = (sums - usual)[:, 3:] / (n + 3)
    return np.hstack([np.log(n + 1), np.log((checkins + 1) / (n + 1)), trends, traits])


def test_first_visits():
    group, expected = FirstVisits().fit(X), first_visit_features()
    batch = batch_of(X, USER)
    np.testing.assert_allclose(group.transform(batch), expected, atol=1e-4)

    age = (ROWS["time"].max().floor("D") + DAY - OWN["time"]) / DAY
    of_places = age[~OWN["poi"].duplicated()].to_numpy()
    of_days = age[~OWN["time"].dt.floor("D").duplicated()].to_numpy()
    counts = [len(OWN), len(of_places), len(of_days), age.max(), age.min()]
    decayed = [(2 ** (-a[:, None] / HALF_LIVES)).sum(0) for a in (of_places, of_days)]
    own = expected[POIS.index.isin(OWN["poi"])].mean(axis=0)
    context = [*own, *np.log1p(counts), *np.log(np.ravel(decayed) + 0.1)]
    np.testing.assert_allclose(group.transform_context(batch)[0], context, atol=1e-4)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.randoms(use_true_random=False))
def test_first_visits_after_updates_in_any_order_are_those_of_a_fit(random):
    rows = ROWS.sample(150, random_state=random.randrange(999))
    cuts = sorted(random.sample(range(20, 150), 2))
    sequencer = CheckinSequencer()
    group = FirstVisits().fit(sequencer.fit_transform(rows[: cuts[0]]))
    for part in (rows[cuts[0] : cuts[1]], rows[cuts[1] :]):
        group._update(sequencer._update(part, None))
    expected = FirstVisits().fit(sequencer.sequences_)
    assert group.last_day_ == expected.last_day_
    assert group.n_first_visits_ == expected.n_first_visits_
    np.testing.assert_allclose(group.sums_, expected.sums_, atol=1e-4)
    np.testing.assert_allclose(group.totals_, expected.totals_, atol=1e-4)


def test_first_visits_to_hand_on_are_dated_in_groups():
    days = [0, 1, 2, 3, 9, 20, 20, 20, 20, 20, 20, 27]
    rows = table("a" * 12, [1440 * day for day in days], user=range(12))
    _, day, n = (
        FirstVisits()._sums(CheckinSequencer().fit_transform(rows), 5)[0].items()
    )
    start = DAY_ZERO + (rows["time"][0] - pd.Timestamp(0)).days
    assert ((day - start).tolist(), n.tolist()) == ([3, 21], [5, 7])


def test_neighbourhood():
    group, weights = Neighbourhood().fit(X), own_weights()
    radians = np.radians(POIS[["lat", "lon"]])
    km = 6371.0088 * haversine_distances(radians)
    km = pd.DataFrame(km, POIS.index, POIS.index)
    widths, everyones = np.array([0.2, 0.9, 4.0]), group.density_ + 1e-4
    own = km[weights.index].to_numpy()
    kernel = (1 + (own[..., None] / widths) ** 2) ** -2
    lifts = [
        (weights[w].to_numpy() @ kernel + 1e-5) / everyones + 0.05 for w in weights
    ]
    nearest = ((own**2 + 1e-3) ** -2).sum(axis=1) ** -0.25
    main = OWN["poi"].value_counts().index[0]
    others = km[[main, OWN["poi"].iloc[-1]]] + 0.05
    expected = np.log(np.column_stack([everyones, *lifts, nearest, others]))
    np.testing.assert_allclose(group.transform(batch_of(X, USER)), expected, atol=0.02)

    share = (X.pois.visitors * X.pois.public) / (X.pois.visitors @ X.pois.public)
    exact = share @ (1 + (km.to_numpy()[..., None] / widths) ** 2) ** -2
    ratio = group.density_[X.pois.public] / exact[X.pois.public]
    assert ratio.min() > 0.5
    assert ratio.max() < 3


def test_a_new_poi_lies_in_the_area_of_its_nearest():
    sequencer = CheckinSequencer(min_visitors=1)
    group = Neighbourhood().fit(sequencer.fit_transform(ROWS))
    twin = POIS.iloc[[7]][["lat", "lon"]].assign(poi=999)
    features = group.transform(
        batch_of(sequencer.partial_fit(pois=twin).sequences_, USER)
    )
    np.testing.assert_array_equal(features[-1], features[7])


@pytest.mark.parametrize(
    ("kind", "column"), [(SharedTaste, "poi"), (CategoryTaste, "category")]
)
def test_tastes(kind, column):
    first = ROWS.drop_duplicates(["user", "poi"])
    went = pd.crosstab(first[column], first["user"])
    n = went.sum(axis=1)
    matrix = (went / np.sqrt(went.sum() + 5)).div(np.sqrt(n + 3), axis=0)[n > 1]
    left, singular, _ = np.linalg.svd(matrix, full_matrices=False)
    vectors = (left * singular)[:, 1:]  # so few that all are kept
    length = np.linalg.norm(vectors, axis=1, keepdims=True)
    vectors = pd.DataFrame(vectors / (length + 0.2 * length.mean()), matrix.index)
    vectors = vectors.reindex(POIS.reset_index()[column], fill_value=0).set_axis(
        POIS.index
    )
    weights = own_weights()
    tastes = weights.T.to_numpy() @ vectors.loc[weights.index].to_numpy()
    tastes /= np.linalg.norm(tastes, axis=1, keepdims=True) + 0.03
    features = kind().fit(X).transform(batch_of(X, USER))
    np.testing.assert_allclose(features, vectors @ tastes.T, atol=0.02)


def test_words_on_paper():
    kinds = {"a": "Sushi Bar", "b": "sushi bar; Pub", "c": "Wine Bar", "d": "Gym"}
    rows = pd.concat([table("a"), table("bcd", user="bob")])
    rows = rows.assign(category=rows["poi"].map(kinds))
    X = CheckinSequencer(min_visitors=1).fit_transform(rows)
    features = np.exp(Words().fit(X).transform(batch_of(X, "ann")))
    of_poi = dict(zip(X.pois.ids, features.tolist(), strict=True))
    # Of 4 first visits and one more, "sushi" and the category have 3, and "bar" has 4.
    sushi, bar = ((1 + 10 * s + 0.1) / (s + 10 * s + 0.1) for s in (3 / 5, 4 / 5))
    assert of_poi["b"] == pytest.approx([sushi, 3 / 5, sushi, (1 + sushi + bar) / 3])
    assert of_poi["c"] == pytest.approx([1, 1e-3, bar, (1 + bar) / 2])
    assert of_poi["d"] == pytest.approx([1, 1e-3, 1, 1])
