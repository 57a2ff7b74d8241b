"""VisitFinder, against the method written plainly and cases worked on paper."""

import copy
import math
import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from poiest import InputError, InputWarning, VisitFinder, make_baseline
from poiest.pipeline import Pipeline
from poiest.preprocessing import group_stops
from tests.preprocessing.traces import (
    LAT,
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

pytestmark = pytest.mark.filterwarnings("error")


# Stays


def test_nine_fixes_make_two_stays():
    minutes = [0, 10, 20, 30, 35, 40, 50, 60, 70]
    visits = VisitFinder().fit_transform(
        trace([0, 2, 4, 6, 800, 1600, 1602, 1604, 1606], minutes)
    )
    assert spans(visits) == [(0, 35), (40, 70)]
    assert north(visits) == [3, 1603]
    assert visits.drop(columns=["time", "end", "lat", "lon"]).to_dict("list") == {
        "user": ["ann", "ann"],
        "poi": ["place-1", "place-2"],
        "private": [True, True],
        "n_fixes": [4, 4],
    }


def plain_stays(fixes, radius, min_stay, max_gap):
    """Return the start, end and size of the stays among sorted (minute, metre) pairs."""
    sound, found = fixes[:1], []
    for (t, x), (next_t, next_x) in pairwise(fixes[1:]):
        last_t, last_x = sound[-1]
        out, back, direct = abs(x - last_x), abs(next_x - x), abs(next_x - last_x)
        brief = direct <= radius and next_t - t < min_stay
        too_fast = out > 20_000 * (t - last_t) or back > 20_000 * (next_t - t)
        detour = direct < min(out, back)
        if not (min(out, back) > radius and (brief or (detour and too_fast))):
            sound.append((t, x))
    sound += fixes[1:][-1:]
    while sound:
        window = [sound.pop(0)]
        end = window[0][0]
        while sound and sound[0][0] - window[-1][0] <= max_gap:
            end = sound[0][0]
            if abs(sound[0][1] - window[0][1]) > radius:
                break
            window.append(sound.pop(0))
        if end - window[0][0] >= min_stay:
            metres = [x for _, x in window]
            if found and window[0][0] - found[-1][1] <= 5:
                start, _, earlier = found[-1]
                if abs(np.mean(earlier) - np.mean(metres)) <= radius / 2:
                    found[-1] = start, end, earlier + metres
                    continue
            found.append((window[0][0], end, metres))
    return [(start, end, len(metres)) for start, end, metres in found]


@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.integers(0, 40).map(lambda step: 5 * step),
            st.sampled_from([0, 31, 173, 229, 700, 300_011]),
        ),
        min_size=1,
        max_size=60,
    )
)
@settings(max_examples=50)
def test_stays_are_those_of_the_plain_method(rows):
    user, minutes, metres = zip(*rows, strict=True)
    finder = VisitFinder(0.2, "15min", "30min")
    visits = quietly(finder.fit_transform, trace(metres, minutes, user))
    expected = [
        (name, *stay)
        for name in "ab"
        for stay in plain_stays(
            sorted({row[1:] for row in rows if row[0] == name}), 200, 15, 30
        )
    ]
    found = zip(visits["user"], spans(visits), visits["n_fixes"], strict=True)
    assert [(name, *span, size) for name, span, size in found] == expected


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [
        ([0, 30, 90, 120], [(0, 90), (90, 120)]),
        ([0, 30, 91, 120], [(0, 30), (91, 120)]),
        ([0, 10, 91, 120], [(91, 120)]),
    ],
)
def test_silence_counts_as_staying_up_to_max_gap(minutes, expected):
    fixes = trace([0, 0, 900, 900], minutes)
    assert spans(VisitFinder(max_gap="1h").fit_transform(fixes)) == expected


