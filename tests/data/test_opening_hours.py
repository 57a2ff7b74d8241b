"""Opening hours as people write them."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opening_hours import OpeningHours

from poiest._data import opening_hours
from poiest._data.opening_hours import Schedules, read_schedules
from poiest._primitives.warn import collected_notices

PARIS, BANGKOK, NOWHERE = (48.85, 2.35), (13.75, 100.5), (np.nan, np.nan)
DAYS = ["Mo", "Tu", "We", "Th", "Fr", "Sa", "Su"]
MONDAY = datetime(2023, 4, 24)


def read(*texts, place=PARIS):
    lat, lon = np.tile(place, (len(texts), 1)).T
    with collected_notices() as notices:
        schedules, codes = read_schedules(Schedules(), pd.Series(texts), lat, lon)
    return schedules, codes, [notice.problem for notice in notices]


def is_open(schedules, times, code=0):
    clock = pd.DatetimeIndex(times).as_unit("us").asi8
    return schedules.is_open(np.full(len(clock), code), clock).tolist()


def moments(text):
    """Read 'Mo 08:00, Sa 00:30' as times in one week."""
    return [
        MONDAY + timedelta(DAYS.index(day)) + pd.Timedelta(f"{clock}:00")
        for day, clock in map(str.split, text.split(","))
    ]


@pytest.mark.parametrize(
    ("text", "opened", "shut"),
    [
        ("Mo-Fr 08:00-17:00; Sa 09:00-13:00;", "Mo 12:00, Sa 12:59", "Sa 13:00"),
        ("07:00\N{EN DASH}14:00", "Mo 12:00", "Mo 14:00"),
        (
            "Monday - Thurs: 9:00 - 17:00 Sat 10:00-12:00",
            "Th 9:00, Sa 11:00",
            "Fr 9:00",
        ),
        ("Fr, Sa 10:00-12:00,Su 14:00-15:00", "Fr 11:00, Su 14:00", "Fr 13:00"),
        ("Mon to Fri 9am - 5:30 PM", "Mo 9:00, Fr 17:29", "Mo 8:59, Mo 17:30"),
        ("Fr 12pm-12am", "Fr 12:00, Fr 23:59", "Fr 11:59, Sa 0:01"),
        ("Mo 9h-12h30 14.00-18.00", "Mo 12:29, Mo 14:00", "Mo 13:00, Mo 18:00"),
        ("Su off", "Mo 12:00", "Su 12:00"),
        ("Mo-Su 10:00-12:00; easter -2 days off", "Fr 11:00", "Fr 13:00"),
        ("Fr 16:00-02:00; Sa 12:00-02:00", "Sa 0:30, Su 1:59", "Sa 2:00, Fr 0:30"),
        ("Mo-Su 20:00-28:00; Su off", "Su 3:00", "Su 21:00, Mo 3:00"),
        ("24/7; 12:00-13:00 off; Fr 20:00-02:00; Su off", "Sa 1:00", "Su 1:00"),
        ("Fr sunset-sunrise; Sa 12:00-13:00", "Fr 23:00, Sa 6:00", "Fr 20:00, Sa 8:00"),
        ("Mo 22:00-48:00", "Tu 23:30", "Mo 21:59, We 0:00"),
        ("Mo 05:45-dawn", "Mo 6:00", "Mo 15:00"),
        ("24/7; Mo 22:00-02:00 off", "Mo 21:59, Tu 2:00", "Mo 22:00, Tu 1:00"),
        ("Mo 10:00-12:00 || 24/7", "Mo 11:00, Tu 3:00", "Mo 13:00"),
        ("Sunrise-Sunset", "Mo 20:30", "Mo 21:30, Mo 6:00"),
    ],
)
def test_hours_mean_what_their_writer_meant(text, opened, shut):
    schedules, _, notices = read(text)
    assert all(is_open(schedules, moments(opened)))
    assert not any(is_open(schedules, moments(shut)))
    assert notices == []


def test_doubt_counts_as_open_and_is_reported_once():
    texts = ["Mo 18:00-22:00+", "Tu-Su 17:00-late", 7, "x" * 2000, '"by appointment"']
    schedules, codes, (notice,) = read(*texts, '"summer": 10:00-12:00', "24/7")
    assert codes[1:4].tolist() == [-1] * 3
    assert is_open(schedules, moments("Mo 17:00, Mo 23:00, Tu 3:00")) == [0, 1, 1]
    for code in codes[4:]:
        assert code < 0 or is_open(schedules, moments("Mo 11:00"), code) == [True]
    assert "are uncertain" in notice
    assert "cannot be read, and count as open, such as 'Tu-Su 17:00-late'" in notice


@pytest.mark.parametrize(
    ("text", "place", "finding"),
    [
        ("24/7; PH off", BANGKOK, "unknown calendar"),
        ("24/7; PH off", NOWHERE, "unknown calendar"),
        ("24/7; SH off", PARIS, "unknown calendar"),
        ("24/7; SH off", (52.37, 4.9), "unknown calendar"),  # two days are listed
        ("sunrise-sunset", NOWHERE, "without coordinates"),
    ],
)
def test_what_a_place_does_not_tell_is_reported(text, place, finding):
    schedules, _, (notice,) = read(text, place=place)
    assert finding in notice
    assert is_open(schedules, ["2023-05-01 12:00"]) == [True]


def test_a_year_of_holidays_agrees_with_the_library():
    text = "Mo-Sa 09:00-18:00; PH 10:00-12:00"
    times = pd.date_range("2024-01-01", "2025-01-01", freq="7h").to_pydatetime()
    oracle = OpeningHours(text, country="FR")
    assert is_open(read(text)[0], times) == list(map(oracle.is_open, times))


def test_only_the_schedules_in_question_are_evaluated(monkeypatch):
    schedules, _, _ = read(*(f"10:00-11:{minute:02}" for minute in range(60)))
    asked, evaluate = [], opening_hours._changes_of
    monkeypatch.setattr(
        opening_hours, "_changes_of", lambda *a: asked.append(a) or evaluate(*a)
    )
    for code in (40, 20, 40):
        assert is_open(schedules, moments("Mo 11:30"), code) == [code > 30]
    assert len(asked) == 2


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 23), st.integers(0, 23)), min_size=7, max_size=7)
)
def test_each_day_opens_for_as_long_as_it_says(week):
    expected = np.zeros(7 * 24)
    rules = []
    for day, (start, length) in enumerate(week):
        expected[(24 * day + start + np.arange(length)) % len(expected)] = 60
        hours = f"{start:02}:00-{(start + length) % 24:02}:00" if length else "off"
        rules.append(f"{DAYS[day]} {hours}")
    schedules, codes, _ = read("; ".join(rules))
    edges = pd.date_range(MONDAY, periods=7 * 24 + 1, freq="h").as_unit("us").asi8
    if expected.any():
        np.testing.assert_allclose(schedules.open_minutes(codes, edges)[0], expected)


def test_an_open_end_never_comes_before_the_stated_one():
    schedules, _, _ = read("Mo 18:00-sunrise+")
    assert is_open(schedules, moments("Tu 6:20, Tu 6:50")) == [True, False]


SELECTORS = ["", "Mo-Fr", "Sa,Su", "We", "Fr-Mo", "PH", "Su,PH", "Mo[1]", "Sa[-1]"]
SELECTORS += ["Jun-Aug", "Nov-Mar Tu-Th", "Dec 24-Jan 02", "easter", "easter -2 days"]
SELECTORS += ["week 01-53/2", "2024", "2024 Mar 10-2024 Oct 05", "PH +1 day"]
SPANS = ["", "08:00-19:00", "00:00-24:00", "09:00-12:00,14:00-18:30", "11:30-15:00"]
SPANS += ["10:00-16:00/01:30", "sunrise-sunset", "(dawn+00:30)-12:00", "09:00-dusk"]
STATES = ["", "", "off", "unknown", '"by appointment"', 'open "ring, or knock"']
RULES = st.tuples(*map(st.sampled_from, [SELECTORS, SPANS, STATES])).filter(any)
OPERATORS = st.sampled_from(["; ", ", ", " || "])


def assert_agrees_with_the_library(text, seed):
    minutes = np.random.default_rng(seed).integers(2 * 365 * 24 * 60, size=20)
    days = pd.to_datetime(["2024-03-29", "2024-03-31", "2024-07-14", "2024-12-25"])
    starts = [*days, *(pd.Timestamp("2023-01-01") + pd.to_timedelta(minutes, "min"))]
    hours = pd.to_timedelta(np.arange(0, 70, 7), "h")
    times = [(start + hour).to_pydatetime() for start in starts for hour in hours]
    oracle = OpeningHours(text, coords=PARIS)
    assert is_open(read(text)[0], times) == [not oracle.is_closed(t) for t in times]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(RULES, st.lists(st.tuples(OPERATORS, RULES), max_size=3), st.integers(0, 99))
def test_every_kind_of_rule_agrees_with_the_library(first, others, seed):
    rules = [" ".join(filter(None, [*first[:2], "open"]))]
    rules += [sign + " ".join(filter(None, rule)) for sign, rule in others]
    assert_agrees_with_the_library("".join(rules), seed)


@pytest.mark.parametrize(
    "text",
    [
        'Mo-Fr 08:00-19:00 || "by appointment"',
        "Mo-Fr 22:00-02:00",
        "Sa 22:00-48:00",
        "dusk-dawn",
        "Fr-Mo open, We 22:00-02:00",
        "PH +1 day 22:00-02:00",
        "We 20:00-(sunrise-01:00)",
        "Fr (sunset+04:00)-06:00",
        "24/7; Mo 22:00-02:00 off",
    ],
)
def test_a_night_agrees_with_the_library_where_no_rule_follows_it(text):
    assert_agrees_with_the_library(text, seed=0)
