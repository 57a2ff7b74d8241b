"""Which instant a time means, and what the local clock shows then."""

import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from poiest import (
    BaseRecommender,
    CheckinSequencer,
    InputError,
    InputWarning,
    Pipeline,
    add_sessions,
    read_checkins,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:Some answers have fewer", "ignore:.*have no remembered check-ins"
)

PLACES = {
    "America/New_York": (40.7, -74.0),
    "Asia/Tokyo": (35.7, 139.7),
    "Australia/Sydney": (-33.9, 151.2),
    "Europe/Paris": (48.85, 2.35),
}
NEW_YORK, TOKYO = PLACES["America/New_York"], PLACES["Asia/Tokyo"]
NOWHERE = (np.nan, np.nan)
FORMAT = "%Y-%m-%d %H:%M"


def visits(times, place, user="ana", **columns):
    """Return a person's check-ins at one place, which is named after its coordinates."""
    lat, lon = place
    rows = {"user": user, "poi": str(place), "time": times, "lat": lat, "lon": lon}
    return pd.DataFrame(rows | columns)


def spelled(micros):
    """Return times as text, to the minute."""
    return pd.to_datetime(micros, unit="us").strftime(FORMAT).tolist()


def remembered(*batches):
    """Return the sequences after a fit on the first batch, and updates with the rest."""
    sequencer = CheckinSequencer()
    for batch in batches:
        sequencer.partial_fit(batch)
    return sequencer.sequences_


# The times of check-ins


@pytest.mark.parametrize("zone", PLACES)
def test_a_clock_shows_what_zoneinfo_says(zone):
    instants = pd.date_range("2023-01-01", "2025-01-01", freq="h", tz="UTC")
    clocks = instants.tz_convert(ZoneInfo(zone)).tz_localize(None)
    X = remembered(visits(instants, PLACES[zone]))
    assert (X.time == instants.as_unit("us").asi8).all()
    assert (X.clock == clocks.as_unit("us").asi8).all()


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Sydney"])
def test_one_time_alone_is_converted_as_in_a_long_table(zone):
    """Ask about the last second before each change of the clocks, and the first after."""
    hours = pd.date_range("1985-01-01", "2025-01-01", freq="h", tz="UTC")
    clocks = hours.tz_convert(ZoneInfo(zone)).tz_localize(None)
    offsets = clocks - hours.tz_localize(None)
    sequencer = CheckinSequencer().fit(visits(hours[:1], PLACES[zone]))
    for change in hours[1:][offsets[1:] != offsets[:-1]]:
        for instant in (change - pd.Timedelta("1s"), change):
            X = sequencer.transform_history(visits([instant], PLACES[zone]))
            offset = instant.to_pydatetime().astimezone(ZoneInfo(zone)).utcoffset()
            assert X.clock - X.time == offset // timedelta(microseconds=1)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the zone cannot be set")
def test_the_machines_own_zone_changes_nothing(monkeypatch):
    auckland = (-36.85, 174.76)  # whose clocks went back at 14:00 UTC
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "EST5")
            time.tzset()
            X = remembered(visits(["2024-04-06 13:59Z", "2024-04-06 14:00Z"], auckland))
    finally:
        time.tzset()
    assert spelled(X.clock) == ["2024-04-07 02:59", "2024-04-07 02:00"]


def test_each_row_has_the_clock_of_its_own_place():
    journey = [
        visits(["2024-07-01 12:00Z"], NEW_YORK),
        visits(["2024-07-02 12:00Z"], TOKYO),
    ]
    X = remembered(pd.concat(journey))
    assert spelled(X.clock) == ["2024-07-01 08:00", "2024-07-02 21:00"]


CHANGES = [
    # New York's clocks went from 02:00 to 03:00 at 07:00 UTC.
    ("2024-03-10 01:59", "2024-03-10 06:59"),
    ("2024-03-10 02:00", "2024-03-10 07:00"),
    ("2024-03-10 02:30", "2024-03-10 07:00"),
    ("2024-03-10 03:01", "2024-03-10 07:01"),
    # They went back from 02:00 to 01:00 at 06:00 UTC.
    ("2024-11-03 01:30", "2024-11-03 05:30"),
    ("2024-11-03 02:00", "2024-11-03 07:00"),
]


@pytest.mark.parametrize(("clock", "instant"), CHANGES)
def test_a_skipped_hour_is_the_change_and_a_repeated_one_its_first_time(clock, instant):
    X = remembered(visits(["2024-03-09 12:00Z"], NEW_YORK), visits([clock], NEW_YORK))
    assert spelled(X.time)[-1] == instant


