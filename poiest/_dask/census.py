"""Checking the table, and learning its POIs exactly as one process would."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._dask.histories import Sample
from poiest._dask.partitions import (
    exchange,
    id_hashes,
    open_partition,
    rows_by_target,
    unpack,
)
from poiest._data.catalogue import apply_catalogue, catalogue_table, report_held_back
from poiest._data.encode import (
    ELSEWHERE_PRIVATE_KM,
    encode_for_fit,
    fingerprint,
    lies_beyond,
    refuse_placeholder,
)
from poiest._data.memory import Memory, visit_keys
from poiest._data.pois import POITable
from poiest._data.sequences import Sequences
from poiest._data.strays import MOST_WITNESSES, Span
from poiest._data.table import EMPTY, CheckinTable
from poiest._primitives.arrays import sorted_distinct
from poiest._primitives.ids import Ids
from poiest._primitives.text import TEXT
from poiest._primitives.time import DAY, spell_time
from poiest._primitives.warn import warn
from poiest.exceptions import InputError, InputWarning
from poiest.preprocessing import CheckinSequencer

_LABELS = ("category", "name")
_ORDER_OF_VISITS = ["time", "first_lat", "first_lon", "first_visit"]


def summarize_days(time: np.ndarray, users: Any) -> pd.DataFrame:
    """Return each day's first and last row, and those of a few users.

    Each day's first row has the weight of all its check-ins.
    """
    rows = pd.DataFrame({"time": time, "user": id_hashes(users), "day": time // DAY})
    days = rows.groupby("day")["time"]
    first = rows.loc[days.idxmin()].assign(weight=days.size().to_numpy())
    visitors = rows.drop_duplicates(["day", "user"])
    witnesses = visitors.groupby("day").head(MOST_WITNESSES)
    others = pd.concat([rows.loc[days.idxmax()], witnesses]).assign(weight=0)
    return pd.concat([first, others])


def without_strays(
    table: Any,
    days: Sequence[pd.DataFrame],
    aware: bool,
    columns: Mapping[str, Any] | None,
) -> Any:
    """Return the table itself or, with a warning, a lazy one without its strays."""
    rows = pd.concat(days)
    time, user, weight = (rows[name].to_numpy() for name in ("time", "user", "weight"))
    span = Span.of(time, user, len(np.unique(user)), weight)
    if not (stray := span.excludes(time)).any():
        return table
    warning = InputWarning(
        f"Left out {weight[stray].sum():,} check-in(s) that lie far from everyone "
        f"else's in time, first at {spell_time(time[stray].min(), aware)}.",
        "If the time is wrong, correct it at its source.",
        column="time",
    )
    warn(warning)
    return table.map_partitions(_within, span, columns, meta=table._meta)


def _within(part: Any, span: Span, columns: Mapping[str, Any] | None) -> Any:
    if not len(part):
        return part
    return part[~Span(*span).excludes(open_partition(part, None, columns).times[0])]


class _Summary(NamedTuple):
    """What all the rows of some POIs say."""

    pois: pd.DataFrame
    private_visits: pd.DataFrame  # the user and the POI, where that may be private
    shortlist: pd.Series
    days: pd.DataFrame
    examples: dict[bool, tuple[int, Any]]  # a partition and row for each kind of time


def take_census(
    table: Any, sequencer: CheckinSequencer, sample: Sample
) -> tuple[Any, Memory, Sample]:
    """Return the table without strays, a memory of its POIs alone, and the sample."""
    catalogue, listed = sequencer.pois, POITable.blank(Ids.of(pd.Index([])), 1)
    if catalogue is not None:  # a fault in it should not wait until the table is read
        catalogue = catalogue_table(catalogue, sequencer.columns)
        listed = apply_catalogue(listed, catalogue)
    homes = id_hashes(listed.ids[listed.private])
    summaries, pois = _summaries(table, sequencer, sample, homes)
    visits = [summary.private_visits for summary in summaries]
    empty = open_partition(table._meta, None, sequencer.columns)
    aware, days = _kind_of_times(summaries, empty), [s.days for s in summaries]
    if (rest := without_strays(table, days, aware, sequencer.columns)) is not table:
        # A stray still describes its place, and can mark it as a home or make a regular.
        summaries, counted = _summaries(rest, sequencer, sample, homes)
        visits += [summary.private_visits for summary in summaries]
        counts = counted.set_index("poi")[["count", "visitors"]]
        pois[counts.columns] = counts.reindex(pois["poi"], fill_value=0).to_numpy()
    memory = _memory_of(pois, catalogue, sequencer)
    memory = _with_private_visits(memory, pd.concat(visits))
    if not len(memory.pois.located):
        empty.check_no_coordinates()
    report_held_back(memory.pois, memory.pois.listed)
    shortlists = [summary.shortlist for summary in summaries]
    return rest, replace(memory, aware=aware), sample.chosen_from(shortlists)


def _summaries(
    table: Any, sequencer: CheckinSequencer, sample: Sample, homes: np.ndarray
) -> tuple[list[_Summary], pd.DataFrame]:
    """Read the table; also return every POI's row. ``homes`` are hashes of listed ids."""
    import dask

    n, summarize = table.npartitions, dask.delayed(_summarize)
    parts = exchange(table, n, _cut_by_poi, sequencer.columns, n).to_delayed()
    least = int(sequencer.min_visitors)
    found = dask.compute(*(summarize(part, sample, least, homes) for part in parts))
    if not (summaries := [summary for summary in found if summary is not None]):
        raise InputError(EMPTY, "Pass at least one row.")
    return summaries, pd.concat([s.pois for s in summaries], ignore_index=True)


