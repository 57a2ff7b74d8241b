"""Times written by ``datetime`` come back as they were, or the error says why not."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poiest.io._read import read_checkins

quick = settings(derandomize=True, deadline=None, max_examples=12)
MINUTES = st.datetimes(datetime(1981, 1, 1), datetime(2060, 1, 1)).map(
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
        with pytest.raises(ValueError, match=r"day-first or month-first.*dayfirst="):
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


def test_utc_in_the_value_or_the_header(read):
    assert read(["2024-01-31 20:05 UTC"]) == [WHEN.replace(tzinfo=UTC)]
    assert read(["2024-01-31 21:05 GMT+1"]) == [WHEN.replace(tzinfo=UTC)]
    assert read(["2024-01-31 20:05"], "Time (UTC)") == [WHEN.replace(tzinfo=UTC)]


def test_time_format(read):
    assert read(["202401312005"], time_format="%Y%m%d%H%M") == [WHEN]
    assert read(["45322.8368055556"], time_format="excel") == [WHEN]
    assert read(["60"], time_format="s") == [datetime.fromtimestamp(60, UTC)]
    with pytest.raises(ValueError, match="time_format must be"):
        read(["60"], time_format="seconds")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["13/01/2024", "01/13/2024"], r"mixes orders.*line 3.*line 2"),
        (["15/01/24"], "day-first or year-first"),
        (["45322.5"], "line 2.*time_format="),
        (["202401312005"], "line 2.*time_format="),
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
    with pytest.raises(ValueError, match=message):
        read(values)
