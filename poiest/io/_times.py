"""Read a column of times, letting the whole column settle how they are written."""

import pandas as pd
import pyarrow as pa

from poiest.io._cells import TEXT, Table, as_numbers, as_text

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Epoch numbers give their unit away by falling in 1980 to 2100. Spreadsheet serials
# and digits such as 202401150830 fall there in no unit.
_PLAUSIBLE_SECONDS = (315_532_800, 4_102_444_800)
_LIMIT_SECONDS = 9e9  # of datetime64[ns]

_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?"
_PARTS = (
    r"(?i)^(?P<before>|.*?[\s,T])(?P<hour>\d\d?)"
    r"(?:(?P<clock>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"|\s*(?P<bare_half>[ap])\.?m\.?)"
    r"\s*(?P<utc>Z|UTC|GMT)?(?P<offset>[+-]\d\d?(?::?\d\d)?)?(?P<after>$|[\s,].*)"
)
_FILLER = r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|\bat\b|T$"
_CLEAR_DATES = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y"]
_ORDERS = {
    "day-first": ["%d %m %Y", "%d %m %y"],
    "month-first": ["%m %d %Y", "%m %d %y"],
    "year-first": ["%y %m %d"],
}


def parse_times(
    table: Table,
    columns: list[pd.Series],
    dayfirst: bool | None,
    time_format: str | None,
) -> pd.Series:
    """Return the times in one column, or in a date and a clock column."""
    cells = columns[0]
    if len(columns) == 2:
        # Spreadsheets store a date as its midnight.
        dates = as_text(cells).str.replace(r"[T ]00:00:00(\.0+)?$", "", regex=True)
        name = " ".join(str(column.name) for column in columns)
        cells = (dates + " " + as_text(columns[1])).rename(name)

    reason = "is not a date and time that can be read without time_format="
    if time_format is not None:
        reason = f"does not match time_format={time_format!r}"
    if pd.api.types.is_datetime64_any_dtype(cells):
        times = cells
    elif time_format in (*_PER_SECOND, "excel") or (
        time_format is None and _is_numeric(cells)
    ):
        times = _from_numbers(table, cells, time_format)
    elif time_format is not None:
        times = _from_format(as_text(cells), time_format)
    else:
        times = _from_text(table, as_text(cells), dayfirst)

    if times.dt.tz is not None:
        times = times.dt.tz_convert("UTC")
    elif "utc" in str(cells.name).lower():
        times = times.dt.tz_localize("UTC")
    valid = times.dt.year.between(1678, 2261)
    table.reject(~valid, reason, cells)
    return times.where(valid).dt.as_unit("ns")


