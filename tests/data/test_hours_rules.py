"""When a venue is offered: the rules of docs/formats.md and docs/rules.md, to the minute."""

import warnings

import numpy as np
import pandas as pd
import pytest
from opening_hours import OpeningHours, State

from poiest import InputError, InputWarning, make_baseline, make_trip_planner

pytestmark = pytest.mark.filterwarnings(
    "ignore:Some answers have fewer", "ignore:at= changes nothing"
)

PARIS, NEW_YORK, TOKYO = (48.85, 2.35), (40.7, -74.0), (35.7, 139.7)
NOWHERE = (np.nan, np.nan)
MONDAY, MINUTE = pd.Timestamp("2023-04-24"), pd.Timedelta("1min")
DAYS = ["Mo", "Tu", "We", "Th", "Fr", "Sa", "Su"]


def fitted(*venues):
    """Return a model of some (hours, place), whose ids count from 0, and its warnings."""
    pois = pd.DataFrame(
        [(poi, hours, *place) for poi, (hours, place) in enumerate(venues)],
        columns=["poi", "opening_hours", "lat", "lon"],
    )
    visit = pd.DataFrame({"user": ["ana"], "poi": 0, "time": "2020-01-06 12:00"})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InputWarning)
        model = make_baseline("popular", pois=pois).fit(visit)
    return model, [w.message for w in caught if w.category is InputWarning]


def is_offered(model, times, poi=0):
    requests = pd.DataFrame({"user": "ana", "at": list(times)})
    answers = model.predict_topk(requests=requests, k=9)
    return requests.index.isin(answers["request"][answers["poi"] == poi]).tolist()


def moment(text):
    """Read 'Tu 06:00' as a time in one week."""
    day, clock = text.split()
    return MONDAY + pd.Timedelta(days=DAYS.index(day)) + pd.Timedelta(f"{clock}:00")


def assert_open_only(model, spans):
    """Ask about every other hour of the week, and both sides of each span's ends."""
    spans = [tuple(map(moment, span.split(" to "))) for span in spans.split(", ")]
    times = pd.date_range(MONDAY, periods=7 * 12, freq="2h").tolist()
    times += [end - n * MINUTE for span in spans for end in span for n in (0, 1)]
    times = [time for time in times if MONDAY <= time < moment("Su 24:00")]
    expected = [any(opens <= t < closes for opens, closes in spans) for t in times]
    assert dict(zip(times, is_offered(model, times), strict=True)) == dict(
        zip(times, expected, strict=True)
    )


@pytest.mark.parametrize(
    ("hours", "spans"),
    [
        ("Mo 18:00+", "Mo 18:00 to Tu 06:00"),
        ("Mo 18:00-22:00+", "Mo 18:00 to Tu 06:00"),
        ("Mo 18:00-02:00+", "Mo 18:00 to Tu 06:00"),
        ("Mo 18:00-22:00+; Tu off", "Mo 18:00 to Tu 06:00"),
        ("Mo 18:00-07:00+", "Mo 18:00 to Tu 07:00"),
    ],
)
def test_an_open_end_lasts_until_six_in_the_morning(hours, spans):
    model, (warning,) = fitted((hours, PARIS))
    assert_open_only(model, spans)
    assert "uncertain" in str(warning)


@pytest.mark.parametrize(
    ("hours", "spans"),
    [
        ("Fr 16:00-02:00; Sa off", "Fr 16:00 to Sa 02:00"),
        ("Fr 16:00-26:30; Sa off", "Fr 16:00 to Sa 02:30"),
        ("Fr 16:00-47:30; Sa off", "Fr 16:00 to Sa 23:30"),
        ("Fr 10:00-10:00; Sa off", "Fr 10:00 to Sa 10:00"),
        ("Fr 16:00-00:00; Sa off", "Fr 16:00 to Sa 00:00"),
        ("Fr 16:00-24:00; Sa off", "Fr 16:00 to Sa 00:00"),
        ("Fr 22:00-02:00; Sa 02:00-04:00", "Fr 22:00 to Sa 04:00"),
        ("Fr 22:00-05:00; Sa 02:00-04:00", "Fr 22:00 to Sa 05:00"),
        ("Su 22:00-02:00", "Mo 00:00 to Mo 02:00, Su 22:00 to Su 24:00"),
    ],
)
def test_a_night_holds_whatever_the_next_days_rule_says(hours, spans):
    model, caught = fitted((hours, PARIS))
    assert_open_only(model, spans)
    assert caught == []