@pytest.mark.parametrize(
    ("place", "clock", "instant"),
    [
        # Lord Howe Island skips half an hour, and Samoa skipped a day.
        ((-31.55, 159.08), "2024-10-06 02:15", "2024-10-05 15:30"),
        ((-13.83, -171.77), "2011-12-30 12:00", "2011-12-30 10:00"),
    ],
)
def test_a_change_of_the_clocks_need_not_be_an_hour(place, clock, instant):
    X = remembered(visits(["2011-01-01 12:00Z"], place), visits([clock], place))
    assert spelled(X.time)[-1] == instant


def test_a_rows_own_offset_overrules_its_place():
    times = ["2024-07-01 12:00Z", "2024-07-01 13:00Z"]
    X = remembered(visits(times, NEW_YORK, utc_offset=[120, None]))
    assert spelled(X.clock) == ["2024-07-01 14:00", "2024-07-01 09:00"]


@pytest.mark.parametrize(
    ("zone", "clock"),
    [("Europe/Paris", "2024-07-01 16:00"), ("UTC", "2024-07-01 23:00")],
)
def test_a_row_without_a_place_goes_by_its_columns_zone_or_else_the_busiest_place(
    zone, clock
):
    times = pd.date_range("2024-07-01 12:00Z", periods=3, freq="h").tz_convert(zone)
    X = remembered(pd.concat([visits(times[:2], TOKYO), visits(times[2:], NOWHERE)]))
    assert spelled(X.clock) == ["2024-07-01 21:00", "2024-07-01 22:00", clock]


@pytest.mark.parametrize(
    ("fitted", "added", "expected"),
    [
        ("", "Z", ["2024-07-01 21:00", "2024-07-01 22:30", "2024-07-01 21:00"]),
        ("Z", "", ["2024-07-01 03:00", "2024-07-01 04:30", "2024-07-01 12:00"]),
    ],
)
def test_times_of_the_other_kind_are_converted_with_their_ends(fitted, added, expected):
    X = remembered(
        visits([f"2024-06-30 12:00{fitted}"], TOKYO),
        visits([f"2024-07-01 12:00{added}"], TOKYO, end=f"2024-07-01 13:30{added}"),
    )
    assert spelled([X.time[-1], X.end[-1], X.clock[-1]]) == expected


@pytest.mark.parametrize(
    ("fitted", "added", "problem"),
    [("", "Z", "has a time zone"), ("Z", "", "has no time zone")],
)
def test_times_of_the_other_kind_are_refused_without_coordinates(
    fitted, added, problem
):
    first = visits([f"2024-06-30 12:00{fitted}"], NOWHERE)
    with pytest.raises(InputError, match=problem) as caught:
        remembered(first, visits([f"2024-07-01 12:00{added}"], NOWHERE))
    assert caught.value.column == "time"


# The time of a question


class Witness(BaseRecommender):
    """Note the time, the clock and the length of the history of each question."""

    def _fit(self, X):
        self.heard_ = []

    def note(self, queries):
        times = spelled(queries.time), spelled(queries.clock), queries.length.tolist()
        self.heard_[:] = zip(*times, strict=True)

    def score_pois(self, X, queries):
        self.note(queries)
        return np.zeros((len(queries), X.n_known))

    def score_newcomers(self, X, queries):
        self.note(queries)
        return super().score_newcomers(X, queries)


def witness(*batches):
    model = Pipeline([("sequence", CheckinSequencer()), ("model", Witness())])
    model.fit(batches[0])
    for batch in batches[1:]:
        model.partial_fit(batch)
    return model


def heard(model, *history, **request):
    """Return the time and the clock that the model was told for one question."""
    model.predict_topk(*history, k=1, **request)
    (question,) = model[-1].heard_
    return question[:2]


def from_tokyo_to(place, **columns):
    """Return a history whose busiest place is in Tokyo, and whose last is another."""
    tokyo = visits(["2024-03-01 12:00Z", "2024-03-02 12:00Z"], TOKYO)
    return pd.concat([tokyo, visits(["2024-03-03 12:00Z"], place, **columns)])


@pytest.mark.parametrize(("clock", "instant"), CHANGES)
def test_a_time_without_a_zone_is_on_the_clock_of_the_last_check_in(clock, instant):
    assert heard(witness(from_tokyo_to(NEW_YORK)), at=clock)[0] == instant


def test_an_instant_is_told_with_the_clock_of_the_last_check_in():
    told = heard(witness(from_tokyo_to(NEW_YORK)), at="2024-07-01 12:00Z")
    assert told == ("2024-07-01 12:00", "2024-07-01 08:00")