def test_bad_fixes_are_left_out_and_counted():
    clean = trace([0, 5, 10, 15, 900, 905, 910])
    bad = trace([0, 5000, 0, 0], [0, 15, 16, 17])
    bad.loc[2, ["lat", "lon"]], bad.loc[3, ["lat", "lon"]] = 0.0, np.nan
    dirty = pd.concat([clean, bad], ignore_index=True).sample(frac=1, random_state=0)
    with pytest.warns(InputWarning) as caught:
        visits = VisitFinder().fit_transform(dirty)
    assert_frame_equal(visits, VisitFinder().fit_transform(clean))
    assert [warning.filename for warning in caught] == [__file__]
    assert str(caught[0].message).startswith(
        "Left out 4 of 11 rows: 1 without coordinates, 1 at latitude 0 and longitude "
        "0, 1 repeated, 1 that jumped away and back."
    )


def test_a_wild_fix_before_a_silence_is_no_stay_but_an_errand_is():
    wild = trace([0, 0, 90_000, 0, 0], [0, 30, 31, 200, 230])
    with pytest.warns(InputWarning, match=r"The first is row 2 \(iloc 0\)"):
        assert spans(VisitFinder().fit_transform(wild.take([2, 4, 0, 1, 3]))) == [
            (0, 230)
        ]
    errand = trace([0, 0, 900, 0, 0], [0, 30, 40, 200, 230])
    assert spans(VisitFinder().fit_transform(errand)) == [
        (0, 40),
        (40, 200),
        (200, 230),
    ]


@pytest.mark.parametrize(
    ("lat", "lon"), [(-16.8, [179.9999, -179.9999] * 2), (89.9999, [0, 90, 180, -90])]
)
def test_the_date_line_and_the_pole(lat, lon):
    visits = VisitFinder().fit_transform(trace([0] * 4).assign(lat=lat, lon=lon))
    assert spans(visits) == [(0, 30)]
    assert visits["lat"][0] == pytest.approx(lat, abs=2e-4)
    assert lat > 89 or abs(visits["lon"][0]) == pytest.approx(180)


@pytest.mark.parametrize("metres", [[0], [0, 500, 1000, 1500]])
def test_no_stay_at_all(metres):
    finder = VisitFinder()
    with pytest.warns(InputWarning, match="No stay was found. .* min_stay="):
        assert finder.fit_transform(trace(metres)).empty
    assert finder.places_.empty
    ids = finder.transform(stays(ann=[0, 900, 0]))["poi"]
    assert ids[0] == ids[2] != ids[1]
    assert (
        len(finder.partial_fit(stays(START + pd.Timedelta("1D"), ann=[0, 900])).places_)
        == 2
    )


def test_a_coarse_fix_places_no_stay_but_can_end_one():
    def found(metres, accuracy):
        fixes = trace(metres, 120 * np.arange(len(metres))).assign(acc=accuracy)
        with pytest.warns(InputWarning, match="accuracy worse than the radius"):
            visits = VisitFinder(columns={"accuracy": "acc"}).fit_transform(fixes)
        return spans(visits), north(visits)

    assert found([0, 0, 278, 0, 0], [15, 15, 450, None, 15]) == ([(0, 480)], [0])
    assert found([0, 0, 9000, 9000, 0, 0], [15, 15, 900, 900, 15, 15]) == (
        [(0, 240), (480, 600)],
        [0, 0],
    )


def test_a_good_fix_between_coarse_ones_is_no_jump():
    fixes = trace([600, 0] * 4).assign(accuracy=[800, 10] * 4)
    visits = quietly(VisitFinder().fit_transform, fixes)
    assert (spans(visits), visits["n_fixes"].tolist()) == ([(10, 70)], [4])


@pytest.mark.parametrize(
    ("metres", "step"),
    [
        ([-178] + [0] * 11 + [33] + [0] * 12, 5),  # the first fix lies at the edge
        ([0] * 60 + [900, 1800] + [0] * 59, 1),  # two wild fixes in a row
    ],
)
def test_a_stay_is_not_cut_in_two(metres, step):
    visits = VisitFinder().fit_transform(trace(metres, step * np.arange(len(metres))))
    assert spans(visits) == [(0, 120)]


