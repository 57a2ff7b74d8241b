"""VisitFinder over time: batches, catalogue changes, forgetting, and the sequencer."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from poiest import InputWarning, Pipeline, VisitFinder, load, make_baseline, save
from tests.preprocessing.traces import (
    START,
    assert_same_state,
    catalogue,
    crowd,
    north,
    quietly,
    spans,
    stays,
    trace,
)

DAY = pd.Timedelta("1D")
pytestmark = pytest.mark.filterwarnings("ignore::poiest.InputWarning")


def wander(seed, days=7):
    """Return two people's sparse fixes with silences, jumps, coarse fixes and a tablet."""
    rng, frames = np.random.default_rng(seed), []
    for user in "ab":
        gaps = rng.choice(
            [0, 2, 7, 25, 200, 800], 90, p=[0.03, 0.2, 0.3, 0.3, 0.12, 0.05]
        )
        spot = np.cumsum(rng.random(90) < 0.25)
        metres = rng.choice([0, 150, 900, 40_000], 91)[spot] + rng.normal(0, 45, 90)
        fixes = trace(metres, gaps.cumsum(), user).assign(
            accuracy=rng.choice([10, 600], 90, p=[0.9, 0.1]),
            device=rng.choice(["phone", "tablet"], 90, p=[0.85, 0.15]),
        )
        frames.append(fixes[fixes["time"] < START + days * DAY])
    return pd.concat(frames).sort_values("time", ignore_index=True)


def in_batches(finder, batches):
    """Return the check-ins that are left by each batch's withdrawals and additions."""
    rows = finder.fit_transform(batches[0]).set_index(["user", "time"])
    for batch in batches[1:]:
        added, withdrawn = finder._update(batch, None)
        rows = rows.drop(list(withdrawn.itertuples(index=False, name=None)))
        added = added.set_index(["user", "time"])
        rows = (
            pd.concat([rows, added])
            if len(rows) and len(added)
            else max(rows, added, key=len)
        )
    return rows.sort_index().reset_index()


def facts(visits):
    return visits[["user", "time", "end", "n_fixes"]].to_numpy().tolist()


@given(st.integers(0, 10**6))
@settings(max_examples=10)
def test_batches_give_the_stays_of_the_whole(seed):
    """Each fix comes up to a day late, and some come again at any time after."""
    rng, fixes = np.random.default_rng(seed), wander(seed)
    sent = fixes["time"] + DAY * rng.random(len(fixes)) * (rng.random(len(fixes)) < 0.2)
    cuts = np.sort(rng.integers(1, len(fixes), 7))
    queue, batches = fixes.take(np.argsort(sent.to_numpy())), []
    for first, stop in zip([0, *cuts], [*cuts, len(fixes)], strict=True):
        again = queue[:first].sample(frac=rng.choice([0, 0.3, 1]), random_state=rng)
        batches.append(pd.concat([queue[first:stop], again]))
    finder = VisitFinder(open_days=2)
    visits = in_batches(finder, batches)
    assert facts(visits) == facts(VisitFinder().fit_transform(fixes))
    counts = visits.groupby("poi")["user"].nunique().to_dict()
    assert counts == dict(finder.places_[["poi", "n_visitors"]].to_numpy())


def routine(days, step=5):
    """Return fixes at home, and at work from 09:00 to 17:00, from a midnight on."""
    minutes = np.arange(0, 1440 * days, step)
    at_work = (minutes % 1440 >= 540) & (minutes % 1440 < 1020)
    return trace(3000 * at_work, minutes, start=START.normalize())


def test_only_the_open_days_are_kept():
    finder = VisitFinder().fit(routine(30))
    kept = pd.to_datetime(finder.log_.traces.fixes.time, unit="us")
    assert kept.min() == START.normalize() + 25 * DAY + pd.Timedelta("9h")
    assert len(finder.log_.traces.seen) == 1


def test_a_fix_dated_years_ahead_settles_nothing():
    fixes = routine(2, step=10)
    ahead = trace([0], start=START + 3000 * DAY)
    batches = [
        pd.concat([fixes[:10], ahead]),
        *(fixes[i : i + 40] for i in range(10, 288, 40)),
    ]
    assert facts(in_batches(VisitFinder(), batches)) == facts(
        VisitFinder().fit_transform(fixes)
    )


def test_days_that_come_after_they_are_settled_are_filled_in():
    fixes = routine(9)
    day = [rows for _, rows in fixes.groupby(fixes["time"].dt.date)]
    finder = VisitFinder(open_days=1)
    batches = [pd.concat(day[4:]), day[0], day[2], day[3], day[1], fixes]
    with pytest.warns(InputWarning, match="288 fixes are older"):
        visits = in_batches(finder, batches)
    assert facts(visits) == facts(VisitFinder().fit_transform(fixes))