def test_a_last_check_in_without_coordinates_keeps_its_own_offset():
    model = witness(from_tokyo_to(NOWHERE, utc_offset=120))
    told = heard(model, at="2024-03-04 12:00")
    assert told == ("2024-03-04 10:00", "2024-03-04 12:00")


def test_an_instant_is_put_on_local_clocks_if_the_model_has_those():
    model = witness(visits(["2024-03-01 12:00"], NEW_YORK))
    assert heard(model, at="2024-07-01 12:00Z") == ("2024-07-01 08:00",) * 2
    model.partial_fit(visits([pd.Timestamp("2024-03-02 12:00Z")], NEW_YORK))
    assert heard(model, at="2024-07-01 12:00Z") == ("2024-07-01 08:00",) * 2


def test_an_instant_is_refused_where_nothing_tells_the_clock():
    model = witness(visits(["2024-03-01 12:00"], NOWHERE))
    with pytest.raises(InputError, match="no coordinates tell") as caught:
        model.predict_topk(at="2024-07-01 12:00Z")
    assert caught.value.parameter == "at"


def test_what_has_passed_decides_in_the_hour_that_the_clocks_repeat():
    first = visits(["2024-11-02 12:00"], NEW_YORK)
    # The check-in is at the first 01:40, and the question half an hour later, at 01:10.
    model = witness(first, visits(["2024-11-03 05:40Z"], NEW_YORK))
    assert heard(model, at="2024-11-03 06:10Z")[0] == "2024-11-03 01:40"
    # The check-in is at the second 01:10, and the question half an hour earlier.
    model = witness(first, visits(["2024-11-03 06:10Z"], NEW_YORK))
    with pytest.raises(InputError, match="before the last check-in"):
        model.predict_topk(at="2024-11-03 05:40Z")


def test_a_traveller_who_gained_hours_is_asked_on_the_new_clock():
    """They left Tokyo at 21:00, and reached New York at 20:00 on the same day."""
    model = witness(
        visits(["2024-07-01 21:00"], TOKYO),
        visits(["2024-07-01 12:01Z"], TOKYO),
        visits(["2024-07-02 00:00Z"], NEW_YORK),
    )
    told = heard(model, at="2024-07-02 04:00Z")
    # The timeline stood still at the flight, and four hours have passed since.
    assert told == ("2024-07-02 01:01", "2024-07-02 00:00")


@pytest.mark.parametrize(
    ("fitted", "request_", "on_timeline", "clock"),
    [
        ("Z", {"at": "2024-07-01 12:00Z"}, "12:00", "21:00"),
        ("Z", {"at": "2024-07-01 12:00"}, "03:00", "12:00"),
        ("Z", {"at": "2024-07-01 12:00Z", "near": NEW_YORK}, "12:00", "08:00"),
        ("Z", {"at": "2024-07-01 12:00", "near": NEW_YORK}, "16:00", "12:00"),
        ("", {"at": "2024-07-01 12:00Z"}, "21:00", "21:00"),
        ("", {"at": "2024-07-01 12:00"}, "12:00", "12:00"),
    ],
)
def test_a_newcomers_clock_is_that_of_near_or_else_of_the_busiest_place(
    fitted, request_, on_timeline, clock
):
    model = witness(visits([f"2024-06-30 12:00{fitted}"] * 3, TOKYO, user=list("abc")))
    told = heard(model, users=["newcomer"], **request_)
    assert told == (f"2024-07-01 {on_timeline}", f"2024-07-01 {clock}")


def test_a_newcomers_clock_is_utc_where_no_place_has_coordinates():
    model = witness(visits(["2024-06-30 12:00Z"] * 3, NOWHERE, user=list("abc")))
    told = heard(model, users=["newcomer"], at="2024-07-01 12:00Z")
    assert told == ("2024-07-01 12:00",) * 2


def test_a_question_may_be_at_the_last_check_in_but_not_before_it():
    model = witness(visits(["2024-07-01 11:00Z", "2024-07-01 12:00Z"], TOKYO))
    assert heard(model, at="2024-07-01 12:00Z")[0] == "2024-07-01 12:00"
    for at, shown in [
        ("2024-07-01 11:59:59Z", r"2024-07-01 11:59:59\+00:00'"),
        ("2024-07-01 20:59:59", "2024-07-01 20:59:59'"),
    ]:
        with pytest.raises(InputError, match=f"{shown}.*before.*'ana'") as caught:
            model.predict_topk(at=at)
        assert caught.value.parameter == "at"