def test_devices_are_not_interleaved():
    def found(**devices):
        fixes = pd.concat([rows.assign(device=name) for name, rows in devices.items()])
        with pytest.warns(InputWarning, match="of a second device"):
            visits = VisitFinder(max_gap="2D").fit_transform(fixes)
        return list(zip(north(visits), spans(visits), strict=True))

    # Neither moves, so the one with more fixes is followed.
    tablet = trace([0] * 4, [31, 32, 91, 92])
    assert found(tablet=tablet, phone=trace([5000] * 19)) == [(5000, (0, 180))]
    # The phone moves on the first day, and is still followed on a still second one.
    phone = trace([2000, 5000, 5000], [0, 60, 1500])
    assert found(tablet=trace([0] * 170), phone=phone) == [
        (2000, (0, 60)),
        (5000, (60, 1500)),
    ]


def test_a_new_phone_goes_on_from_the_old_one():
    fixes = stays(ann=[0, 900])
    visits = VisitFinder().fit_transform(fixes.assign(device=[1, 1, 2, 2]))
    assert_frame_equal(visits, VisitFinder().fit_transform(fixes))


def test_a_far_off_time_is_reported():
    rolled_over = trace([900] * 3, start=START - pd.Timedelta(weeks=1024))
    with pytest.warns(InputWarning, match="1 of 2 stays .* 2002-09-23"):
        VisitFinder().fit(pd.concat([trace([0] * 4), rolled_over]))


def test_stops_get_places():
    stops = trace([0, 900, 20], [0, 120, 240])
    stops["end"] = (stops["time"] + pd.Timedelta("5min")).where([True, True, False])
    finder = VisitFinder()
    visits = finder.fit_transform(stops[::-1])
    assert visits["poi"].tolist() == ["place-1", "place-2", "place-1"]
    assert_frame_equal(visits[["time", "end"]], stops[["time", "end"]].astype("M8[us]"))
    assert_frame_equal(finder.transform(stops), visits)
    assert_same_state(copy.copy(finder).partial_fit(stops), finder)
    user, time = np.array([0, 0, 1]), np.array([9, 1, 5])
    label, lat, _ = group_stops(user, time, stops["lat"], stops["lon"])
    assert (label.tolist(), north({"lat": pd.Series(lat)})) == (
        [1, 0, 1],
        [10, 900, 10],
    )


def test_a_user_without_stays_is_named():
    with pytest.warns(InputWarning, match="for 1 of 2 users, first 'bob'"):
        VisitFinder().fit(pd.concat([stays(ann=[0]), trace([0], user="bob")]))


def test_empty_input():
    fixes = stays(ann=[0]).assign(time=lambda f: f["time"].dt.tz_localize("UTC"))
    finder = VisitFinder(pois=catalogue({"cafe": 900}, name="Cafe"))
    visits = finder.fit_transform(fixes)
    assert_frame_equal(finder.transform(fixes[:0]), visits[:0])
    assert list(finder.transform(pd.DataFrame())) == list(visits)
    assert_same_state(copy.copy(finder).partial_fit(fixes[:0]), finder)
    with pytest.raises(InputError, match="empty"):
        VisitFinder().fit(fixes[:0])


def test_zones_and_offsets_are_kept():
    fixes = trace([0, 0, 0, 900, 900, 900])
    fixes["time"] = fixes["time"].dt.tz_localize("America/Chicago")
    with_offsets = fixes.assign(utc_offset=[-300] * 3 + [-240] * 3)
    finder = VisitFinder()
    visits = finder.fit_transform(with_offsets[::-1])
    assert visits["utc_offset"].tolist() == [-300, -240]
    assert str(visits["end"][0]) == "2022-05-09 13:30:00-05:00"
    as_text = finder.transform(fixes.astype({"time": str}))
    assert str(as_text["end"][0]) == "2022-05-09 18:30:00+00:00"
    assert as_text["utc_offset"].isna().all()
    with pytest.warns(InputWarning, match="those of fit had none"):
        VisitFinder().fit(fixes).transform(with_offsets)