def _is_numeric(cells: pd.Series) -> bool:
    sample = as_text(cells.iloc[:: len(cells) // 1000 + 1]).dropna()
    return bool(as_numbers(sample).notna().mean() > 0.5)


def _from_numbers(table: Table, cells: pd.Series, unit: str | None) -> pd.Series:
    numbers = as_numbers(cells)
    if unit == "excel":
        # Days since 30 December 1899, on the local clock.
        seconds = ((numbers - 25569) * 86400).round()
        return pd.to_datetime(seconds.where(seconds.abs() < _LIMIT_SECONDS), unit="s")

    if unit is None:
        fits = {
            name: (numbers / scale).between(*_PLAUSIBLE_SECONDS).sum()
            for name, scale in _PER_SECOND.items()
        }
        unit = max(fits, key=fits.__getitem__)
        if not fits[unit]:
            line = numbers.first_valid_index()
            raise ValueError(
                f"{table.locate(line)}: column {cells.name!r} holds numbers such as "
                f"{cells[line]} that are not epoch times; set time_format= to 'excel' "
                "for spreadsheet serials, 's' for seconds or a pattern like '%Y%m%d'."
            )
        if unit != "s":  # a number a thousand times too small is in another unit
            numbers = numbers.where(
                numbers.abs() > _LIMIT_SECONDS * _PER_SECOND[unit] / 1000
            )
    numbers = numbers.where(numbers.abs() < _LIMIT_SECONDS * _PER_SECOND[unit])
    micros = (numbers * (10**6 / _PER_SECOND[unit])).round().astype("Int64")
    return pd.to_datetime(micros, unit="us", utc=True)


def _from_format(text: pd.Series, time_format: str) -> pd.Series:
    try:
        if "%" not in time_format:
            raise ValueError("no % directive")
        aware = "%z" in time_format.lower()
        return pd.to_datetime(text, format=time_format, errors="coerce", utc=aware)
    except ValueError as error:
        raise ValueError(
            "time_format must be 's', 'ms', 'us', 'ns', 'excel' or a strptime pattern "
            f"such as '%d/%m/%Y %H:%M'; got {time_format!r} ({error})."
        ) from error


def _from_text(table: Table, text: pd.Series, dayfirst: bool | None) -> pd.Series:
    iso = text
    other = ~text.str.fullmatch(_ISO) & text.notna()
    if other.any():
        iso = text.mask(other, _to_iso(table, text[other], dayfirst))
    times = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")

    aware = iso.str.contains(r":.*[Z+-]") & times.notna()
    naive = ~aware & times.notna()
    if aware.sum() > naive.sum():
        table.reject(naive, "has no UTC offset, unlike the other times", text)
        return times
    table.reject(aware, "has a UTC offset, unlike the other times", text)
    return times.dt.tz_localize(None)


def _to_iso(table: Table, text: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Rewrite times in ISO 8601; those that make no sense come out missing."""
    parts = text.astype(pd.ArrowDtype(pa.string())).str.extract(_PARTS).astype(TEXT)
    dates = (parts["before"].str.strip() + " " + parts["after"]).fillna(text)
    parts = parts.fillna({"hour": "0"}).fillna("")

    hour = as_numbers(parts["hour"]).astype(int)
    half = (parts["half"] + parts["bare_half"]).str.lower()
    hour = hour.mask((half != "") & (hour <= 12), hour % 12 + 12 * (half == "p"))
    clock = parts["clock"].replace("", ":00").str.replace(",", ".")
    offset = parts["offset"].mask((parts["offset"] == "") & (parts["utc"] != ""), "Z")
    days = _read_dates(table, dates.str.strip().rename(text.name), dayfirst)
    return days + "T" + hour.astype(TEXT).str.zfill(2) + clock + offset


def _parse(words: pd.Series, formats: list[str]) -> pd.Series:
    days = pd.Series(pd.NaT, index=words.index, dtype="datetime64[us]")
    for pattern in formats:
        days = days.fillna(pd.to_datetime(words, format=pattern, errors="coerce"))
    return days


def _read_dates(table: Table, dates: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Rewrite dates as year-month-day, reading each distinct one once."""
    distinct = dates.drop_duplicates()
    words = (
        distinct.str.replace(_FILLER, "", regex=True)
        .str.replace(r"(\d)(st|nd|rd|th)\b", r"\1", regex=True)
        .str.replace(r"([A-Za-z]{3})[a-z]+", r"\1", regex=True)
        .str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)
        .str.replace(r"[\s,./-]+", " ", regex=True)
        .str.strip()
    )
    readings = pd.DataFrame({order: _parse(words, f) for order, f in _ORDERS.items()})
    if dayfirst is None:
        order = _settle_order(table, distinct, readings.dropna(how="all"))
    else:
        order = "day-first" if dayfirst else "month-first"
    days = _parse(words, _CLEAR_DATES).fillna(readings[order]).dt.strftime("%Y-%m-%d")
    return dates.map(days.set_axis(distinct)).astype(TEXT)


def _settle_order(table: Table, dates: pd.Series, readings: pd.DataFrame) -> str:
    """Return the order of day, month and year that fits every date."""
    cure = "pass dayfirst=True or dayfirst=False, or a time_format="
    fitting = readings.dropna(axis=1)
    if fitting.columns.empty:
        day, month = (readings[order].isna().idxmax() for order in list(_ORDERS)[:2])
        raise ValueError(
            f"{table.source}: column {dates.name!r} mixes orders, as {dates[day]!r} "
            f"({table.unit} {day}) is not day-first and {dates[month]!r} "
            f"({table.unit} {month}) is not month-first; correct the file, or {cure}."
        )
    disputed = fitting.ne(fitting.iloc[:, 0], axis=0).any(axis=1)
    if disputed.any():
        line = disputed.idxmax()
        raise ValueError(
            f"{table.locate(line)}: {dates[line]!r} could be "
            f"{' or '.join(fitting.columns)}, and no date in column {dates.name!r} "
            f"settles it; {cure}."
        )
    return str(fitting.columns[0])