def test_a_phones_clock_may_run_ten_minutes_fast():
    now = pd.Timestamp.now("UTC")
    model = witness(visits([now - pd.Timedelta("1h")], TOKYO))
    fast = now + pd.Timedelta("10min")
    told = heard(model, visits([fast], TOKYO), at=now)
    assert told[0] == f"{fast:{FORMAT}}"
    with pytest.raises(InputError, match="before the last check-in"):
        model.predict_topk(visits([fast + pd.Timedelta("1s")], TOKYO), at=now)


def test_only_a_question_about_this_instant_passes_over_remembered_rows():
    now = pd.Timestamp.now("UTC")
    on_the_clock = now.tz_convert("Asia/Tokyo").tz_localize(None)
    times = now + pd.to_timedelta(["-3h", "-2h", "2h"])
    model = witness(pd.concat([visits(times, TOKYO), visits(times, TOKYO, "ben")]))
    with pytest.warns(InputWarning, match="2 answer.*pass over") as caught:
        model.predict_topk(at=now)
    assert model[-1].heard_ == [(f"{now:{FORMAT}}", f"{on_the_clock:{FORMAT}}", 2)] * 2
    assert caught.pop(InputWarning).message.parameter == "at"

    for at in (now - pd.Timedelta("1h"), on_the_clock):
        with pytest.raises(InputError, match="before the last check-in"):
            model.predict_topk(at=at)


# Times and durations as people give them


@pytest.mark.parametrize(
    "at",
    [
        "2024-07-01T12:00Z",
        "2024-07-01T21:00:00+09:00",
        "1 July 2024 12:00 UTC",
        datetime(2024, 7, 1, 21, tzinfo=ZoneInfo("Asia/Tokyo")),
        datetime(2024, 7, 1, 21),
        np.datetime64("2024-07-01T21:00"),
        1_719_835_200,
    ],
)
def test_spellings_of_one_moment(at):
    model = witness(visits(["2024-06-30 12:00Z"], TOKYO))
    assert heard(model, at=at) == ("2024-07-01 12:00", "2024-07-01 21:00")


@pytest.mark.parametrize("at", ["1600-01-01", "2261-06-01", "2300-01-01T12:00:00Z"])
def test_a_year_that_cannot_be_held_is_named_as_the_cause(at):
    model = witness(visits(["2024-06-30 12:00Z"], TOKYO))
    with pytest.raises(InputError, match="1679 to 2260") as caught:
        model.predict_topk(at=at)
    assert caught.value.parameter == "at"


def test_the_last_year_that_can_be_held_is_answered():
    model = witness(visits(["2024-06-30 12:00Z"], TOKYO))
    assert heard(model, at="2260-12-31") == ("2260-12-30 15:00", "2260-12-31 00:00")


THREE_VISITS = visits(
    ["2024-07-01 09:00", "2024-07-01 15:00", "2024-07-01 21:01"], TOKYO
)


@pytest.mark.parametrize(
    "gap", ["6h", "06:00:00", timedelta(hours=6), np.timedelta64(360, "m")]
)
def test_spellings_of_one_duration(gap):
    assert add_sessions(THREE_VISITS, gap=gap)["session"].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("gap", "problem"),
    [
        (21_600, "no unit"),
        (0.5, "no unit"),
        ("21600", "no unit"),
        ("0h", "not a positive duration"),
        ("-6h", "not a positive duration"),
        ("soon", "not a positive duration"),
    ],
)
def test_a_duration_needs_a_unit_and_a_length(gap, problem):
    with pytest.raises(InputError, match=problem):
        add_sessions(THREE_VISITS, gap=gap)


@pytest.fixture
def read(tmp_path):
    """Return a function that reads some times from a file, as text or as they are typed."""

    def read(times, **options):
        table = pd.DataFrame({"poi": "cafe", "time": times})
        if isinstance(times, list):
            table.to_csv(path := tmp_path / "visits.csv", index=False)
        else:
            table.to_parquet(path := tmp_path / "visits.parquet")
        return read_checkins(path, **options)

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("March 1st, 2024 8:05 PM", datetime(2024, 3, 1, 20, 5)),
        ("2nd March 2024 20:05", datetime(2024, 3, 2, 20, 5)),
        ("3rd March 2024 20:05", datetime(2024, 3, 3, 20, 5)),
        ("Mar 4 24 20:05", datetime(2024, 3, 4, 20, 5)),
        ("20240305 20:05", datetime(2024, 3, 5, 20, 5)),
        ("25/03/2024 13:05 PM", datetime(2024, 3, 25, 13, 5)),
        ("25.03.2024 20:05:07,5", datetime(2024, 3, 25, 20, 5, 7, 500_000)),
        ("19800101", datetime(1980, 1, 1)),
        ("20991231", datetime(2099, 12, 31)),
        ("198001010000", datetime(1980, 1, 1)),
        ("19800101000000", datetime(1980, 1, 1)),
    ],
)
def test_spellings_of_a_date(text, expected, read):
    assert read([text])["time"].tolist() == [expected]