# Places


def test_later_stays_get_the_same_ids():
    finder = VisitFinder().fit(stays(ann=[0, 900, 20]))
    assert north(finder.places_) == [10, 900]
    visits = finder.transform(stays(ann=[950, -80, 115]))
    assert visits["poi"].tolist()[:2] == ["place-2", "place-1"]
    assert north(visits) == [900, 10, 115]


def test_an_unknown_place_has_one_opaque_id():
    finder = VisitFinder().fit(stays(ann=[0]))
    first = finder.transform(stays(ann=[5000, 7000, 5001]))
    second = finder.transform(stays(ann=[9000, 7000]))
    assert first["private"].all()
    assert first["poi"][0] == first["poi"][2]
    assert first["poi"][1] == second["poi"][1]
    assert len({"place-1", *first["poi"], *second["poi"]}) == 4
    other = VisitFinder().fit(stays(ann=[1])).transform(stays(ann=[5000]))
    assert other["poi"][0] != first["poi"][0]
    finder.partial_fit(stays(START + pd.Timedelta("1D"), ann=[7000, 5000]))
    assert finder.places_["poi"].tolist() == ["place-1", *first["poi"][[1, 0]]]


def test_places_do_not_chain():
    street = np.arange(0, 5000, 10)
    for fixes in stays(ann=street), stays(**{f"u{x:04}": [x] for x in street}):
        visits = VisitFinder().fit_transform(fixes)
        assert np.abs(north(visits) - street).max() <= 150


def test_a_place_is_private_until_enough_people_go_there():
    household = pd.concat([crowd(4), stays(START + pd.Timedelta("1D"), user0=[0] * 9)])
    finder = VisitFinder()
    visits = finder.fit_transform(household)
    assert (visits["poi"].nunique(), visits["private"].all()) == (1, True)
    assert finder.places_["n_visitors"].tolist() == [4]
    finder.partial_fit(stays(eve=[10]))
    visit = finder.transform(stays(stranger=[90]))
    assert (visit["poi"][0], visit["private"][0]) == ("place-1", False)
    assert not VisitFinder(min_visitors=1).fit_transform(crowd(1))["private"][0]


def test_a_public_place_takes_in_its_surroundings():
    finder = VisitFinder().fit(pd.concat([stays(early=[80], far=[-120]), crowd(5)]))
    assert sorted(finder.places_["n_visitors"]) == [1, 6]


def test_neighbours_keep_their_own_homes():
    homes = {f"user{i}": [30 * i] for i in range(6)}
    together = VisitFinder().fit(stays(**homes))
    one_by_one = VisitFinder()
    for user, home in homes.items():
        one_by_one.partial_fit(stays(**{user: home}))
    for finder in together, one_by_one:
        visits = finder.transform(stays(**homes))
        assert (visits["poi"].nunique(), visits["private"].all()) == (6, True)
        assert north(visits) == [0, 30, 60, 90, 120, 150]


def test_transform_gives_no_private_place_to_a_stranger():
    finder = VisitFinder().fit(stays(ann=[0]))
    visits = finder.transform(stays(ann=[5], bob=[5]))
    assert (visits["poi"] == "place-1").tolist() == [True, False]
    assert north(visits) == [0, 5]


scattered = st.dictionaries(
    st.sampled_from("abcd"),
    st.lists(st.integers(0, 400), min_size=1, max_size=8),
    min_size=1,
)