def _cut_by_poi(
    part: Any, number: int, columns: Mapping[str, Any] | None, n: int
) -> Iterator[tuple[int, Any]]:
    table = open_partition(part, number, columns)
    if not len(table):
        return
    frame = _checked(table).assign(row=(number << 40) + np.arange(len(table)))
    example = {table.times[1]: (number, table.label(0))}
    for target, rows in rows_by_target(id_hashes(frame["poi"].array), n):
        yield target, (frame.take(rows), example)


def _checked(table: CheckinTable) -> pd.DataFrame:
    """Check every cell, and return what describes POIs under our names and types."""
    (user, users), (poi, pois) = table.ids("user"), table.ids("poi")
    refuse_placeholder(table, poi, pois)
    (time, aware), (lat, lon) = table.times, table.coordinates(required=False)
    table.ends()
    if aware:
        table.utc_offsets()
    columns = {"user": users[user], "poi": pois[poi], "time": time.view("M8[us]")}
    columns |= {"lat": lat, "lon": lon, "private": table.flags("private")}
    for role in filter(table.__contains__, _LABELS):
        label, labels = table.labels(role)
        columns[role] = pd.array(labels, TEXT).take(label, allow_fill=True)
    return pd.DataFrame(columns)


def _encoded(
    frame: pd.DataFrame, catalogue: CheckinTable | None = None, min_visitors: int = 1
) -> tuple[Sequences, np.ndarray]:
    """Fit on a table as the sequencer does; also return each row's POI code."""
    X = encode_for_fit(
        CheckinTable(frame),
        catalogue,
        min_visitors=min_visitors,
        max_len=1,
        user_columns=(),
        keeps_outsiders=True,
    )
    return X, X.poi[X.queries.stop]


def _summarize(
    part: pd.DataFrame, sample: Sample, min_visitors: int, homes: np.ndarray
) -> _Summary | None:
    if not len(part):
        return None
    frames, examples = zip(*unpack(part), strict=True)
    frame = pd.concat(frames, ignore_index=True)
    X, poi = _encoded(frame, None, min_visitors)
    order = np.lexsort((frame["lon"], frame["lat"], frame["time"]))
    first = frame.take(order[np.unique(poi[order], return_index=True)[1]])
    columns = X.pois.describe(np.arange(len(X.pois))) | {
        "private": X.pois.home,
        "count": X.pois.count,
        "visitors": X.pois.visitors,
        "regulars": X.pois.regulars,
        "time": first["time"].array,
        "first_lat": first["lat"].array,
        "first_lon": first["lon"].array,
        "first_visit": first["row"].array,
        "first_row": frame["row"].groupby(poi).min().array,
    }
    days = summarize_days(frame["time"].to_numpy().view(np.int64), frame["user"].array)
    merged = {kind: row for some in examples[::-1] for kind, row in some.items()}
    may_be_private = X.pois.private | np.isin(id_hashes(X.pois.ids), homes)
    is_there = ~lies_beyond(ELSEWHERE_PRIVATE_KM, CheckinTable(frame), X.pois, poi)
    visits = frame.loc[may_be_private[poi] & is_there, ["user", "poi"]]
    visits = visits.drop_duplicates()
    return _Summary(pd.DataFrame(columns), visits, sample.shortlist(X), days, merged)


def _memory_of(
    pois: pd.DataFrame, catalogue: CheckinTable | None, sequencer: CheckinSequencer
) -> Memory:
    """Fit on one row for each POI, ordered so that it gets the code of a local fit."""
    pois = pois.sort_values(_ORDER_OF_VISITS)
    pois = pois.assign(user=0, time=np.arange(len(pois)).view("M8[us]"))
    pois = pois.sort_values("first_row")
    X, code = _encoded(pois, catalogue, int(sequencer.min_visitors))
    table = X.pois
    for name in ("count", "visitors", "regulars"):
        table = table.with_values(name, code, pois[name].to_numpy())
    return replace(
        Memory.of(X, len(table)).without_histories(),
        pois=table,
        max_len=int(sequencer.max_len),
        fingerprint=fingerprint(X.fingerprint, table.count, table.visitors),
    )


def _with_private_visits(memory: Memory, visits: pd.DataFrame) -> Memory:
    """Note who has been to each private place, so that it is no unknown one to them."""
    poi = memory.pois.id_codes.find(pd.Index(visits["poi"]), "The check-ins")
    user, users = visits["user"].factorize()
    keys = visit_keys(users, user, poi)[memory.pois.private[poi]]
    return replace(memory, private_visits=sorted_distinct(keys))


def _kind_of_times(summaries: Sequence[_Summary], table: CheckinTable) -> bool:
    """Return whether times are aware; each partition has read its own."""
    examples = {k: row for summary in summaries for k, row in summary.examples.items()}
    if len(examples) > 1:
        (number, row), other = examples[False], examples[True][0]
        raise InputError(
            f"{table.describe('time')} of partition {number}, row {row!r} has no time "
            f"zone, unlike partition {other}.",
            "Give all or none an offset.",
            column=table.name("time"),
            row=row,
        )
    return True in examples