@pytest.mark.parametrize(
    ("value", "time_format"),
    [
        ("1719835200000000", "us"),
        ("1719835200000000000", "ns"),
        ("01.07.2024 21h00 +0900", "%d.%m.%Y %Hh%M %z"),
    ],
)
def test_a_format_that_gives_an_instant(value, time_format, read):
    found = read([value], time_format=time_format)["time"]
    assert found.tolist() == [datetime(2024, 7, 1, 12, tzinfo=UTC)]


def test_a_pattern_may_span_a_change_of_offset(read):
    times = ["30.03.2024 12:00 +0100", "31.03.2024 12:00 +0200"]
    found = read(times, time_format="%d.%m.%Y %H:%M %z")
    assert found["time"].dt.hour.tolist() == [11, 10]


def test_a_pattern_overrules_what_looks_like_iso_8601(read):
    found = read(["2024-01-07"], time_format="%Y-%d-%m")
    assert found["time"].tolist() == [datetime(2024, 7, 1)]


def test_a_pattern_reads_digits_that_were_stored_as_floats(read):
    found = read(np.array([2024070112.0]), time_format="%Y%m%d%H")
    assert found["time"].tolist() == [datetime(2024, 7, 1, 12)]


@pytest.mark.parametrize(
    "times",
    [
        pd.DatetimeIndex(["2024-07-01 12:00"], tz="Asia/Kolkata"),
        ["2024-07-01T12:00+05:30"],
        ["1 Jul 2024 12:00 UTC+05:30"],
    ],
)
def test_a_times_own_offset_is_kept_where_no_coordinates_tell_it(times, read):
    found = read(times)
    assert found["time"].tolist() == [datetime(2024, 7, 1, 6, 30, tzinfo=UTC)]
    assert found["utc_offset"].tolist() == [330]


@pytest.mark.parametrize(
    ("times", "options", "problem"),
    [
        (["12252024"], {}, "digits of a date"),
        (["2024-07-01T12:00+05:00", "2024-07-01T13:00+05:99"], {}, "line 3"),
        (["2024-07-01T12:00Z", "2024-13-01T12:00Z"], {}, "line 3.*not a date"),
        (["2024-07-01T12:00Z", "2024-07-01T13:00"], {}, "line 3.*has no UTC offset"),
        (["20240701", "20240702", "20240703", "20240704.5"], {}, "digits|line 5"),
        # A float32 holds a serial number of a day only to the nearest six minutes.
        (np.float32([45474.5]), {"time_format": "excel"}, "too few digits"),
    ],
)
def test_a_doubtful_time_is_refused(times, options, problem, read):
    with pytest.raises(InputError, match=problem):
        read(times, **options)


def test_a_long_column_of_epochs_may_have_gaps(tmp_path):
    starts = [1_719_835_200 + 60 * minute for minute in range(1_500)]
    lines = [f"cafe,{start},{start + 30}" for start in starts[1:]]
    (path := tmp_path / "visits.csv").write_text(
        "\n".join(["poi,time,end", f"cafe,{starts[0]},", *lines])
    )
    found = read_checkins(path)
    assert [start.timestamp() for start in found["time"]] == starts
    assert found["end"].isna().tolist() == [True] + [False] * 1_499


def test_the_starts_settle_the_order_of_day_and_month_for_the_ends(tmp_path):
    (path := tmp_path / "visits.csv").write_text(
        "poi,time,end\ncafe,01/31/2024 20:00,02/01/2024 01:00\n"
    )
    assert read_checkins(path)["end"].tolist() == [datetime(2024, 2, 1, 1)]


def test_numbers_that_are_epochs_in_no_unit_are_refused():
    with pytest.raises(InputError, match="not an epoch time from 1980 to 2100"):
        remembered(visits([5_000_000_000], TOKYO))


def test_a_stay_over_a_change_of_the_clocks_lasts_as_long_as_it_did():
    row = {"user": "a", "poi": "p", "lat": 40.7, "lon": -74.0}
    sequencer = CheckinSequencer().fit(
        pd.DataFrame([row | {"time": "2024-03-09 12:00Z"}])
    )
    night = {"time": "2024-03-10 01:00", "end": "2024-03-10 04:00"}
    X = sequencer.partial_fit(pd.DataFrame([row | night])).sequences_
    assert X.end[-1] - X.time[-1] == 2 * 3_600_000_000