@given(scattered, scattered)
@settings(max_examples=10)
def test_what_holds_of_any_two_batches(first, second):
    old, new = stays(**first), stays(START + pd.Timedelta("30D"), **second)
    finder = VisitFinder(min_visitors=3, pois=catalogue({"cafe": 450}))
    before = finder.fit_transform(old)
    assert_same_state(clone(finder).fit(old[::-1]), finder)
    finder.partial_fit(new)
    again = copy.copy(finder).partial_fit(new).partial_fit(old)
    assert_frame_equal(again.places_, finder.places_)
    assert_frame_equal(again.visitors_, finder.visitors_)
    visits = pd.concat([finder.transform(old), finder.transform(new)])
    assert visits["poi"].tolist()[: len(before)] == before["poi"].tolist()
    places = finder.places_.set_index("poi")
    assert places.index.is_unique
    counts = visits.groupby("poi")["user"].nunique()
    assert counts.to_dict() == places["n_visitors"][places["n_visitors"] > 0].to_dict()
    has_regular = visits[["poi", "user"]].value_counts().groupby("poi").max() >= 5
    vouched = places["listed"] & ~has_regular.reindex(places.index, fill_value=False)
    assert (places["private"] == (~vouched & (places["n_visitors"] < 3))).all()


# A catalogue


def test_stays_become_the_nearest_open_venue():
    pois = catalogue(
        {"cafe": 0, "gym": 60, "gone": 900},
        category=["Cafe", None, "Bar"],
        closed=[False, False, True],
    )
    visits = VisitFinder(pois=pois).fit_transform(stays(ann=[25, 35, 900, 170]))
    assert visits["poi"].tolist() == ["cafe", "gym", "place-1", "place-2"]
    assert north(visits) == [0, 60, 900, 170]
    assert visits["private"].tolist() == [False, False, True, True]
    assert visits["category"].fillna("none").tolist() == ["Cafe", *["none"] * 3]


@pytest.mark.parametrize(
    ("listed", "found"),
    [([7, -1], -2), ([7.0, 8.0], -1), (["x", "place-1"], "place-2")],
)
def test_found_ids_are_of_the_catalogues_kind_and_not_among_them(listed, found):
    finder = VisitFinder(pois=catalogue(dict(zip(listed, [0, 900], strict=True))))
    ids = finder.fit(stays(ann=[0, 3000])).transform(stays(ann=[0, 3000, 5000]))["poi"]
    assert ids.tolist()[:2] == [listed[0], found]
    assert {type(poi) for poi in ids.tolist()} == {type(found)}


def test_a_private_venue_is_neither_handed_out_nor_made_public():
    pois = catalogue({"shelter": 0, "cafe": 90}, name=["A", "B"], private=[True, False])
    finder = VisitFinder(pois=pois)
    visits = finder.fit_transform(pd.concat([stays(neighbour=[-60]), crowd(9, 10)]))
    assert north(visits) == [-60] + [10] * 9
    assert visits["private"].all()
    assert visits["name"].isna().all()
    nameless = stays(me=[0]).drop(columns="user")
    assert finder.transform(nameless)["poi"][0] not in set(finder.places_["poi"])


def test_a_closed_venue_does_not_come_back_as_a_public_place():
    finder = VisitFinder(pois=catalogue({"gym": 0}, closed=True))
    assert finder.fit_transform(crowd(9, 10))["private"].all()


def test_forget_takes_a_home_that_no_one_else_stayed_at():
    homes = catalogue({"ann's": 0, "shared": 900, "other": 5000}, category="Home")
    finder = VisitFinder(pois=homes).fit(stays(ann=[10, 910], bob=[880]))
    assert finder.forget("ann").pois["poi"].tolist() == ["shared", "other"]
    assert "ann's" not in finder.places_["poi"].tolist()


def test_one_persons_private_venues_are_theirs():
    finder = VisitFinder(pois=catalogue({"home": 0}, private=True))
    visits = finder.fit_transform(stays(me=[10]).drop(columns="user"))
    assert visits[["user", "poi", "private"]].to_numpy().tolist() == [
        ["me", "home", True]
    ]
    assert finder.transform(stays(bob=[10]))["poi"][0] != "home"
    assert finder.forget("me").transform(stays(me=[10]))["poi"][0] != "home"