@pytest.mark.parametrize("first_is_aware", [True, False])
def test_batches_with_and_without_a_zone_meet(first_is_aware):
    clocks = trace([0] * 6)
    instants = clocks.assign(time=clocks["time"].dt.tz_localize("America/Chicago"))
    first, second = (instants, clocks) if first_is_aware else (clocks, instants)
    visits = in_batches(VisitFinder(), [first[:3], second[3:]])
    assert facts(visits) == facts(VisitFinder().fit_transform(first))


def test_a_stay_that_a_late_fix_undoes_leaves_no_place():
    finder = VisitFinder().fit(trace([0, 900, 900], [0, 30, 60]))
    added, withdrawn = finder._update(trace([300, 600], [5, 15]), None)
    assert (len(added), withdrawn["time"].tolist()) == (0, [START])
    assert north(finder.places_) == north(finder.visitors_) == [900]


# The one rule of privacy


@pytest.mark.parametrize("category", ["Home (private)", "Residential Building"])
def test_a_home_in_the_catalogue_goes_to_no_one(category):
    pois = catalogue({"flat": 0}, name="Ann's flat", category=category)
    finder = VisitFinder(pois=pois)
    visits = finder.fit_transform(crowd(9))
    assert (visits["private"].all(), visits["name"].isna().all()) == (True, True)
    assert b"Ann's" not in pickle.dumps(finder.anonymize(3))
    vouched = VisitFinder(pois=pois.assign(private=False)).fit_transform(crowd(1))
    assert vouched[["poi", "private"]].to_numpy().tolist() == [["flat", False]]


def test_a_venue_with_a_regular_is_private_until_enough_people_come():
    finder = VisitFinder(pois=catalogue({"den": 0}, name="Ann's den"))
    assert not finder.fit_transform(stays(ann=[0] * 4, bob=[900]))["private"][0]
    assert not finder.partial_fit(stays(ann=[0] * 4)).places_["private"][0]
    finder.partial_fit(stays(ann=[0] * 5))
    visits = finder.transform(stays(ann=[0], bob=[0]))
    assert (visits["poi"] == "den").tolist() == [True, False]
    assert visits["private"].all()
    assert b"Ann's" not in pickle.dumps(copy.copy(finder).anonymize(3))
    assert b"Ann's" not in pickle.dumps(copy.copy(finder).forget("ann"))
    assert not finder.partial_fit(crowd(4)).places_["private"][0]
    assert finder.forget("user0").places_["private"][0]


def test_a_venue_that_is_marked_private_gives_up_its_stays():
    fixes = stays(ann=[0], neighbour=[60])
    finder = VisitFinder(pois=catalogue({"flat": 0}, name="Flat")).fit(fixes)
    added, withdrawn = finder._update(
        None, pd.DataFrame({"poi": ["flat"], "private": True})
    )
    assert withdrawn["user"].tolist() == added["user"].tolist() == ["ann", "neighbour"]
    for visits in added, finder.transform(fixes), clone(finder).fit_transform(fixes):
        assert north(visits) == [0, 60]
        assert (visits["private"].all(), visits["name"].isna().all()) == (True, True)


def test_what_the_catalogue_says_of_a_found_place_lasts():
    finder = VisitFinder().fit(crowd(5))
    finder.partial_fit(pois=pd.DataFrame({"poi": ["place-1"], "private": True}))
    assert finder.transform(crowd(1))[["poi", "private"]].to_numpy().tolist() == [
        ["place-1", True]
    ]
    assert clone(finder).fit_transform(crowd(5))["private"].all()


def test_new_and_closed_venues():
    finder = VisitFinder(pois=catalogue({"old": 0})).fit(stays(ann=[0, 3000]))
    finder.partial_fit(
        pois=catalogue({"old": 0, "new": 900}, closed=[True, False], name=["O", "N"])
    )
    visits = finder.transform(stays(ann=[0, 900, 3000]))
    assert visits["poi"][0] != "old"
    assert visits["poi"].tolist()[1:] == ["new", "place-1"]
    assert visits["name"].fillna("").tolist() == ["", "N", ""]


def test_a_forgotten_user_stays_forgotten():
    fixes = pd.concat(
        [stays(annabel=[0, 900], bob=[0]), trace([7000], user="cyd-walks")]
    )
    finder = VisitFinder().fit(fixes).forget(["annabel", "cyd-walks"])
    with pytest.warns(InputWarning, match="5 of forgotten users"):
        finder.partial_fit(fixes)
    assert finder.places_["n_visitors"].tolist() == [1]
    assert north({"lat": pd.Series(finder.log_.traces.fixes.lat)}) == [0, 0]
    assert not any(name in pickle.dumps(finder) for name in (b"annabel", b"cyd-walks"))
    added, _ = finder._update(stays(START + 9 * DAY, annabel=[0]), None)
    assert added["user"].tolist() == ["annabel"]


