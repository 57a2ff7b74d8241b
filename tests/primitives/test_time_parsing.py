"""A DataFrame's times are read as ``datetime`` reads them, or refused with the cause."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poiest._primitives.time_parsing import parse_times

quick = settings(derandomize=True, deadline=None, max_examples=25)
TIMES = st.datetimes(datetime(1981, 1, 1), datetime(2032, 1, 1))
ZONES = st.integers(-48, 56).map(lambda n: timezone(timedelta(minutes=15 * n)))


def refuse(bad, problem, cure):
    if bad.any():
        raise ValueError(f"row {bad.argmax()} {problem} {cure}")


def parse(values, dtype=None):
    micros, aware = parse_times(pd.Series(values, dtype=dtype), refuse)
    assert micros.dtype == np.int64
    start = datetime(1970, 1, 1, tzinfo=UTC if aware else None)
    return [start + timedelta(microseconds=n) for n in micros.tolist()]


@quick
@given(
    st.lists(TIMES, min_size=1, max_size=4), st.none() | ZONES, st.sampled_from("T ")
)
def test_datetimes_and_iso(times, zone, separator):
    times = [time.replace(tzinfo=zone) for time in times]
    text = [time.isoformat(separator) for time in times]
    assert parse(times) == parse(times, object) == times
    assert parse(text) == parse(text, object) == parse(text, "category") == times
    assert parse([f" {value}" for value in text]) == times


@quick
@given(st.lists(st.tuples(TIMES, ZONES), min_size=2, max_size=4))
def test_datetimes_in_several_zones(pairs):
    times = [time.replace(tzinfo=zone) for time, zone in pairs]
    assert parse(times, object) == times


@quick
@given(st.lists(TIMES, min_size=1, max_size=4), st.sampled_from([0, 3, 6, 9]))
def test_epochs(times, zeros):
    times = [time.replace(tzinfo=UTC, microsecond=0) for time in times]
    epochs = [int(time.timestamp()) * 10**zeros for time in times]
    assert parse(epochs) == parse(epochs, float) == parse(epochs, "Int64") == times
    assert parse([str(epoch) for epoch in epochs]) == times


@quick
@given(st.lists(TIMES, min_size=1, max_size=4), st.sampled_from([8, 12, 14]))
def test_runs_of_digits(times, width):
    digits = [time.strftime("%Y%m%d%H%M%S")[:width] for time in times]
    expected = [datetime.strptime(d.ljust(14, "0"), "%Y%m%d%H%M%S") for d in digits]
    assert parse(digits) == expected
    assert parse(list(map(int, digits))) == parse(list(map(float, digits))) == expected


@pytest.mark.parametrize("dtype", [int, float, np.float32])
@pytest.mark.parametrize(
    "seconds",
    [[0, 60, 120], [30, 10, 20], [0], [-60, 0], range(0, 86_400, 3_600), [9_072_000]],
)
def test_small_numbers_are_seconds(seconds, dtype):
    start = datetime(1970, 1, 1, tzinfo=UTC)
    assert parse(seconds, dtype) == [start + timedelta(seconds=n) for n in seconds]


@pytest.mark.parametrize(
    "value",
    [
        *["20240125T080000", "2024-01-25 08", "2024-01-25 08:00:00.000000000"],
        *["25/01/2024 08:00", "Jan 25, 2024 8 am", "2024年1月25日 8:00"],
    ],
)
def test_other_spellings(value):
    assert parse([value]) == [datetime(2024, 1, 25, 8)]


def test_dates_and_no_rows():
    assert parse([date(2024, 1, 25)]) == [datetime(2024, 1, 25)]
    assert parse([], object) == parse([], float) == parse([], "datetime64[ns]") == []


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ([2024032510, 2024032511], None, "digits of a date.*pandas.to_datetime"),
        ([2403251030], None, "digits of a date"),
        ([25032024], None, "digits of a date"),
        ([20240325.5], None, "digits of a date"),
        ([20240115, 20240116, 20241341], None, "row 2"),
        ([45322.5, 45323.25], None, "serial.*1899-12-30"),
        ([45322, 45323], None, "serial"),
        ([45322.5, 0], None, "serial"),
        ([1.7e9, 1.7e9 + 60], np.float32, "too few digits.*float64"),
        ([1.7e9], "Float32", "too few digits"),
        ([20240115], np.float32, "too few digits"),
        ([240115083000], None, "not an epoch"),
        ([1.7e9, 1.7e12, 1.7e9], None, "row 1.*one unit"),
        ([1.7e9, np.inf], None, "row 1"),
        (["2024"], None, "not an epoch"),
        (["2024-01-15", "now"], None, "row 1.*ISO 8601"),
        (["today"], None, "row 0"),
        (["NaT"], None, "row 0"),
        ([""], None, "row 0"),
        ([True], None, "row 0"),
        (["01/02/2024"], None, "day-first or month-first"),
        (["2024-01-01 10:00Z", "2024-01-02"], None, "row 1.*offset"),
        (["2024-01-01", None], None, "row 1 is missing"),
    ],
)
def test_never_guesses(values, dtype, message):
    with pytest.raises(ValueError, match=message):
        parse(values, dtype)