def test_faults_in_a_catalogue():
    pois = catalogue({"a": 0, "b": 900})
    with pytest.raises(
        InputError, match="of the catalogue, row 1: 'a' is listed twice"
    ):
        VisitFinder(pois=pois.assign(poi="a")).fit(crowd(1))
    with pytest.raises(InputError, match="'lat' of the catalogue is missing"):
        VisitFinder(pois=pois.rename(columns=str.upper).assign(poi=[1, 2])).fit(
            crowd(1)
        )
    pois.loc[0, ["lat", "lon"]] = np.nan
    with pytest.warns(InputWarning, match="1 of the catalogue's 2 venues have no"):
        visits = VisitFinder(pois=pois).fit_transform(stays(ann=[0, 900]))
    assert visits["poi"].tolist() == ["place-1", "b"]


# Updates


@pytest.fixture
def town():
    """A square with 3 visitors, Ann's home, a cafe, and a private clinic."""
    pois = catalogue({"cafe": 2000, "clinic": 4000}, private=[False, True])
    pois = pois.astype({"poi": "category"}).set_index("poi")
    fixes = stays(ann=[0, 900, 2000], bob=[10], cyd=[20])
    return VisitFinder(min_visitors=3, pois=pois).fit(fixes)


def test_forget(town):
    assert north(town.places_) == [2000, 4000, 10, 900]
    places = town.forget(["ann", "nobody"]).places_
    assert places["poi"].tolist() == ["cafe", "clinic", "place-1"]
    assert places["n_visitors"].tolist() == [0, 0, 2]
    assert places["private"].tolist() == [False, True, True]
    assert north(places) == [2000, 4000, 15]
    assert set(town.visitors_["user"]) == {"bob", "cyd"}
    assert_same_state(copy.copy(town).forget("ann").forget([]), town)
    assert town.partial_fit(stays(dan=[7000])).places_["poi"][3] != "place-2"
    assert len(town.forget({"bob", "cyd", "dan"}).places_) == 2


def test_a_user_is_the_same_as_text_and_as_a_number():
    fixes = crowd(1).assign(user=7)
    finder = VisitFinder().fit(fixes)
    assert_same_state(copy.copy(finder).partial_fit(fixes.assign(user="7")), finder)
    assert finder.transform(fixes.assign(user="7"))["poi"][0] == "place-1"
    assert finder.transform(fixes.drop(columns="user"))["poi"][0] != "place-1"
    assert finder.forget(["7"]).places_.empty


def test_anonymize(town):
    assert copy.copy(town).anonymize(4).places_["poi"].tolist() == ["cafe"]
    town.anonymize(2)
    assert town.places_["poi"].tolist() == ["cafe", "place-1"]
    assert town.places_["n_visitors"].tolist() == [0, 3]
    for secret in b"bob", b"cyd", b"clinic", b"place-2":
        assert secret not in pickle.dumps(town)
    visits = town.transform(stays(ann=[0, 2000, 900]))
    assert visits["poi"].tolist()[:2] == ["place-1", "cafe"]
    assert visits["private"].tolist() == [False, False, True]
    assert town.partial_fit(stays(dan=[50])).places_["n_visitors"].tolist() == [0, 4]
    assert north(town.forget("dan").places_) == [2000, 10]


def test_updates_leave_a_shallow_copy_alone_and_failures_change_nothing(town):
    before = copy.deepcopy(town)
    copy.copy(town).partial_fit(stays(dan=[0, 7000]))
    copy.copy(town).forget("ann")
    copy.copy(town).anonymize(2)
    copy.copy(town).fit(crowd(2))
    for method in town.fit, town.partial_fit, town.fit_transform:
        with pytest.raises(InputError, match="no offset"):
            method(crowd(2).assign(utc_offset=9999))
    assert_same_state(town, before)


# As an estimator