# In a pipeline


def pipeline(pois=None):
    return Pipeline(
        [("visits", VisitFinder(pois=pois)), *make_baseline("frequency").steps]
    )


def remembered(model):
    X = model.steps[1][1].sequences_
    start = START.as_unit("us").value // 1000
    minutes = [((times - start) // 60_000_000).tolist() for times in (X.time, X.end)]
    return list(zip(*minutes, strict=True))


def private_places(model):
    """Return the private places, on which the finder and the sequencer must agree."""
    pois, places = model.steps[1][1].sequences_.pois, model.steps[0][1].places_
    private = dict(zip(pois.ids, pois.private, strict=True))
    assert private == dict(places[["poi", "private"]].to_numpy())
    return {poi for poi in private if private[poi]}


def reloaded(model, folder, **options):
    save(model, folder / "model.poiest", **options)
    return load(folder / "model.poiest")


@pytest.mark.parametrize("overlap", [0, 1000])
def test_a_pipeline_remembers_the_visits_of_the_whole(tmp_path, overlap):
    fixes = routine(2, step=15)
    model = pipeline().fit(fixes[:120])
    for stop in range(121, 192, 7):
        model.partial_fit(fixes[max(stop - 7 - overlap, 0) : stop + 1])
        model = reloaded(model, tmp_path) if stop % 3 == 0 else model
    assert remembered(model) == spans(quietly(VisitFinder().fit_transform, fixes))
    assert model.steps[1][1].sequences_.pois.count.sum() == 5


def test_the_finder_and_the_sequencer_agree(tmp_path):
    pois = catalogue({"cafe": 2000, "flat": 4000}, name=["Cafe", "Ann's flat"])
    model = pipeline(pois).fit(
        pd.concat([crowd(4), stays(START + DAY, ann=[4000, 900])])
    )
    assert private_places(model) == {"place-1", "place-2"}
    model = reloaded(model.partial_fit(stays(eve=[0])), tmp_path)
    assert private_places(model) == {"place-2"}
    assert private_places(copy.deepcopy(model).forget("eve")) == {"place-1", "place-2"}
    model.partial_fit(
        pois=pd.DataFrame({"poi": ["flat"], "category": "Home (private)"})
    )
    assert "flat" in private_places(model)
    assert "flat" not in set(model.predict_topk(stays(neighbour=[4040]), k=9)["poi"])
    assert private_places(reloaded(model, tmp_path, histories=False)) == set()
    assert b"Ann's" not in (tmp_path / "model.poiest").read_bytes()
    assert "flat" in private_places(clone(model).fit(crowd(5)))


def test_a_newcomers_own_numbers_name_no_one_elses_home():
    model = pipeline().fit(
        pd.concat([stays(ann=[0], bob=[900], cyd=[1800]), crowd(5, 5000)])
    )
    own = VisitFinder().fit_transform(stays(newcomer=[20_000, 21_000, 22_000]))
    assert own["poi"].tolist() == ["place-1", "place-2", "place-3"]
    assert not {0, 900, 1800} & set(
        north(Pipeline(model.steps[1:]).predict_topk(own, k=9))
    )


def test_batches_of_some_among_many_users_give_what_the_whole_gives(tmp_path):
    fixes = pd.concat(
        trace([900 * (i % 7)] * 4 + [9000 + 900 * i] * 4, user=f"u{i:02}")
        for i in range(70)
    )
    whole = VisitFinder().fit(fixes)
    model = Pipeline([("visits", VisitFinder()), *make_baseline("frequency").steps])
    model.fit(fixes.loc[[0, 1, 2]])
    rest = fixes.drop([0, 1, 2])
    for batch in rest[:30], rest[-50:], rest[20:-40]:
        save(model.partial_fit(batch), tmp_path / "model.poiest")
        model = load(tmp_path / "model.poiest")
    finder = model["visits"]
    for name in "n_visitors", "private":
        assert sorted(finder.places_[name]) == sorted(whole.places_[name])
    ours, theirs = (f.log_.stays[f.log_.stays.order()] for f in (finder, whole))
    assert_same_state(ours, theirs)
    assert len(finder.log_.traces.fixes) == len(fixes)


@pytest.mark.parametrize(
    ("metres", "expected"),
    [
        ([0] * 9, [(0, 80)]),  # the stay goes on, and is no second visit
        ([0, 0, 0, 0, 900, 900, 900], [(40, 60)]),  # neither part is long enough
    ],
)
def test_fixes_in_a_question_continue_the_remembered_ones(metres, expected):
    fixes = trace(metres)
    finder = VisitFinder().fit(fixes[:6])
    before = copy.deepcopy(finder)
    assert spans(finder.transform_continued(fixes[6:])) == expected
    assert_same_state(finder, before)