@pytest.mark.parametrize(
    ("hours", "spans"),
    [
        ("Monday 9am to 5pm", "Mo 09:00 to Mo 17:00"),
        ("Mo 9:00am-13:00pm", "Mo 09:00 to Mo 13:00"),
        ("Mo 09:00-17:00;", "Mo 09:00 to Mo 17:00"),
        ("; Mo  09:00-17:00;;\tTu\noff.", "Mo 09:00 to Mo 17:00"),
        (
            "Mo: 09:00-17:00; Tu: off; We: 10:00-11:00",
            "Mo 09:00 to Mo 17:00, We 10:00 to We 11:00",
        ),
        ("Su off", "Mo 00:00 to Su 00:00"),
        ("Sa off; Su off", "Mo 00:00 to Sa 00:00"),
        ("Mo 09:00-17:00; Su off", "Mo 09:00 to Mo 17:00"),
    ],
)
def test_slips_are_understood(hours, spans):
    model, caught = fitted((hours, PARIS))
    assert_open_only(model, spans)
    assert caught == []


@pytest.mark.parametrize(
    ("hours", "spans"),
    [
        ("Mo 10:00-12:00 unknown", "Mo 10:00 to Mo 12:00"),
        ('Mo 10:00-12:00 "not on PH, or at sunset"', "Mo 10:00 to Mo 12:00"),
        ('Su off "a day of rest"', "Mo 00:00 to Su 00:00"),
    ],
)
def test_a_comment_or_a_doubt_is_reported_and_moves_no_hours(hours, spans):
    model, (warning,) = fitted((hours, NOWHERE))
    assert_open_only(model, spans)
    assert "uncertain" in str(warning)
    assert (warning.parameter, warning.column) == ("pois", "opening_hours")


def test_hours_that_never_open_are_not_taken_for_days_off():
    model, _ = fitted(("24/7 off", PARIS), ("off", PARIS))
    times = pd.date_range(MONDAY, periods=14, freq="13h")
    assert not any(is_offered(model, times, 0) + is_offered(model, times, 1))


def test_the_sun_shines_from_seven_to_seven_without_coordinates():
    model, (warning,) = fitted(("Mo sunrise-sunset", NOWHERE))
    assert_open_only(model, "Mo 07:00 to Mo 19:00")
    assert "without coordinates" in str(warning)


@pytest.mark.parametrize(
    "hours",
    [
        "Mo dawn-12:00",
        "Mo 12:00-dusk",
        "Mo 18:00-sunset",
        "Mo sunset-23:00",
        "Mo dusk-dawn",
        "Mo 20:00-dawn",
        "Mo (sunset+01:00)-02:00",
    ],
)
def test_the_sun_is_that_of_the_venues_place(hours):
    """The library is asked without Tuesday's rule, which must not cut the night short."""
    model, _ = fitted((f"{hours}; Tu off", PARIS))
    times = pd.date_range(MONDAY, periods=2 * 24 * 3, freq="20min")
    oracle = OpeningHours(hours, coords=PARIS)
    expected = [oracle.state(t)[0] == State.OPEN for t in times.to_pydatetime()]
    assert any(expected)
    assert is_offered(model, times) == expected


@pytest.mark.parametrize("hours", ["10:00-18:00; PH off", "10:00-18:00; ph off"])
def test_a_public_holiday_is_that_of_the_venues_country(hours):
    model, caught = fitted((hours, PARIS), (hours, NEW_YORK))
    days = ["2023-07-04 12:00", "2023-07-14 12:00", "2023-07-20 12:00"]
    assert is_offered(model, days, poi=0) == [True, False, True]
    assert is_offered(model, days, poi=1) == [False, True, True]
    assert caught == []


