"""The pointer against its formula, and through a model's whole life."""

import math
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from geographiclib.geodesic import Geodesic
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import tests
from poiest import (
    InputError,
    InputWarning,
    load,
    make_bundle,
    make_sanst,
    make_stuic_san,
    save,
)
from poiest._training.windows import padded_index, to_windows
from poiest.nn import LOSSES, _pointer
from poiest.recommenders import _neural
from poiest.testing import check_recommender
from tests.models import PAPERS, small
from tests.test_examples import run  # noqa: F401

SPHERE = Geodesic(6371.0088, 0)
pytestmark = pytest.mark.filterwarnings("ignore::poiest.InputWarning")


@pytest.fixture(scope="module")
def train(train):
    return train.drop(columns="category")  # so that no place is private as a home


def km(a, b):
    distance = SPHERE.Inverse(a.lat, a.lon, b.lat, b.lon)["s12"]
    return 5.0 if math.isnan(distance) else distance


def hours(earlier, later):
    minutes = later.time.floor("min") - earlier.time.floor("min")
    return minutes / pd.Timedelta("1h")


def context(rows):
    now, pois = rows[-1], [row.poi for row in rows]
    gap, angle = hours(rows[-2:][0], now), now.time.hour / 24 * math.tau
    return [
        *np.log([len(pois), len(set(pois))]) / 2,
        math.log(len(set(pois)) / len(pois)),
        math.log(pois.count(now.poi)) / 2,
        pois.count(now.poi) == 1,
        math.log1p(gap) / 2,
        gap < 5 / 60,
        math.cos(angle),
        math.sin(angle),
        math.log1p(hours(rows[0], now)) / 4,
        now.popularity,
        np.mean([row.popularity for row in rows]),
    ]


def pair(rows, j):
    now, then = rows[-1], rows[j]
    visits = [row for row in rows if row.poi == then.poi]
    away, turn = hours(visits[-1], now), (then.time.hour - now.time.hour) / 24
    return [
        math.log(len(rows) - j) / 2,
        math.log1p(hours(then, now)) / 4,
        math.log(len(visits)) / 2,
        math.log1p(away) / 4,
        math.exp(-away / 6),
        then.poi == now.poi,
        j > 0 and rows[j - 1].poi == now.poi,
        len(rows) > 1 and then.poi == rows[-2].poi,
        math.log1p(km(now, then) / 0.1) / 2,
        math.log1p(km(now, then) / 3),
        math.log1p(km(now, rows[j - 1]) / 0.1) / 2 if j else 0,
        math.cos(turn * math.tau),
        math.sin(turn * math.tau),
        math.log1p(hours(rows[max(j - 1, 0)], then)) / 4,
        j == 0,
        then.popularity,
    ]


def hours_until(row, at):
    return (at.floor("min") - row.time.floor("min")) / pd.Timedelta("1h")


def time_itself(rows, at):
    gap, angle = hours_until(rows[-1], at), (at.hour + at.minute / 60) / 24 * math.tau
    return [
        math.log1p(gap) / 2,
        *np.exp(-gap * 60 / np.array([1, 10, 60, 360])),
        rows[-1].time.date() == at.date(),
        *(math.cos(angle), math.sin(angle), math.cos(2 * angle), math.sin(2 * angle)),
        *(at.day_name() == day for day in ("Friday", "Saturday", "Sunday")),
    ]


def timed_pair(rows, j, at):
    then = rows[j]
    latest = [row for row in rows if row.poi == then.poi][-1]
    before = [row for row in rows[:j] if row.poi == then.poi]
    away = hours_until(latest, at)
    usual = hours(before[-1], then) if before else math.inf
    off = abs(at.hour - then.time.hour + (at.minute - then.time.minute) / 60)
    off = min(off, 24 - off)
    gaps = hours_until(rows[-1], at), hours(rows[max(j - 1, 0)], then)
    like_gap = math.exp(-(math.log((1 + 60 * gaps[0]) / (1 + 60 * gaps[1])) ** 2))
    return [
        math.log1p(hours_until(then, at)) / 4,
        math.log1p(away) / 4,
        math.exp(-away / 6),
        latest.time.date() == at.date(),
        math.exp(-2 * (math.log1p(away) - math.log1p(usual)) ** 2),
        off / 6,
        math.exp(-off / 1.5),
        math.exp(-off / 0.25),
        then.time.day_name() == at.day_name(),
        (then.time.day_of_week >= 5) == (at.day_of_week >= 5),
        like_gap,
        like_gap * (j > 0 and rows[j - 1].poi == rows[-1].poi),
    ]


def floats(values):
    return torch.tensor([float(value) for value in values])


