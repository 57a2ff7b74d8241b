"""One wrong clock harms no one else, and instants keep their order."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from poiest import InputError, InputWarning, load, make_baseline, save
from poiest._primitives.zones import Zones
from tests.models import small

NOW = pd.Timestamp.now("UTC")
NEW_YORK, TOKYO, HONOLULU = (40.7, -74.0), (35.7, 139.7), (21.3, -157.9)


@given(
    st.sampled_from(["America/New_York", "Australia/Lord_Howe", "Pacific/Apia", "UTC"]),
    st.integers(0, 60 * 365 * 24),
)
def test_zones_convert_as_pandas_does(zone, first_hour):
    times = pd.date_range(
        pd.Timestamp(first_hour, unit="h"), periods=4_000, freq="131min"
    )
    times, zones = times.as_unit("us"), Zones.named(zone, 4_000)
    clocks = times.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    assert (zones.to_clock(times.asi8) == clocks.asi8).all()
    first_time = clocks.tz_localize(zone, ambiguous=np.ones(4_000, dtype=bool))
    assert (
        zones.to_instant(clocks.asi8) == np.minimum(first_time.asi8, times.asi8)
    ).all()


@pytest.fixture(scope="module")
def live(city):
    """Check-ins that end an hour ago."""
    time = city["time"].dt.tz_localize("UTC")
    return city.assign(time=time + (NOW - time.max() - pd.Timedelta("1h")))


def row_of(checkins, user, time):
    return checkins[checkins["user"] == user].tail(1).assign(time=time)


@pytest.mark.filterwarnings("ignore:at= changes nothing", "ignore:.*pass over")
@pytest.mark.parametrize("name", ["markov", "mobility"])
@pytest.mark.parametrize(
    "time",
    [pd.Timestamp(0, tz="UTC"), NOW + pd.Timedelta("365D"), NOW - pd.Timedelta("365D")],
)
def test_a_stray_time_changes_no_one_elses_answer(name, time, live, tmp_path):
    model, at = small(name).fit(live), pd.Timestamp.now("UTC")
    before = model.predict_topk(at=at)
    with pytest.warns(
        InputWarning, match="1 check-in.*far from everyone else's.*user 3"
    ):
        model.partial_fit(row_of(live, 3, time))
    save(model, tmp_path / "model")
    for same in (model, load(tmp_path / "model")):
        after = same.predict_topk(at=at)
        assert_frame_equal(after[after["user"] != 3], before[before["user"] != 3])
        assert same.predict_topk(at="now")["user"].nunique() == 40
        assert len(same[0].sequences_.poi) == len(live) + 1


def test_a_fit_sets_strays_aside_as_an_update_does(live):
    stray = row_of(live, 3, pd.Timestamp(0, tz="UTC")).assign(user=99)
    with pytest.warns(InputWarning, match="far from everyone else's"):
        model = small("mobility").fit(pd.concat([live, stray]))
    assert model[0].sequences_.pois.count.sum() == len(live)
    assert len(model.predict_topk(users=[99], k=3)) == 3
    assert model.score(pd.concat([live, stray])) == pytest.approx(
        model.score(live), abs=0.01
    )


def test_one_busy_phone_with_a_wrong_year_moves_no_ones_clock(live):
    own = live[live["user"] == live["user"].mode()[0]].tail(100)
    ahead = own.assign(time=own["time"] + pd.Timedelta("365D"))
    updated = make_baseline("markov").fit(live)
    with pytest.warns(InputWarning, match=f"{len(own)} check-in.*far from everyone"):
        updated.partial_fit(ahead)
    assert updated[0].memory_.last_time == live["time"].max().value // 1000


def test_data_that_resumes_is_counted_once_others_come(live):
    model, later = make_baseline("markov").fit(live), NOW + pd.Timedelta("200D")
    batches = [
        row_of(live, user, later + pd.Timedelta(hours=user)) for user in range(6)
    ]
    with pytest.warns(InputWarning, match="far from everyone else's"):
        model.partial_fit(pd.concat(batches[:5]))
    model.partial_fit(batches[5])  # the sixth of 40 users
    at_once = make_baseline("markov").fit(pd.concat([live, *batches]))
    assert_frame_equal(model.predict_topk(), at_once.predict_topk())
    assert model[0].sequences_.pois.count.sum() == len(live) + 6


@pytest.mark.filterwarnings("error")
def test_one_persons_data_may_resume_at_any_time(live):
    model = make_baseline("frequency").fit(live.assign(user="me"))
    model.partial_fit(live.tail(1).assign(user="me", time=NOW + pd.Timedelta("900D")))
    assert model[0].sequences_.pois.count.sum() == len(live) + 1


def test_a_fast_phone_may_ask_about_now_but_not_about_yesterday(live):
    model, now = small("mobility").fit(live), pd.Timestamp.now("UTC")
    history = live[live["user"] == 3]
    fast = pd.concat([history, row_of(live, 3, now + pd.Timedelta("30s"))])
    expected = model.predict_topk(fast, at=fast["time"].max())
    assert_frame_equal(model.predict_topk(fast, at="now"), expected)
    with pytest.raises(InputError, match="before the last check-in"):
        model.predict_topk(fast, at=now - pd.Timedelta("1D"))


def test_a_remembered_row_hours_ahead_does_not_block_everyone(live):
    model = small("mobility").fit(live)
    model.partial_fit(row_of(live, 3, NOW + pd.Timedelta("9h")))
    with pytest.warns(InputWarning, match="1 answer.*pass over"):
        assert model.predict_topk(at="now")["user"].nunique() == 40


def test_a_year_out_of_range_is_refused(train):
    with pytest.raises(InputError, match="1679 to 2260"):
        make_baseline("popular").fit(train).predict_topk(at=pd.Timestamp("2300-01-01"))


def visit(poi, time, place):
    return pd.DataFrame(
        {"user": ["ann"], "poi": poi, "time": time, "lat": place[0], "lon": place[1]}
    )


@pytest.mark.parametrize(
    "journey",
    [
        # The clocks show 01:40, then 01:10, then 01:40 again.
        [
            ("b", "2024-11-03 05:40", NEW_YORK),
            ("c", "2024-11-03 06:10", NEW_YORK),
            ("b", "2024-11-03 06:40", NEW_YORK),
        ],
        # Monday 21:00 in Tokyo, then Monday 10:00 and 11:00 in Honolulu.
        [
            ("b", "2024-11-04 12:00", TOKYO),
            ("c", "2024-11-04 20:00", HONOLULU),
            ("d", "2024-11-04 21:00", HONOLULU),
        ],
    ],
)
@given(st.lists(st.integers(0, 2), max_size=3), st.permutations(range(3)))
def test_instants_in_any_batches_keep_their_order_on_local_clocks(
    journey, retries, order
):
    model = make_baseline("recency").fit(visit("a", "2024-11-01 09:00", NEW_YORK))
    for i in [*order, *retries]:
        poi, time, place = journey[i]
        model.partial_fit(visit(poi, pd.Timestamp(time, tz="UTC"), place))
    X = model[0].sequences_
    assert X.pois.ids[X.poi].tolist() == ["a", *(poi for poi, _, _ in journey)]
    assert (np.diff(X.time) >= 0).all()
