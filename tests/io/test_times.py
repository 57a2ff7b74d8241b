"""Times written by ``datetime`` come back as they were, or the error says why not."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poiest.exceptions import InputError, InputWarning
from poiest.io import read_checkins

quick = settings(derandomize=True, deadline=None, max_examples=12)
MINUTES = st.datetimes(datetime(1981, 1, 1), datetime(2037, 1, 1)).map(
    lambda time: time.replace(second=0, microsecond=0)
)
WHEN = datetime(2024, 1, 31, 20, 5)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("times") / "visits.csv"

    def read(values, header="time", **options):
        path.write_text(
            f"poi,{header}\n" + "".join(f'a,"{v}"\n' for v in values), "utf-8"
        )
        return read_checkins(path, history=True, **options)["time"].tolist()

    return read


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d/%m/%Y %H:%M",
        "%d.%m.%Y, %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%Y, %I:%M\N{NARROW NO-BREAK SPACE}%p",
        "%m/%d/%y %H:%M",
        "%d-%b-%y %H:%M",
        "%A, %B %d, %Y at %I:%M%p",
        "%a %b %d %H:%M:%S %Y",
    ],
)
def test_spellings(read, pattern):
    times = [WHEN, datetime(2024, 2, 3, 0, 30), datetime(1999, 12, 1, 12, 0)]
    assert read([time.strftime(pattern) for time in times]) == times


@quick
@given(times=st.lists(MINUTES, min_size=1, max_size=3), dayfirst=st.booleans())
def test_order_is_settled_or_asked_for(read, times, dayfirst):
    pattern = "%d/%m/%Y %H:%M" if dayfirst else "%m/%d/%Y %H:%M"
    values = [time.strftime(pattern) for time in times]
    if any(t.day > 12 for t in times) or all(t.day == t.month for t in times):
        assert read(values) == times
    else:
        with pytest.raises(InputError, match=r"day-first or month-first.*dayfirst="):
            read(values)
        assert read(values, dayfirst=dayfirst) == times


@quick
@given(
    st.lists(st.tuples(MINUTES, st.integers(-48, 56)), min_size=1, max_size=4),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S%z", "%a, %d %b %Y %H:%M:%S %z"]),
)
def test_mixed_offsets(read, pairs, pattern):
    times = [t.replace(tzinfo=timezone(timedelta(minutes=15 * q))) for t, q in pairs]
    assert read([time.strftime(pattern) for time in times]) == times


@quick
@given(st.lists(MINUTES, min_size=1, max_size=4), st.sampled_from([0, 3, 6, 9]))
def test_epochs(read, times, zeros):
    times = [time.replace(tzinfo=UTC) for time in times]
    assert read([int(time.timestamp()) * 10**zeros for time in times]) == times


def test_utc_in_the_value(read):
    assert read(["2024-01-31 20:05 UTC"]) == [WHEN.replace(tzinfo=UTC)]
    assert read(["2024-01-31 21:05 GMT+1"]) == [WHEN.replace(tzinfo=UTC)]


@pytest.mark.parametrize(
    ("header", "hours"),
    [
        *[
            (name, 0)
            for name in ["Time (UTC)", "time (GMT)", "utcTimestamp", "timeutc"]
        ],
        ("time (UTC+8)", 8),
        ("Time GMT-03:30", -3.5),
        ("local time [UTC+5.5]", 5.5),
        ("time (+09:00)", 9),
        ("time (Asia/Tokyo)", 9),
        *[(name, None) for name in ["outcome_time", "Dutch time", "time (local)"]],
    ],
)
def test_zone_in_the_header(read, header, hours):
    zone = None if hours is None else timezone(timedelta(hours=hours))
    found = read(["2024-01-31 20:05"], header, columns={"time": header})
    assert found == [WHEN.replace(tzinfo=zone)]


@quick
@given(
    st.lists(MINUTES.map(lambda time: time.replace(hour=12)), min_size=1, max_size=3),
    st.sampled_from(["UTC", "America/Chicago", "Asia/Kolkata"]),
    st.sampled_from(["", "Z", "+00:00"]),
)
def test_timezone_says_what_naive_or_falsely_marked_times_mean(read, times, zone, mark):
    values = [time.isoformat() + mark for time in times]
    assert read(values, timezone=zone) == [
        t.replace(tzinfo=ZoneInfo(zone)) for t in times
    ]
    assert read(values, timezone="local") == times


def test_timezone_never_moves_an_exact_instant(read):
    assert read(["2024-01-31 20:05-06:00"], timezone="local") == [WHEN]
    chicago = WHEN.replace(tzinfo=ZoneInfo("America/Chicago"))
    assert read([chicago], timezone="America/Chicago") == [chicago]
    with pytest.raises(InputError, match=r"line 2.*would move"):
        read([chicago], timezone="Asia/Tokyo")
    assert read([1_700_000_000], timezone="Asia/Tokyo")[0].timestamp() == 1_700_000_000


def test_hours_that_clocks_skip_or_repeat(read):
    with pytest.raises(InputError, match=r"line 2.*clocks skip"):
        read(["2024-03-10 02:30"], timezone="America/Chicago")
    with pytest.warns(InputWarning, match="twice"):
        found = read(["2024-11-03 01:30"], timezone="America/Chicago")
    assert found == [datetime(2024, 11, 3, 6, 30, tzinfo=UTC)]


def test_a_local_time_marked_as_utc_is_doubted(read):
    with pytest.warns(InputWarning, match="timezone='local'"):
        read(["2024-01-31 20:05+00:00"], "local_time")


@pytest.fixture
def row(tmp_path):
    def row(header, *lines, **options):
        path = tmp_path / "visits.csv"
        path.write_text(f"poi,{header}\n" + "".join(f"a,{line}\n" for line in lines))
        return (
            read_checkins(path, history=True, **options).iloc[0].drop("poi").to_dict()
        )

    return row


@pytest.mark.parametrize(
    "offset", ["-330", "-5.5", "-05:30", "-0530", "-19800", "UTC-5:30"]
)
def test_an_offset_column(row, offset):
    line = f"2024-01-31 20:05,{offset}"
    utc = {"time": WHEN.replace(tzinfo=UTC), "utc_offset": -330}
    local = {
        "time": WHEN.replace(tzinfo=timezone(-timedelta(minutes=330))),
        "utc_offset": -330,
    }
    assert row("utc_time,timezone", line) == utc
    assert row("time,utc_offset", line, timezone="UTC") == utc
    assert row("local_time,tz_offset", line) == local
    assert row("time,utc_offset", line, timezone="local") == local
    with pytest.raises(InputError, match="timezone='UTC' or timezone='local'"):
        row("time,utc_offset", line)


def test_an_offset_with_the_wrong_sign_is_refused(row):
    with pytest.raises(InputError, match="wrong sign"):
        row("time,timezoneOffset,lat,lon", "2024-01-31 20:05Z,360,41,-88")


def test_written_offsets_are_kept_where_no_coordinates_can_replace_them(row):
    assert row("time", "2024-01-31T20:05-06:00")["utc_offset"] == -360
    assert row("time", "2024-07-31 20:05", timezone="Europe/Rome")["utc_offset"] == 120
    assert "utc_offset" not in row("time,lat,lon", "2024-01-31T20:05-06:00,41,-88")
    assert "utc_offset" not in row("time", "2024-01-31T20:05+00:00")


@pytest.mark.parametrize(
    ("header", "lines"),
    [
        ("time,end", ["2024-01-31 20:05,2024-02-01 01:00"]),
        ("time,end", ["31/01/2024 20:05,01/02/2024 01:00"]),
        ("date,start_time,end_time", ["2024-01-31,20:05,01:00"]),
        ("date,arrival,departure", ["2024-01-31,8:05 PM,1 AM"]),
        (
            "start_date,start_time,end_date,end_time",
            ["2024-01-31,20:05,2024-02-01,1:00"],
        ),
    ],
)
def test_ends(row, header, lines):
    assert row(header, *lines) == {"time": WHEN, "end": datetime(2024, 2, 1, 1)}


def test_ends_that_are_missing_or_wrong(row):
    assert row("time,end", "2024-01-31,NaT", "2024-01-31,2024-02-01")["end"] is pd.NaT
    assert "end" not in row("time,end", "2024-01-31,North Dock")
    for end, problem in [
        ("2024-01-30", "before the start"),
        ("2024-02-01 10:00Z", "zone"),
    ]:
        with pytest.raises(InputError, match=f"{problem}.*columns={{'end': None}}"):
            row("time,end", f"2024-01-31,{end}")


def test_time_format(read):
    assert read(["202401312005"], time_format="%Y%m%d%H%M") == [WHEN]
    assert read(["45322.8368055556"], time_format="excel") == [WHEN]
    assert read(["202401312005"]) == [WHEN]
    with pytest.raises(InputError, match="line 2"):
        read(["now"], time_format="%Y-%m-%d")
    assert read(["60"], time_format="s") == [datetime.fromtimestamp(60, UTC)]
    with pytest.raises(InputError, match=r"time_format=.* is not allowed"):
        read(["60"], time_format="seconds")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["13/01/2024", "01/13/2024"], r"line 3.* is not day-first, but '13/01/2024'"),
        (["15/01/24"], "day-first or year-first"),
        (["45322.5"], "line 2.*time_format="),
        (["2024032510"], "line 2.*digits of a date.*time_format="),
        (["60"], "line 2.*time_format="),
        (["1.70528E+12"], "line 2.*too few digits"),
        (["today"], "line 2"),
        (["1700000000000", "1700000000000", "1700000000"], "line 4"),
        (["1700000000", "1700000000", "1700000000000"], "line 4"),
        (["2024-01-31 10:00", "2024-01-31 10:00Z"], "line 3.*UTC offset"),
        (["2024-01-31 10:00 EST"], "line 2"),
        (["2024-01-31 25:00"], "line 2"),
        (["0024-01-31 10:00"], "line 2"),
        (["10:00"], "line 2"),
        (["now"], "line 2"),
        (["May 2024"], "line 2"),
    ],
)
def test_never_guesses(read, values, message):
    with pytest.raises(InputError, match=message):
        read(values)


def test_a_two_digit_year_of_another_calendar_is_refused(tmp_path):
    path = tmp_path / "visits.csv"
    path.write_text("user,poi,time\na,x,15/03/24 10:00\n")
    assert read_checkins(path, dayfirst=True)["time"][0].year == 2024
    path.write_text("user,poi,time\na,x,15/03/67 10:00\n")  # 2024 in Thailand
    with pytest.raises(InputError, match=r"two-digit year.*Write the year in full"):
        read_checkins(path, dayfirst=True)