@torch.no_grad()
def plain_probabilities(pipe, history, at=None):
    """Return each POI's probability, from the encoder's last state."""
    X = pipe[1:-1].transform(pipe[0].transform_history(history))
    module, windows = pipe[-1].net_.module_, to_windows(X, X.queries)
    pointer, inputs = module.pointer, pipe[-1]._scorer().inputs(X, windows)
    state = module.encode(inputs, windows, False)[0][0, -1]
    pois = pd.DataFrame(X.pois.describe(np.arange(X.n_known)))
    popularity = pd.Series(np.log(X.pois.known.visitors) / 2, pois["poi"])
    history = history.assign(popularity=history["poi"].map(popularity).fillna(0))
    rows, scaled = list(history.itertuples()), state / len(state) ** 0.5
    hidden = pointer.from_state(scaled) + pointer.from_context(floats(context(rows)))
    terms, pairs = torch.zeros(33), torch.zeros(len(rows), 12)
    terms[:21] = pointer.output(hidden.relu())
    if at is not None:
        when = floats(time_itself(rows, at))
        terms += pointer.timed_output(
            pointer.from_time(torch.cat([hidden, when])).relu()
        )
        state = state + pointer.time_vector(when)
        pairs = [floats(timed_pair(rows, j, at)) for j in range(len(rows))]
    (popular, revisit, sentinel), weights, slopes, timed = terms.split([3, 16, 2, 12])
    query = pointer.query(0.3 * state / len(state) ** 0.5)
    attention = [
        weights @ floats(pair(rows, j)) + timed @ pairs[j] + query @ inputs[0, j, :-4]
        for j in range(len(rows))
    ]
    shares = floats([sentinel, *attention]).softmax(0)
    distance = floats(km(rows[-1], poi) for poi in pois.itertuples())
    logits = module.embed(torch.arange(X.n_known))[:, :-4] @ (0.3 * state)
    logits += popular * floats(popularity) + revisit * floats(
        pois["poi"].isin(history["poi"])
    )
    logits += slopes[0] * (distance / 0.1).log1p() + slopes[1] * (distance / 3).log1p()
    result = pd.Series((shares[0] * logits.softmax(0)).tolist(), pois["poi"])
    for row, share in zip(rows, shares[1:].tolist(), strict=True):
        result[row.poi] = result.get(row.poi, 0) + share
    return result.sort_index()