@pytest.mark.parametrize("name", VisitFinder().get_params())
def test_every_parameter_is_checked(name):
    with pytest.raises(InputError) as error:
        VisitFinder(**{name: object()}).fit(crowd(1))
    assert error.value.parameter == name


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"min_stay": 20}, "min_stay=20 is ambiguous"),
        ({"max_gap": "20"}, "max_gap='20' is ambiguous"),
        ({"min_stay": "-5min"}, "not a positive duration"),
        ({"min_stay": "soon"}, "not a positive duration"),
        ({"min_stay": "NaT"}, "not a positive duration"),
        ({"radius_km": 200}, "radius_km=200 is not allowed"),
    ],
)
def test_slips_in_parameters(params, message):
    with pytest.raises(InputError, match=message):
        VisitFinder(**params).fit(crowd(1))


@pytest.mark.parametrize("duration", [pd.Timedelta("30min"), np.timedelta64(30, "m")])
def test_kinds_of_duration(duration):
    fixes = trace([0, 0, 0, 900, 900, 900])
    assert spans(VisitFinder(min_stay=duration).fit_transform(fixes)) == [(0, 30)]


def test_slips_in_the_table():
    fixes = crowd(2)
    for table, message in [
        (fixes.rename(columns={"lon": "lng"}), "'lon' is missing"),
        (fixes.drop(columns=["lat", "lon"]), "'lat' is missing"),
        (fixes.rename(columns={"user": "device"}), "'device' may tell"),
        (VisitFinder().fit_transform(fixes), "visits already"),
    ]:
        with pytest.raises(InputError, match=message):
            VisitFinder().fit(table)
    with pytest.raises(NotFittedError):
        VisitFinder().transform(fixes)


def test_other_names_and_kinds_of_table():
    fixes, pois = stays(ann=[0, 900]), catalogue({"cafe": 0}, name="Cafe")
    expected = VisitFinder(pois=pois).fit_transform(fixes)
    names = {"user": "who", "lon": "lng"}
    theirs = pl.from_pandas(fixes.rename(columns=names).assign(poi=1))
    finder = VisitFinder(pois=pl.from_pandas(pois), columns=names | {"poi": None})
    finder.set_output(transform="pandas")
    assert_frame_equal(finder.fit_transform(theirs), expected)
    finder.set_output(transform="polars")
    assert finder.transform(theirs).equals(pl.from_pandas(expected))
    assert finder.transform(theirs[:0]).columns == list(expected)


def test_as_the_first_step_of_a_pipeline():
    fixes = stays(ann=[0, 900, 0, 2000, 0])
    model = Pipeline([("visits", VisitFinder()), *make_baseline("frequency").steps])
    top = model.fit(fixes).predict_topk(fixes, k=1)
    assert top["poi"].tolist() == ["place-1"]
    assert math.isclose(top["lat"][0], LAT)


def test_geolife_agrees_with_trackintel(real_data):
    keep = [("user", "in", ["000", "011", "112"])]
    fixes = pd.read_parquet(real_data / "geolife_fixes.parquet", filters=keep)
    theirs = pd.read_parquet(
        real_data / "geolife_stays_trackintel.parquet", filters=keep
    )
    ours = quietly(VisitFinder(0.2, "30min", "24h").fit_transform, fixes)
    ours, theirs = (set(zip(x["user"], x["time"], strict=True)) for x in (ours, theirs))
    assert len(ours & theirs) >= 0.95 * max(len(ours), len(theirs))


def test_a_catalogue_whose_private_column_is_misnamed_is_refused():
    times = ["2024-05-06 07:00", "2024-05-06 07:20", "2024-05-06 07:40"]
    fixes = pd.DataFrame({"user": "ana", "time": times, "lat": 48.0, "lon": 11.0})
    venues = pd.DataFrame({"poi": ["flat"], "lat": 48.0, "lon": 11.0})
    with pytest.raises(InputError, match="'is_private', but none called 'private'"):
        VisitFinder(pois=venues.assign(is_private=True)).fit(fixes)
