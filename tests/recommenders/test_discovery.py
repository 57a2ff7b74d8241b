"""The discovery model: its feed, its audiences and its similar places."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import poiest
from poiest import InputError, TemporalSplit, make_checkins, make_discovery
from poiest._api.answers import checkins_of
from poiest.features import FirstVisits, SharedTaste
from poiest.recommenders import _chances

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore:Some answers have fewer"),
]

EVERYTHING = 10_000
START, DAYS = pd.Timestamp("2024-01-01"), 168
KINDS = {"Sushi Restaurant": 19, "Thai Restaurant": 19, "Bar": 22, "Bakery": 8}
HOME, UNVISITED, SHUT = 1000, 900, 901  # user u lives at HOME + u


def town():
    """Simulate two districts, in which each user likes one kind of venue.

    Return the venues, the check-ins, and each (user, venue) pair's visits in a day.
    """
    rng, n, n_users = np.random.default_rng(0), 240, 200
    venues = pd.DataFrame({"poi": range(n), "category": np.tile([*KINDS], n // 4)})
    district = np.arange(n) // (n // 2)
    venues["lat"] = 48 + 0.1 * district + rng.normal(0, 0.005, n)
    venues["lon"] = 11 + rng.normal(0, 0.005, n)
    user = np.arange(n_users)[:, None]
    rate = 2e-4 * rng.lognormal(0, 0.5, n) * rng.lognormal(0, 0.5, (n_users, 1))
    rate *= np.where(user % 2 == district, 8, 1)
    rate *= np.where(user // 2 % 4 == np.arange(n) % 4, 5, 1)
    who, where = np.divmod(
        np.arange(rate.size).repeat(rng.poisson(rate * DAYS).ravel()), n
    )
    visits = venues.iloc[where].assign(user=who)
    homes = pd.DataFrame(
        {"user": user[:, 0].repeat(3), "category": "Home", "lon": 11.0}
    )
    homes = homes.assign(poi=HOME + homes["user"], lat=48 + 0.1 * (homes["user"] % 2))
    rows = pd.concat([visits, homes], ignore_index=True)
    hours = 24 * rng.integers(DAYS, size=len(rows)) + rows["category"].map(
        KINDS
    ).fillna(2)
    rows["time"] = START + pd.to_timedelta(hours + rng.random(len(rows)), "h")
    more = venues.iloc[[0, 4]].assign(poi=[UNVISITED, SHUT])
    venues = pd.concat([venues, more], ignore_index=True)
    venues["name"] = venues["category"] + " " + venues["poi"].astype(str)
    return venues.assign(private=False, closed=venues["poi"] == SHUT), rows, rate


VENUES, CHECKINS, RATE = town()
CATEGORY = VENUES.set_index("poi")["category"]
TRAIN, TEST = poiest.split_by_time(CHECKINS, 1 / 6)


@pytest.fixture(scope="module")
def feed():
    return make_discovery(pois=VENUES, random_state=0).fit(TRAIN)


@pytest.fixture(scope="module")
def every(feed):
    return feed.predict_topk(k=EVERYTHING)


def been(user):
    return set(TRAIN["poi"][TRAIN["user"] == user])


def test_a_list_has_every_open_public_place_that_is_new(every):
    for user in (0, 7):
        assert set(every["poi"][every["user"] == user]) == (
            set(VENUES["poi"]) - {SHUT} - been(user)
        )


def test_scores_are_the_chances_that_were_simulated(every):
    pairs = every[every["poi"] < UNVISITED]
    true = -np.expm1(-28 * RATE[pairs["user"], pairs["poi"]])
    assert pairs["score"].sum() == pytest.approx(true.sum(), rel=0.15)
    top = pairs["rank"] <= 10
    assert pairs["score"][top].sum() == pytest.approx(true[top].sum(), rel=0.2)
    assert np.corrcoef(np.log(pairs["score"]), np.log(true))[0, 1] > 0.75


def test_a_longer_horizon_has_larger_chances(feed):
    week = clone(feed).set_params(model__horizon="7D").fit(TRAIN)
    month, week = (m.predict_topk(k=100)["score"].sum() for m in (feed, week))
    assert 3 < month / week < 5


def test_a_venue_without_visitors_is_ranked_by_what_and_where_it_is(feed):
    audience = feed.predict_audience([UNVISITED], k=15)["user"]
    assert (audience % 8 == 0).mean() > 0.7  # who like its kind, in its district


def test_a_vast_catalogue_of_unvisited_venues_leaves_the_chances_right():
    n, rng = 60_000, np.random.default_rng(0)
    unvisited = {"lat": 48 + rng.random(n) / 10, "lon": 11 + rng.normal(0, 0.01, n)}
    unvisited = pd.DataFrame(
        {"poi": 10**4 + np.arange(n), "private": False} | unvisited
    )
    venues = pd.concat([VENUES[unvisited.columns], unvisited])
    ranked = make_discovery(pois=venues, random_state=0).fit(TRAIN).predict_topk()
    assert (ranked["poi"] < UNVISITED).all()
    true = -np.expm1(-28 * RATE[ranked["user"], ranked["poi"]])
    assert ranked["score"].sum() == pytest.approx(true.sum(), rel=0.25)


def test_a_new_user_is_answered_from_a_history(feed):
    history = TRAIN[TRAIN["user"] == 5].assign(user="guest").query("poi < @HOME")
    ranked = feed.predict_topk(history)
    assert (ranked["lat"] > 48.05).all()
    assert ranked["category"][:4].tolist() == ["Bar"] * 4


def test_someone_without_a_history_gets_what_many_have_found(feed):
    ranked = feed.predict_topk(TRAIN.head(0), k=EVERYTHING)
    visitors = TRAIN.groupby("poi")["user"].nunique().reindex(ranked["poi"]).fillna(0)
    assert np.corrcoef(ranked["score"], visitors)[0, 1] > 0.7
    start = TRAIN.groupby("user")["time"].transform("min")
    early = TRAIN[TRAIN["time"] < start + pd.Timedelta("28D")]
    latest = TRAIN.groupby("user")["time"].min().nlargest(20).index
    found = early.groupby("user")["poi"].nunique()[latest].mean()
    assert ranked["score"].sum() == pytest.approx(found, rel=0.2)


def test_a_newcomer_can_say_where_and_when(feed):
    asked = {"near": (48.1, 11.0), "spread_km": 2, "at": "2024-07-01 08:30"}
    ranked = feed.predict_topk(TRAIN.head(0), k=5, explain=True, **asked)
    assert (ranked["lat"] > 48.05).all()
    assert set(ranked["category"]) == {"Bakery"}
    assert ranked["reasons"].str.contains("the time asked").all()


def test_near_and_at_say_where_and_when(feed):
    there = feed.predict_topk(users=[0], near=(48.1, 11.0))
    assert (there["lat"] > 48.05).all()
    morning, night = (
        (feed.predict_topk(at=f"2024-07-01 {hour}:30")["category"] == "Bakery").mean()
        for hour in (8, 22)
    )
    assert (morning, night) == (pytest.approx(1, abs=0.2), pytest.approx(0, abs=0.05))


def test_the_chances_of_a_weeks_times_add_up_to_the_whole(feed):
    def chance(**at):
        return feed.predict_audience([3], users=[6], **at)["score"].sum()

    parts = [
        chance(at=f"2024-07-{day:02} {hour}:30")
        for day in (1, 6)  # a Monday and a Saturday
        for hour in range(2, 24, 3)
    ]
    assert max(parts) < chance()
    assert sum(parts) == pytest.approx(chance(), rel=0.3)


def test_the_last_check_in_matters_little(feed):
    rows = TRAIN[TRAIN["user"] == 0]
    trip = VENUES.iloc[[200]][["poi", "lat", "lon", "category"]]
    trip = trip.assign(user=0, time=TRAIN["time"].max())
    assert (feed.predict_topk(pd.concat([rows, trip]))["lat"] < 48.05).mean() >= 0.8


def test_novelty_discounts_a_sudden_fashion_as_it_does_a_landmark(feed):
    rush = VENUES[VENUES["poi"] == UNVISITED].merge(
        pd.DataFrame({"user": range(500, 540)}), how="cross"
    )
    rush = rush.assign(time=TRAIN["time"].max())[TRAIN.columns]
    model = deepcopy(feed).partial_fit(rush)
    X = model[0].transform_users([0])
    penalty = model[-1].score_candidates(X, X.queries).novelty_penalty
    fashion = X.pois.ids.get_loc(UNVISITED)
    established = np.flatnonzero((X.pois.visitors >= 30) & (X.pois.ids != UNVISITED))
    nothing, half, whole = penalty(np.c_[[0, 0.5, 1]], np.r_[fashion, established])
    assert not nothing.any()
    assert (half < whole).all()
    assert whole[0] > np.median(whole[1:]) + 1
    plain, novel = (model.predict_topk(users=range(200), novelty=n) for n in (0, 1))
    assert novel["poi"].value_counts().max() < plain["poi"].value_counts().max()
    both = plain.merge(novel, on=["user", "poi"])
    assert len(both) > 200
    np.testing.assert_allclose(both["score_x"], both["score_y"], rtol=1e-4)


def test_reasons_point_to_the_users_own_places(feed):
    ranked = feed.predict_topk(k=5, explain=True)
    led = ranked.dropna(subset="because_of")
    assert len(led) > 0.8 * len(ranked)
    assert (led["because_of"] < HOME).all()
    assert all(
        poi in been(user) for user, poi in led[["user", "because_of"]].to_numpy()
    )
    by_kind = led[led["reasons"].str.startswith("category")]
    assert len(by_kind) > 20
    assert by_kind["because_of"].map(CATEGORY).tolist() == by_kind["category"].tolist()
    alone = feed.predict_topk(candidates=[UNVISITED], explain=True)["reasons"]
    assert not alone.str.contains("popularity|trending|similar places").any()


def test_a_large_catalogue_is_read_only_around_the_user(feed, every, monkeypatch):
    monkeypatch.setattr(_chances, "_MOST_READ", 100)
    ranked = feed.predict_topk(users=[0, 1], k=EVERYTHING)
    whole = every[every["user"] < 2]
    assert len(ranked.merge(whole, on=["user", "poi"])) == len(whole)
    assert ranked.query("rank <= 20")["poi"].tolist() == (
        whole.query("rank <= 20")["poi"].tolist()
    )


def test_an_audience_is_the_feed_turned_round(feed):
    pois = [3, 130, UNVISITED]
    known = feed["sequence"].sequences_
    in_public = checkins_of(known.keeping(known.pois.public[known.poi]))
    feeds = feed.predict_topk(in_public, candidates=pois).sort_values(
        "score", ascending=False
    )
    audience = feed.predict_audience(pois, k=20)
    assert audience.columns.tolist() == ["poi", "rank", "user", "score"]
    assert audience["poi"].unique().tolist() == pois
    for poi, rows in audience.groupby("poi"):
        expected = feeds[feeds["poi"] == poi].head(20)
        assert rows["user"].tolist() == expected["user"].tolist()
        np.testing.assert_allclose(rows["score"], expected["score"], rtol=1e-4)


def test_an_audience_does_not_depend_on_how_users_are_batched(feed, monkeypatch):
    expected = feed.predict_audience([3, 130], k=7)
    monkeypatch.setattr("poiest._engine.ranking._QUERIES_IN_A_CHUNK", 9)
    assert_frame_equal(feed.predict_audience([3, 130], k=7), expected, rtol=1e-4)


def test_an_audiences_conditions(feed):
    everyone = feed.predict_audience([3, 4], k=EVERYTHING)
    assert len(everyone.merge(TRAIN, on=["user", "poi"])) == 0
    first, rest = everyone[everyone["rank"] <= 5], everyone[everyone["rank"] > 5]
    page = feed.predict_audience(
        [3, 4], k=5, exclude=first.groupby("poi")["user"].agg(list)
    )
    assert page["user"].tolist() == rest.groupby("poi").head(5)["user"].tolist()
    with pytest.warns(UserWarning, match="left out, first 777"):
        some = feed.predict_audience([UNVISITED], users=[1, 2, 3, 777], exclude=[2])
    assert set(some["user"]) == {1, 3}
    guest = TRAIN.query("user == 8 and poi < @HOME").assign(user="guest")
    assert feed.predict_audience([UNVISITED], history=guest)["user"].tolist() == [
        "guest"
    ]


def test_an_audiences_radius_goes_by_public_places_alone(feed):
    venue = VENUES.set_index("poi").loc[UNVISITED]
    north, east = TRAIN["lat"] - venue["lat"], TRAIN["lon"] - venue["lon"]
    km = 111.195 * np.hypot(north, east * np.cos(np.radians(48)))
    radius = km[TRAIN["poi"] == HOME].iloc[0] + 0.01
    near = feed.predict_audience([UNVISITED], k=EVERYTHING, radius_km=radius)
    assert set(near["user"]) == set(
        TRAIN["user"][(km <= radius) & (TRAIN["poi"] < HOME)]
    )


def test_similar_places_are_of_the_kind_and_within_reach(feed):
    similar = feed.predict_similar([0, 122, UNVISITED, SHUT], k=5)
    assert similar.columns[:4].tolist() == ["to", "rank", "poi", "score"]
    assert (similar["to"].map(CATEGORY) == similar["category"]).all()
    assert ((similar["lat"] > 48.05) == (similar["to"] == 122)).all()
    everything = feed.predict_similar([0], k=EVERYTHING)
    assert set(everything["poi"]) == set(VENUES["poi"]) - {0, SHUT}


def test_similar_places_take_conditions(feed):
    other = feed.predict_similar([0], where={"category": {"not": "Sushi Restaurant"}})
    assert set(other["category"]) == {"Thai Restaurant"}
    first = feed.predict_similar([0], k=6)["poi"].tolist()
    assert (
        feed.predict_similar([0], k=3, exclude={0: first[:3]})["poi"].tolist()
        == first[3:]
    )
    varied = feed.predict_similar([0], k=4, max_per={"category": 1})
    assert set(varied["category"]) == set(KINDS)
    assert (feed.predict_similar([0], near=(48.1, 11))["lat"] > 48.05).all()
    assert (feed.predict_similar([0], k=EVERYTHING, radius_km=5)["lat"] < 48.05).all()
    assert feed.predict_similar([]).empty


@pytest.mark.parametrize("call", [poiest.predict_similar, poiest.predict_audience])
def test_a_private_place_is_refused_as_an_unknown_one_is(feed, call):
    for poi in (HOME + 1, 5555):
        with pytest.raises(InputError, match=f"private or unknown.*first {poi}"):
            call(feed, [3, poi])
    with pytest.raises(InputError, match="not a list"):
        call(feed, 3)
    with pytest.raises(TypeError, match="make_discovery"):
        call(poiest.make_baseline("popular").fit(TRAIN), [3])


def test_a_closed_venue_has_no_audience(feed):
    with pytest.raises(InputError, match="has closed"):
        feed.predict_audience([SHUT])


def test_updates_bring_trends_users_and_venues(feed):
    opened = pd.DataFrame({"poi": [950], "lat": 48.1, "lon": 11.0, "category": "Bar"})
    model = deepcopy(feed).partial_fit(pois=opened.assign(private=False))
    before = model.predict_audience([950], k=10)
    assert (before["user"] % 8 == 5).mean() > 0.6
    assert set(model.predict_similar([950])["category"]) == {"Bar"}
    rush = opened.merge(pd.DataFrame({"user": range(500, 560)}), how="cross")
    model.partial_fit(rush.assign(time=TRAIN["time"].max()))
    after = model.predict_audience([950], k=10)
    assert after["score"].mean() > 2 * before["score"].mean()
    assert 950 not in set(model.predict_topk(users=[500])["poi"])


def test_forgetting_leaves_the_counts_of_a_fit_without_them(feed):
    forgotten = deepcopy(feed).forget([3, 4])
    never = (
        clone(feed)
        .set_params(model__n_queries=1)
        .fit(TRAIN.query("user not in (3, 4)"))
    )
    ours, theirs = (
        model[-1].features_.group(FirstVisits) for model in (forgotten, never)
    )
    order = forgotten[0].sequences_.pois.ids.get_indexer(never[0].sequences_.pois.ids)
    np.testing.assert_allclose(ours.sums_[order], theirs.sums_, atol=1e-5)
    np.testing.assert_allclose(ours.totals_, theirs.totals_)
    assert ours.n_first_visits_ == theirs.n_first_visits_


def test_forgetting_erases_the_tastes_of_their_quiet_places_and_keeps_the_rest():
    def tastes(model):
        vectors = model[-1].features_.group(SharedTaste).vectors_
        return pd.DataFrame(vectors, model[0].sequences_.pois.ids[: len(vectors)])

    rows, user = make_checkins(40, 120, 1_400), 3
    feed = make_discovery(max_epochs=1).fit(rows)
    before, after = tastes(feed), tastes(deepcopy(feed).forget([user]))
    others = rows[rows["user"] != user].groupby("poi")["user"].nunique()
    is_quiet = after.index.isin(rows["poi"][rows["user"] == user]) & after.index.isin(
        others.index[others < 5]
    )
    assert before.loc[after.index[is_quiet]].any(axis=None)
    assert not after[is_quiet].any(axis=None)
    assert after[~is_quiet].equals(before.loc[after.index[~is_quiet]])


def test_a_model_that_is_handed_on_still_answers_well(feed, tmp_path):
    poiest.save(feed, tmp_path / "feed", histories=False)
    model = poiest.load(tmp_path / "feed")
    history = TRAIN[TRAIN["poi"] < HOME]
    ours, theirs = (m.predict_topk(history) for m in (feed, model))
    true = [
        RATE[top["user"], top["poi"].clip(upper=239)].mean() for top in (ours, theirs)
    ]
    assert true[1] > 0.8 * true[0]
    assert len(model.predict_similar([0])) == 10
    assert len(model.predict_audience([0], history=history)) == 50
    with pytest.raises(InputError, match="remembers no check-ins"):
        model.predict_audience([0])


def test_what_is_handed_on_holds_nothing_of_a_few(tmp_path):
    """Two tables differ in what four people did at a listed venue, and at their homes."""
    files = []
    for number, users in enumerate([(1, 2, 3, 4), (5, 6, 7, 8)]):
        rows = VENUES[VENUES["poi"] == UNVISITED].merge(
            pd.DataFrame({"user": users}), how="cross"
        )[TRAIN.columns.drop("time")]
        last = TRAIN.groupby("user")["time"].max()[list(users)].to_numpy()
        table = pd.concat([TRAIN, rows.assign(time=last + pd.Timedelta("1s"))])
        model = make_discovery(pois=VENUES, n_queries=1, random_state=0).fit(table)
        poiest.save(model, tmp_path / str(number), histories=False)
        model = poiest.load(tmp_path / str(number))
        code = model[0].memory_.pois.ids.get_loc(UNVISITED)
        first_visits, _, _, taste, *_ = model[-1].features_.groups
        assert not first_visits.sums_[code].any()
        assert not taste.vectors(model[0].memory_.pois, np.array([code])).any()
        files.append(model.predict_topk(TRAIN.query("user == 9 and poi < @HOME")))
    assert_frame_equal(*files, rtol=0.01)


def ndcg_by_hand(model, test, k=10):
    new = test.merge(
        TRAIN[["user", "poi"]].drop_duplicates(), how="left", indicator=True
    )
    new = new[new["_merge"] == "left_only"].groupby("user")["poi"].agg(set)
    lists = model.predict_topk(users=new.index, k=k, exclude_visited=True)
    gains = 1 / np.log2(np.arange(k) + 2)
    return np.mean([
        gains @ [poi in new[user] for poi in pois] / gains[: len(new[user])].sum()
        for user, pois in lists.groupby("user")["poi"]
    ])  # fmt: skip


def test_score_and_evaluate_judge_one_list_against_all_new_places(feed):
    expected = ndcg_by_hand(feed, TEST)
    figures = poiest.evaluate(feed, TEST, k=[3, 10], diagnostics=True)
    assert feed.score(TEST) == pytest.approx(expected)
    assert figures["ndcg@10"] == pytest.approx(expected)
    assert figures["ndcg@3"] == pytest.approx(ndcg_by_hand(feed, TEST, 3))
    assert poiest.ranking_scorer("ndcg@10")(feed, TEST) == pytest.approx(expected)
    assert figures["recall@10"] < figures["hit@10"]
    assert 0 < figures["most_shown@3"] <= figures["most_shown@10"] < 0.5


def test_figures_on_paper(feed):
    best = feed.predict_topk(users=[0], k=3)["poi"].tolist()
    pois = [best[2], best[2], next(iter(been(0))), 7777, best[0]]
    time = pd.date_range("2025-01-01", periods=5)
    rows = pd.DataFrame({"user": 0, "poi": pois, "time": time})
    figures = poiest.evaluate(feed, rows, k=3)
    ideal = 1 + 1 / np.log2(3) + 1 / 2
    assert figures.tolist() == pytest.approx([1, 2 / 3, 1.5 / ideal, 1, 3])
    protocol = poiest.EvaluationProtocol(known_only=True)
    assert poiest.evaluate(feed, rows, k=3, protocol=protocol)["recall@3"] == 1
    with pytest.raises(InputError, match="new to its user"):
        poiest.evaluate(feed, rows.iloc[[2]])
    assert feed.score(rows.iloc[[2]]) == 0


@pytest.mark.parametrize(
    "option",
    [
        {"negatives": 10},
        {"query_time": True},
        {"breakdown": True},
        {"protocol": poiest.EvaluationProtocol(targets="last_of_user")},
    ],
)
def test_options_about_single_rows_are_refused(feed, option):
    with pytest.raises(InputError, match=f"{next(iter(option))}.* single check-ins"):
        poiest.evaluate(feed, TEST, **option)


def test_compare_has_popularity_and_ease_as_baselines(feed):
    markov = poiest.make_baseline("markov", pois=VENUES)
    table = poiest.compare(
        {"feed": feed, "markov": markov}, TRAIN, TEST, n_bootstrap=99
    )
    assert table.index[0] == "feed"
    assert table.loc["feed", "gain_low"] > table.loc["popularity", "gain"] == 0
    assert table.loc["markov", "ndcg@10"] == pytest.approx(
        ndcg_by_hand(markov.fit(TRAIN), TEST)
    )

    visited = pd.crosstab(TRAIN["user"], TRAIN["poi"]).clip(upper=1)
    inverse = np.linalg.inv(visited.T @ visited + 300 * np.eye(visited.shape[1]))
    scores = visited @ (np.eye(len(inverse)) - inverse / inverse.diagonal())
    scores = (
        scores.set_axis(visited.columns, axis=1).where(visited == 0).loc[:, : HOME - 1]
    )

    class PlainEASE:
        def predict_topk(self, users, k, **_):
            best = {user: scores.loc[user].nlargest(k).index.tolist() for user in users}
            return pd.Series(best).explode().rename_axis("user").reset_index(name="poi")

    expected = ndcg_by_hand(PlainEASE(), TEST)
    assert table.loc["ease", "ndcg@10"] == pytest.approx(expected, abs=1e-3)


def test_a_search_chooses_and_answers():
    grid = {"model__n_queries": [1, 2000]}  # one list is too few to train on
    feed = make_discovery(pois=VENUES, random_state=0)
    search = GridSearchCV(feed, grid, cv=TemporalSplit(1)).fit(TRAIN)
    assert search.best_params_ == {"model__n_queries": 2000}
    assert len(poiest.predict_similar(search, [0])) == 10
    assert poiest.evaluate(search, TEST).name == "new places"


def test_it_needs_neither_coordinates_nor_labels():
    rows = make_checkins(40, 120, 1_400)[["user", "poi", "time"]]
    model = make_discovery(random_state=0).fit(rows)
    busiest = [rows["poi"].mode()[0]]
    assert len(model.predict_topk(users=[0], explain=True, at="2025-01-01")) == 10
    assert len(model.predict_similar(busiest)) == 10
    for call in (model.predict_similar, model.predict_audience):
        with pytest.raises(InputError, match="has no coordinates"):
            call(busiest, radius_km=1)
    assert len(model.predict_audience(busiest, k=2)) == 2


def test_one_named_venue_makes_no_names_similar():
    feed = make_discovery(random_state=0).fit(
        make_checkins(60, 150, 3_000).drop(columns="name")
    )
    before = feed.predict_topk(explain=True)["reasons"]
    feed.partial_fit(pois=pd.DataFrame({"poi": [0], "name": "Joe's"}))
    assert feed.predict_topk(explain=True)["reasons"].equals(before)
    assert not before.str.contains("similar names").any()