def shaken(pipe):
    """Give every weight of the pointer a size at which a mistake shows."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in pipe[-1].net_.module_.pointer.parameters():
            weight.normal_(std=0.25, generator=generator)
    return pipe


@pytest.fixture(scope="module", params=PAPERS)
def model(request, train):
    pipe = small(request.param, pointer=True).set_params(sequence__min_visitors=1)
    return shaken(pipe.fit(train))


def assert_matches_formula(pipe, histories, at=None):
    """``at`` maps users to their times. Both ways of scoring are checked."""
    requests = histories[["user"]].drop_duplicates()
    requests["at"] = pd.to_datetime(requests["user"].map(at or {}))
    everything, best = (
        pipe.predict_topk(histories, requests=requests, k=k) for k in (999, 5)
    )
    for user, history in histories.groupby("user"):
        expected = np.log(plain_probabilities(pipe, history, (at or {}).get(user)))
        assert np.exp(expected).sum() == pytest.approx(1, abs=1e-5)
        scores, top = (
            ranked[ranked["user"] == user].set_index("poi")["score"]
            for ranked in (everything, best)
        )
        assert sorted(scores.index) == expected.index.tolist()
        np.testing.assert_allclose(scores.sort_index(), expected, atol=5e-3)
        np.testing.assert_allclose(top, expected.nlargest(5), atol=5e-3)


def histories_of(train):
    """Histories of 12, 5 and 1 check-ins; the second has a POI that is new."""
    a, b, c = (train[train["user"] == u].head(n) for u, n in [(4, 12), (5, 5), (6, 1)])
    b.loc[b.index[[1, 3]], ["poi", "lat", "lon"]] = [10**6, 48.01, 11.02]
    return pd.concat([a, b, c])


def test_scores_are_the_mixture_written_plainly(model, train):
    assert_matches_formula(model, histories_of(train))


@pytest.mark.parametrize("later", ["0min", "7min", "5h", "26h", "97h", "400D"])
def test_told_the_time_they_are_too(model, train, later):
    histories = histories_of(train)
    at = histories.groupby("user")["time"].max() + pd.Timedelta(later)
    assert_matches_formula(model, histories, at.drop(6).to_dict())


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_a_poi_without_coordinates_counts_as_five_km_away(train, share):
    train = train.copy()
    train.loc[train["poi"] % 10 < 10 * share, ["lat", "lon"]] = np.nan
    pipe = small("sanst", pointer=True).set_params(
        geohash="passthrough", sequence__min_visitors=1
    )
    assert_matches_formula(shaken(pipe.fit(train)), train.groupby("user").head(6)[:30])


def batch_of(model):
    """Return padded windows, their targets, and the sequences that they are from."""
    X = model[1:-1].transform(model[0].sequences_)
    queries = X.queries_for(X.offsets[:3] + np.array([9, 4, 1]))
    targets = torch.from_numpy(X.poi[padded_index(queries) + 1])
    time = X.time[padded_index(queries) + 1]
    return to_windows(X, replace(queries, time=time, clock=time)), targets, X


@torch.no_grad()
def test_both_losses_are_the_mixtures_cross_entropy(model):
    windows, targets, X = batch_of(model)
    module, expected = model[-1].net_.module_, 0.0
    inputs = module.embed(windows.poi.flatten()).unflatten(0, windows.poi.shape)
    states = module(inputs, windows)
    logits = module.score(states, module.embed(torch.arange(X.n_known)))
    pointing = module.point(states, inputs, windows)
    shares = pointing.shares.exp()
    for b, i in windows.mask.nonzero():
        logits[b, i, windows.poi[b, : i + 1].unique()] += pointing.revisit[b, i]
        softmax = logits[b, i].softmax(0)
        assert not shares[b, i, i + 2 :].any()
        pointed = shares[b, i, 1:][windows.poi[b] == targets[b, i]].sum()
        expected -= (shares[b, i, 0] * softmax[targets[b, i]] + pointed).log()
    counts = torch.tensor(X.pois.count)
    assert_close(LOSSES["softmax"](counts, 1)(module, windows, targets), expected)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        sampled = LOSSES["sampled_softmax"](counts, 4096)(module, windows, targets)
    assert_close(sampled, expected, rtol=5e-3, atol=0)


@torch.no_grad()
def test_training_sees_at_each_position_what_prediction_sees_at_the_last(model):
    windows, _, X = batch_of(model)
    pointer = model[-1].net_.module_.pointer
    inputs = model[-1]._scorer().inputs(X, windows)
    encoded = inputs[..., :-4].flip(2)  # any states that do not look ahead
    whole = pointer.point(
        pointer.extend(encoded, inputs, windows, False), inputs, windows, False
    )
    for n in range(1, 10):
        past = to_windows(X, X.timed(X.queries_for(np.array([n])), X.time[[n]]))
        state = pointer.extend(encoded[:1, [n - 1]], inputs[:1, :n], past, True)
        alone = pointer.point(state, inputs[:1, :n], past, True)
        assert_close(
            whole.shares[0, n - 1, : n + 1], alone.shares[0, 0], atol=1e-3, rtol=0
        )
        assert_close(whole.revisit[0, n - 1], alone.revisit[0, 0], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "loss"), [("sanst", "softmax"), ("stuic_san", "sampled_softmax")]
)
def test_the_contract_holds(name, loss):
    check_recommender(small(name, pointer=True, loss=loss, max_epochs=1))


@pytest.mark.parametrize("sparse", [False, True])
def test_it_learns_more_than_the_plain_model(train, held_out, sparse, monkeypatch):
    monkeypatch.setattr(_neural, "_DENSE_UPDATE_POIS", 0 if sparse else 10**6)
    plain, pointing = (small("sanst", pointer=on).fit(train) for on in (False, True))
    assert pointing[-1].net_.module_.sparse == sparse
    assert pointing.score(held_out) > plain.score(held_out) + 0.05


def test_visitors_and_coordinates_follow_their_pois(train, tmp_path):
    def assert_in_step(pipe):
        facts, pois = pipe[-1].net_.module_.pointer.facts, pipe[0].sequences_.pois
        xyz = np.where(pois.private[:, None], np.nan, pois.xyz)
        np.testing.assert_allclose(facts[:, 1:], xyz, atol=1e-7)
        assert (2 * facts[:, 0]).exp().round().tolist() == pois.visitors.clip(
            1
        ).tolist()

    pipe = small("sanst", pointer=True, warm_start=True).fit(train[train["user"] < 20])
    assert_in_step(pipe.fit(train))
    n_pois = pipe[-1].n_pois_
    assert_in_step(pipe.forget(list(range(10))))
    assert pipe[-1].n_pois_ < n_pois
    save(pipe, tmp_path / "public", histories=False)
    public = load(tmp_path / "public")
    assert_in_step(public)
    assert len(public[-1].net_.arguments["poi_facts"]) < pipe[-1].n_pois_
    assert len(public.predict_topk(histories_of(train), k=3)) == 9
    with pytest.raises(InputError, match="pointer"):
        pipe.set_params(model__pointer=False).fit(train)


LEARNS = {"pointer": True, "max_epochs": 8, "batch_size": 8, "patience": None}


def commutes():
    """Twelve people who go to one place in the morning and another at night, if at all."""
    rng = np.random.default_rng(0)
    user, slot = np.nonzero(rng.random((12, 80)) < 0.5)
    time = pd.Timestamp("2024-05-01 08:00") + pd.to_timedelta(12 * slot, "h")
    rows = pd.DataFrame({"user": user, "poi": 2 * user + slot % 2, "time": time})
    return rows.assign(lat=48 + rows["poi"] / 1000, lon=11.0)


@pytest.fixture(scope="module", params=PAPERS)
def commuters(request):
    return small(request.param, **LEARNS).fit(commutes())


def places_at(pipe, hour):
    best = pipe.predict_topk(at=f"2024-06-11 {hour}:00", k=1)
    return best.sort_values("user")["poi"].tolist()


@pytest.mark.filterwarnings("error")
def test_it_learns_where_people_go_at_an_hour(commuters):
    assert places_at(commuters, 8) == list(range(0, 24, 2))
    assert places_at(commuters, 20) == list(range(1, 24, 2))
    untold = commuters.predict_topk(k=2)
    assert np.exp(untold["score"]).between(0.2, 0.8).all()


def test_it_hears_the_time_through_its_whole_life(commuters, tmp_path):
    visit = commutes().tail(1).assign(time=pd.Timestamp("2024-06-10 20:00"), poi=23)
    pipe = deepcopy(commuters).partial_fit(visit).forget([0])
    save(pipe, tmp_path / "model")
    assert places_at(load(tmp_path / "model"), 20) == list(range(3, 24, 2))


def test_a_bundles_part_hears_the_time():
    part = small("sanst", **LEARNS)
    app = make_bundle(next_place=part, new_places=None, trips=None, forecasts=None)
    assert places_at(app.fit(commutes()), 20) == list(range(1, 24, 2))


def test_the_mobility_model_keeps_the_time_from_its_sequence_model(train, monkeypatch):
    """It could not hide the time from half of its training lists otherwise."""
    pipe = small("mobility", sequence_model=small("sanst", pointer=True)).fit(train)
    monkeypatch.setattr(_pointer, "time_features", None)
    told, untold = (pipe.predict_topk(users=[4], at=at) for at in ("2025-01-01", None))
    assert told["score"].tolist() != untold["score"].tolist()


def test_a_stored_pointer_reads_no_time_and_says_so(train):
    pipe = load(
        Path(tests.__file__).parent / "released/format3/sanst_with_pointer.poiest"
    )
    with pytest.warns(InputWarning, match="changes nothing"):
        assert_frame_equal(pipe.predict_topk(at="2025-01-01"), pipe.predict_topk())
    assert not pipe.set_params(model__warm_start=True).fit(train)[-1].reads_time
    assert pipe.set_params(model__warm_start=False).fit(train)[-1].reads_time


@pytest.mark.parametrize("name", PAPERS)
@pytest.mark.parametrize("then", ["forget", "fit"])
def test_where_a_private_place_lies_changes_no_strangers_answer(train, name, then):
    visitors = train.groupby("poi")["user"].unique()
    home = next(poi for poi, users in visitors.items() if len(users) == 1)
    assert visitors[home][0] not in (5, 20)
    pipe = small(name, pointer=True, patience=None)
    if "clip" in pipe.named_steps:  # its lines are weights, which a fit would change
        pipe.set_params(clip="passthrough")
    shaken(pipe.fit(train)).set_params(
        model__warm_start=True, model__learning_rate=1e-20
    )

    def scores(lat):
        place = pd.DataFrame({"poi": [home], "lat": lat, "lon": 11.0, "private": True})
        if then == "forget":
            moved = deepcopy(pipe).partial_fit(pois=place).forget([20])
        else:
            moved = deepcopy(pipe).set_params(sequence__pois=place).fit(train)
        requests = pd.DataFrame({"user": 5, "at": [None, "2025-01-01"]})
        return moved.predict_topk(requests=requests)[["poi", "score"]]

    assert_frame_equal(scores(48.0), scores(48.07), rtol=0, atol=2e-6)


def test_a_geographic_weight_ignores_unplaced_pois_before_the_window(train):
    pipe = small("sasrec_wf", pointer=True).fit(train)
    history = train[train["user"] == 4].copy()
    expected = pipe.predict_topk(history)
    history.loc[history.index[0], ["poi", "lat", "lon"]] = [10**6, np.nan, np.nan]
    assert_frame_equal(pipe.predict_topk(history), expected)


def test_it_is_off_by_default_and_refuses_the_papers_loss(train):
    assert not make_sanst()[-1].pointer
    with pytest.raises(InputError, match="sampled_softmax"):
        make_stuic_san(preset="paper", pointer=True).fit(train)


def test_the_example_writes_its_tables(run, city):  # noqa: F811
    city.groupby("user").head(8).to_parquet("city.parquet")
    printed = run("pointer.py", "city.parquet", "--max-epochs", "1")
    assert "stuic_san, pointer" in printed