def test_school_holidays_count_as_ordinary_days():
    model, (warning,) = fitted(("10:00-18:00; sh off", PARIS))
    assert is_offered(model, ["2023-08-01 09:00", "2023-08-01 12:00"]) == [False, True]
    assert "ordinary days" in str(warning)


def test_the_night_after_a_holiday_reaches_into_the_next_week():
    """In 2024, 14 July was a Sunday."""
    model, _ = fitted(("Mo-Fr 10:00-12:00; PH 20:00-02:00", PARIS))
    mondays = ["2024-07-08 01:00", "2024-07-15 01:00", "2024-07-15 02:00"]
    assert is_offered(model, mondays) == [False, True, False]


def test_an_instant_is_read_on_each_venues_own_clock():
    model, _ = fitted(*(("09:00-17:00", place) for place in (PARIS, NEW_YORK, TOKYO)))
    times = pd.date_range("2024-03-09", "2024-03-12", freq="h", tz="UTC")
    for poi, zone in enumerate(["Europe/Paris", "America/New_York", "Asia/Tokyo"]):
        expected = [9 <= hour < 17 for hour in times.tz_convert(zone).hour]
        assert is_offered(model, times, poi) == expected


def test_a_venue_without_coordinates_keeps_the_clock_of_the_busiest_place():
    model, _ = fitted(("24/7", TOKYO), ("09:00-17:00", NOWHERE))
    times = ["2024-01-15 00:00Z", "2024-01-15 08:00Z"]  # 09:00 and 17:00 in Tokyo
    assert is_offered(model, times, poi=1) == [True, False]


@pytest.fixture(scope="module")
def planner():
    """Stays last 60 minutes at the museum and the gallery, and 10 at the statue."""
    stays = {"museum": 60, "gallery": 60, "statue": 10}
    pois = pd.DataFrame(
        {
            "poi": list(stays),
            "category": list(stays),
            "opening_hours": ["10:00-17:00", "16:00-20:00", "10:00-17:00"],
        }
    ).assign(lat=PARIS[0], lon=PARIS[1])
    visits = [
        (user, poi, MONDAY + pd.Timedelta(days=-day, hours=10 + 2 * n), stays[poi])
        for user in range(12)
        for day in (7, 14)
        for n, poi in enumerate(np.roll(list(stays), user))
    ]
    checkins = pd.DataFrame(visits, columns=["user", "poi", "time", "minutes"])
    checkins["end"] = checkins["time"] + checkins.pop("minutes") * MINUTE
    return make_trip_planner(pois=pois, random_state=0).fit(checkins)


def stay(planner, at, **request):
    """Return the minutes at the only stop, which is no walk from the start."""
    plan = planner.plan_trip(PARIS, at=moment(at), n_stops=1, **request)
    return plan["stay_minutes"][plan["role"] == "stop"].item()


@pytest.mark.parametrize("limit", [{}, {"duration": "2h"}])
def test_a_stop_is_open_on_arrival_and_for_fifteen_minutes_more(planner, limit):
    assert stay(planner, "Mo 10:00", candidates=["museum"], **limit) == 60
    assert stay(planner, "Mo 16:45", candidates=["museum"], **limit) == 15
    assert stay(planner, "Mo 09:59", candidates=["museum"], **limit) == 60  # it waits
    for at in ["Mo 06:59", "Mo 16:46"]:
        with pytest.raises(InputError):
            stay(planner, at, candidates=["museum"], **limit)


def test_a_trip_may_last_a_whole_day(planner):
    assert stay(planner, "Mo 10:00", candidates=["museum"], duration="24h") == 60


def test_a_stop_in_via_need_only_be_open_on_arrival(planner):
    assert stay(planner, "Mo 16:59", via=["museum"]) == 1
    with pytest.raises(InputError, match="opening hours"):
        stay(planner, "Mo 17:00", via=["museum"])


def test_a_usual_stay_of_under_fifteen_minutes_is_long_enough(planner):
    usual = stay(planner, "Mo 12:00", candidates=["statue"])
    assert usual < 15
    assert stay(planner, f"Mo 16:{60 - usual}", candidates=["statue"]) == usual
