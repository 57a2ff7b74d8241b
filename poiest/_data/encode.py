"""From the caller's ids, descriptions and times to codes on one timeline."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from poiest._data.catalogue import apply_catalogue, as_attribute
from poiest._data.pois import POITable
from poiest._data.privacy import is_home
from poiest._data.rows import Rows
from poiest._data.sequences import (
    Checkins,
    Encoding,
    Sequences,
    queries_after,
    recounted,
)
from poiest._data.table import CheckinTable
from poiest._primitives.arrays import (
    is_among,
    offsets_of,
    pair_key,
    sorted_distinct,
    split_key,
    starts_run,
)
from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.ids import Ids
from poiest._primitives.selection import best_in_group
from poiest._primitives.time import DAY, NO_TIME
from poiest._primitives.warn import warn
from poiest.exceptions import InputWarning

_SAME_PLACE_KM = 0.2
_MOST_KM_IN_A_DEGREE = 112
_PLACEHOLDER_DIGITS = 16
_LONGEST_VISIT = 28 * DAY
_FEW_MIDNIGHTS = 50  # so many times may all be midnight by chance, as in one request

# A row that puts an id farther than this from where the model has it means another
# place. Public venues can be as large as a park, or move as a ferry does.
ELSEWHERE_PRIVATE_KM, _ELSEWHERE_PUBLIC_KM = 1.0, 25.0

# A grid finer than 2 m, so that rounding errors move no point.
_CELLS_IN_A_DEGREE = 2**16
# Tells for (user, POI) pairs whether the model remembers a visit.
Remembers = Callable[[np.ndarray, np.ndarray], np.ndarray]


def describe_by_majority(
    pois: POITable, table: CheckinTable, poi: np.ndarray, order: np.ndarray
) -> POITable:
    """Give each POI its rows' commonest labels and coordinates; ``order`` settles ties."""
    lat, lon = table.coordinates(required=False)
    rows = _typical_rows(poi, lat, lon, order)
    pois = pois.with_coordinates(poi[rows], lat[rows], lon[rows])
    for role in ("category", "name"):
        if role in table:
            label, labels = table.labels(role)
            given = order[label[order] >= 0]
            pair, pairs = pd.factorize(pair_key(poi[given], label[given]))
            owner, label = split_key(pairs)
            best = best_in_group(owner, np.bincount(pair), 1)
            pois = pois.with_labels(role, owner[best], labels[label[best]])
    return pois


def describe_gaps(
    pois: POITable, table: CheckinTable, poi: np.ndarray, rows: np.ndarray
) -> POITable:
    """Fill in what POIs lack from the first of ``rows`` that has it."""

    def first(useful: np.ndarray) -> np.ndarray:
        some = rows[useful[rows]]
        return some[np.unique(poi[some], return_index=True)[1]]

    lat, lon = table.coordinates(required=False)
    known = _certainty(pois.lat[poi], pois.lon[poi])
    for certainty in (1, 2):  # real coordinates replace (0, 0)
        chosen = first((_certainty(lat, lon) == certainty) & (known < certainty))
        pois = pois.with_coordinates(poi[chosen], lat[chosen], lon[chosen])
    for role in ("category", "name"):
        if role in table:
            label, labels = table.labels(role)
            lacking = pd.isna(pois.column(role, poi)) if pois.has(role) else True
            chosen = first((label >= 0) & lacking)
            pois = pois.with_labels(role, poi[chosen], labels[label[chosen]])
    return pois


def refuse_placeholder(table: CheckinTable, poi: np.ndarray, ids: pd.Index) -> None:
    """Refuse Brightkite's id for "no place", which would pass for a popular POI."""
    if ids.inferred_type == "string":
        zeros = ids.str.fullmatch(f"0{{{_PLACEHOLDER_DIGITS},}}")
        bad = np.asarray(zeros, dtype=bool)[poi]
        cure = "Drop these rows, as read_checkins does."
        table.refuse("poi", bad, "is a placeholder, not a place.", cure)


def _certainty(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Return 0 for no coordinates, 1 for (0, 0), which often means none, else 2."""
    return 2 - 2 * np.isnan(lat) - ((lat == 0) & (lon == 0))


def _typical_rows(
    poi: np.ndarray, lat: np.ndarray, lon: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Return, for each POI that has coordinates, the row whose coordinates it gets.

    They are the commonest of those close to its rows' median, so a wrong value that
    is repeated cannot outvote many that jitter.
    """
    certainty = _certainty(lat, lon)
    best = np.ones(poi.max() + 1, dtype=certainty.dtype)
    best[poi[certainty == 2]] = 2
    rows = order[certainty[order] == best[poi[order]]]
    point, _ = pd.factorize(lon[rows] + 1j * lat[rows])
    option, _ = pd.factorize(pair_key(poi[rows], point))
    first = rows[starts_run(np.maximum.accumulate(option))]
    owner = poi[first]
    disputed = rows[np.bincount(owner)[poi[rows]] > 1]
    if not len(disputed):
        return first
    xyz = pd.DataFrame(unit_vectors(lat[disputed], lon[disputed]))
    median = xyz.groupby(poi[disputed]).median().reindex(owner).to_numpy()
    km = np.nan_to_num(distance_km(unit_vectors(lat[first], lon[first]), median))
    closest = pd.Series(km).groupby(owner).transform("min").to_numpy()
    votes = np.bincount(option) * (km <= closest + _SAME_PLACE_KM)
    ranked = np.lexsort((km.round(3), -votes, owner))
    return first[ranked[starts_run(owner[ranked])]]


def with_homes_marked(pois: POITable, table: CheckinTable, poi: np.ndarray) -> POITable:
    """Mark the POIs that any row calls private, or gives the category of a home."""
    marked = table.flags("private")
    if "category" in table:
        label, labels = table.labels("category")
        marked = marked | np.append(is_home(labels), False)[label]
    return pois.with_values("home", poi[marked & ~pois.home[poi]], True)


def lies_beyond(
    km: float, table: CheckinTable, pois: POITable, poi: np.ndarray
) -> np.ndarray:
    """Mark the rows whose coordinates are farther than some km from their POI's."""
    lat, lon = table.coordinates(required=False)
    there_lat, there_lon = pois.lat[poi], pois.lon[poi]
    far = np.abs(lat - there_lat) + np.abs(lon - there_lon) > km / _MOST_KM_IN_A_DEGREE
    if len(rows := far.nonzero()[0]):
        lat, lon = lat[rows], lon[rows]
        sure = np.minimum(_certainty(lat, lon), _certainty(there_lat, there_lon)[rows])
        distance = distance_km(unit_vectors(lat, lon), pois.xyz[poi[rows]])
        far[rows] = (sure == 2) & (distance > km)
    return far


def on_timeline(
    table: CheckinTable, aware: bool, pois: POITable, poi: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the times of `Checkins`, on a timeline that is ``aware`` or not."""
    given, are_instants = table.times
    times = {"time": given, "clock": given}
    if aware or are_instants:
        offset = _utc_offsets(table, aware, pois, poi)
        _warn_of_dates_in_utc(table, offset)
        if not are_instants:
            times["time"] = given - offset
        elif aware:
            times["clock"] = given + offset
        else:
            times = {"time": given + offset, "clock": given + offset, "instant": given}
    if (end := table.ends()) is not None:
        if (is_open := end > given + _LONGEST_VISIT).any():
            problem = (
                f"{is_open.sum():,} visit(s) end more than {_LONGEST_VISIT // DAY} days "
                f"after they start, first {table.row_label(int(is_open.argmax()))}. "
                "They count as still open."
            )
            cure = "Leave such ends empty."
            warn(InputWarning(problem, cure, column=table.name("end")))
            end = np.where(is_open, NO_TIME, end)
        times["end"] = np.where(end == NO_TIME, NO_TIME, end + (times["time"] - given))
        if aware and not are_instants and "utc_offset" not in table:
            # The clocks may change during a stay.
            rows = np.flatnonzero(end != NO_TIME)
            instant = pois.zones(poi[rows]).to_instant(end[rows])
            rows, instant = rows[instant != NO_TIME], instant[instant != NO_TIME]
            times["end"][rows] = np.maximum(instant, times["time"][rows])
    return times


def _warn_of_dates_in_utc(table: CheckinTable, offset: np.ndarray) -> None:
    """Warn of dates that were read as midnight in UTC, and so fall a day early."""
    given, are_instants = table.times
    if are_instants and (offset < 0).sum() > _FEW_MIDNIGHTS and not (given % DAY).any():
        problem = "All times are midnight in UTC, which is the local day before."
        cure = "If they are dates, remove their zone with .dt.tz_localize(None)."
        warn(InputWarning(problem, cure, column=table.name("time")))


def _utc_offsets(
    table: CheckinTable, aware: bool, pois: POITable, poi: np.ndarray
) -> np.ndarray:
    """Return how far each row's local clock is ahead of UTC.

    That comes from the first of these that tells: the row's ``utc_offset``, its POI's
    place, the time column's own zone, and the model's usual one.
    """
    given, are_instants = table.times
    stated = table.utc_offsets()
    offset = np.full(len(given), np.nan) if stated is None else stated

    def fill(guess: bool) -> None:
        rows = np.isnan(offset).nonzero()[0]
        zones = pois.zones(poi[rows], guess=guess)
        convert, sign = (zones.to_clock, 1) if are_instants else (zones.to_instant, -1)
        other = convert(times := given[rows])
        offset[rows] = np.where(other == NO_TIME, np.nan, sign * (other - times))

    fill(guess=False)
    if not np.isnan(offset).any():
        return offset.astype(np.int64)
    column = table.column("time")
    if str(getattr(column.dtype, "tz", "UTC")) != "UTC":
        clock = pd.DatetimeIndex(column).tz_localize(None).as_unit("us").asi8
        offset = np.where(np.isnan(offset), clock - given, offset)
    fill(guess=True)
    table.refuse(
        "time",
        np.isnan(offset) & (aware != are_instants),
        f"has {'a' if are_instants else 'no'} time zone, unlike the fitted times, and "
        "there are no coordinates to convert it by.",
        "Give times of the fitted kind, or add a utc_offset column.",
    )
    return np.nan_to_num(offset).astype(np.int64)


def encode_rows(
    table: CheckinTable,
    user: np.ndarray,
    poi: np.ndarray,
    pois: POITable,
    aware: bool,
    user_columns: Sequence[str],
) -> Rows:
    """Encode the times and other columns of rows whose codes are known."""
    columns = {n: as_attribute(table.column(n)) for n in user_columns if n in table}
    if "session" in table and "session" not in columns:
        label, labels = table.labels("session")  # only their equality matters
        columns["session"] = np.append(pd.util.hash_array(labels) >> 11, np.nan)[label]
    times = on_timeline(table, aware, pois, poi)
    return Rows(Checkins(poi=poi, **times, user_columns=columns), user)


def shuffled_pois(visited: np.ndarray, pois: POITable) -> np.ndarray:
    """Return the POIs' old codes in their new order; ``visited`` is by time.

    Ties between scores go to the lower code, so a code must say nothing of a POI. The
    order is that of a hash of its coordinates, which no other POI or user can change.
    Where those are equal it is by chance, but not by how ids are spelled or rows ordered.
    """
    by_first_visit = pd.unique(np.append(visited, np.lexsort((pois.lon, pois.lat))))
    by_chance = np.random.default_rng(0).permutation(by_first_visit)
    points = pd.DataFrame({"lat": pois.lat, "lon": pois.lon}).fillna(0)
    cells = (points * _CELLS_IN_A_DEGREE).round().astype(np.int64)
    hashed = pd.util.hash_pandas_object(cells, index=False).to_numpy()
    return by_chance[np.argsort(hashed[by_chance], kind="stable")]


def encode_catalogue(
    catalogue: CheckinTable,
    *,
    min_visitors: int,
    max_len: int,
    user_columns: Sequence[str],
) -> Sequences:
    """Return a catalogue's POIs with no user or check-in, as on a model's first day."""
    blank = POITable.blank(Ids.of(catalogue.ids("poi")[1]), min_visitors)
    pois, nobody = apply_catalogue(blank, catalogue), np.empty(0, dtype=np.int64)
    pois = pois.take(shuffled_pois(nobody, pois))
    columns = dict.fromkeys(user_columns, np.empty(0))
    checkins = replace(Checkins.empty(), user_columns=columns)
    return as_sequences(checkins, nobody, pd.Index(nobody), pois, False, max_len)


def encode_for_fit(
    table: CheckinTable,
    catalogue: CheckinTable | None,
    *,
    min_visitors: int,
    max_len: int,
    user_columns: Sequence[str],
    keeps_outsiders: bool = False,
) -> Sequences:
    """Give users and POIs their codes; each row becomes the target of a query.

    Rows that would let an outsider into a private place are left out. A fit that will
    remember no one ``keeps_outsiders``, and only does not count them as visitors there.
    """
    (user, user_ids), (poi, poi_ids) = table.users(), table.ids("poi")
    refuse_placeholder(table, poi, poi_ids)
    (time, aware), (lat, lon) = table.times, table.coordinates(required=False)
    order = np.lexsort((lon, lat, time))
    pois = POITable.blank(Ids.of(poi_ids), min_visitors)
    pois = describe_by_majority(replace(pois, zone=table.zone), table, poi, order)
    far = lies_beyond(ELSEWHERE_PRIVATE_KM, table, pois, poi)
    if catalogue is not None:
        pois = apply_catalogue(pois, catalogue)
        if len(catalogue) > 1 and len(poi_ids) > 1 and not pois.listed[poi].any():
            problem = "None of the check-ins' POIs is in the catalogue."
            cure = "Check that both use the same ids."
            warn(InputWarning(problem, cure, parameter="pois"))
    if not len(pois.located):
        table.check_no_coordinates()
    users = pd.unique(user[order])
    old_codes = shuffled_pois(poi[order], pois)
    user, poi = np.argsort(users)[user], np.argsort(old_codes)[poi]
    pois = pois.take(old_codes)
    pois = replace(pois, count=np.bincount(poi, minlength=len(pois)))
    rows = encode_rows(table, user, poi, pois, aware, user_columns)
    pois = with_homes_marked(pois, table, poi)
    checkins, sizes, place = rows.arranged(len(users), pois)
    X = counted(as_sequences(checkins, sizes, user_ids[users], pois, aware, max_len))
    if len(outsiders := _outsiders(table, far, user, poi)):
        # They must not be what makes the place public.
        insiders = X.without(place[outsiders]).pois
        if keeps_outsiders:
            visitors = np.where(insiders.private, insiders.visitors, X.pois.visitors)
            X = replace(X, pois=replace(X.pois, visitors=visitors))
        else:
            kept = np.ones(len(poi), dtype=bool)
            kept[place[_report_elsewhere(table, outsiders, insiders, poi)]] = False
            X, place = counted(X.keeping(kept)), offsets_of(kept)[place[kept[place]]]
    return replace(X, queries=X.queries_for(place))


def as_sequences(
    checkins: Checkins,
    sizes: np.ndarray,
    users: pd.Index,
    pois: POITable,
    aware: bool,
    max_len: int,
) -> Sequences:
    """Wrap all fitted users' histories, which have the given sizes and no fingerprint yet."""
    offsets = offsets_of(sizes)
    return Sequences(
        **checkins.arrays(),
        offsets=offsets,
        users=users,
        user_codes=np.arange(len(users)),
        aware=aware,
        pois=pois,
        queries=queries_after(offsets),
        encoding=Encoding(max_len),
        fingerprint=0,
    )


def counted(X: Sequences) -> Sequences:
    """Return the sequences with their POIs' counts and their fingerprint."""
    blank = X.pois.with_counts(0 * X.pois.counts)
    X = replace(X, pois=recounted(blank, None, X))
    return replace(X, fingerprint=fingerprint_of(X))


def fingerprint_of(X: Sequences) -> int:
    """Return a checksum of whose check-ins these are, and of what their codes mean."""
    ids = [pd.util.hash_pandas_object(i).to_numpy() for i in (X.pois.ids, X.users)]
    return fingerprint(0, X.poi, X.time, X.pois.count, *ids)


def fingerprint(previous: int, *arrays: np.ndarray) -> int:
    """Extend a checksum by some arrays."""
    for array in arrays:
        previous = zlib.crc32(np.ascontiguousarray(array).data, previous)
    return previous


def encode_for_update(
    table: CheckinTable,
    pois: POITable,
    aware: bool,
    user: np.ndarray,
    user_columns: Sequence[str],
    remembers: Remembers,
) -> tuple[Rows, POITable]:
    """Encode rows to be remembered; new POIs follow the known ones in row order."""
    given, ids = table.ids("poi")
    refuse_placeholder(table, given, ids)
    ids, codes = pois.id_codes.extended(ids, table.describe("poi"))
    if len(ids) > len(pois):
        table.check_no_coordinates()
    poi = codes[given]
    pois = describe_gaps(pois.grown(ids), table, poi, np.arange(len(table)))
    rows = encode_rows(table, user, poi, pois, aware, user_columns)
    marked = with_homes_marked(pois, table, poi)
    far = lies_beyond(ELSEWHERE_PRIVATE_KM, table, pois, poi)
    outsiders = _outsiders(table, far, user, poi)
    if not len(outsiders := outsiders[~remembers(user[outsiders], poi[outsiders])]):
        return rows, marked
    elsewhere = _report_elsewhere(table, outsiders, marked, poi)
    return rows[np.delete(np.arange(len(rows)), elsewhere)], marked


def encode_for_query(
    table: CheckinTable | None,
    pois: POITable,
    aware: bool,
    user: np.ndarray,
    user_columns: Sequence[str],
    remembers: Remembers,
) -> tuple[Rows, POITable]:
    """Encode rows to predict from, leaving the fitted codes as they are.

    A POI is as good as unknown to someone who is not remembered there, if it is private
    or their row puts it elsewhere. So they get back only what their own rows said.
    """
    if not table:
        return Rows(Checkins.empty(), user), pois
    poi = table.codes("poi", pois.id_codes)
    known, code = poi >= 0, np.maximum(poi, 0)
    outside, withheld = known & ~remembers(user, code), np.zeros(len(poi), dtype=bool)
    if outside.any():
        withheld = outside & pois.private[code]
        far = lies_beyond(_ELSEWHERE_PUBLIC_KM, table, pois, code)
        poi[withheld | (outside & far)] = -1
    if len(rows := np.flatnonzero(poi < 0)):
        codes, unknown = _unknown_pois(table, pois, user, rows, code, known, withheld)
        poi[rows] = codes
        pois = pois.with_unknown(unknown)
    return encode_rows(table, user, poi, pois, aware, user_columns), pois


def _unknown_pois(
    table: CheckinTable,
    pois: POITable,
    user: np.ndarray,
    rows: np.ndarray,
    code: np.ndarray,
    known: np.ndarray,
    withheld: np.ndarray,
) -> tuple[np.ndarray, POITable]:
    """Give some rows a POI for each user and id; return their codes, and those POIs.

    A user's first row there describes it, since later ones are the future.
    """
    given = code
    if not known.all():
        table.check_no_coordinates()
        given, ids = table.ids("poi")
    order = np.lexsort((table.times[0][rows], user[rows]))
    keys = pair_key(user[rows], given[rows])[order].tolist()
    firsts: dict[int, int] = {}
    pairs = zip(keys, rows[order].tolist(), strict=True)
    of_row = [firsts.setdefault(key, row) for key, row in pairs]
    first = np.array(list(firsts.values()))
    number = np.empty(len(table), dtype=np.int64)
    number[first], codes = np.arange(len(first)), np.empty(len(rows), dtype=np.int64)
    codes[order] = len(pois) + number[of_row]
    if given is code:
        new = pois.id_codes.values[code[first]]
    else:
        new = pois.id_codes.respelled(ids[given[first]], table.describe("poi"))
    lat, lon = table.coordinates(required=False)
    facts = {"lat": lat[first], "lon": lon[first], "withheld": withheld[first]}
    labels = {r: table.labels_at(r, first) for r in ("category", "name") if r in table}
    return codes, pois.unknown(new, **facts, **labels)


def _outsiders(
    table: CheckinTable, far: np.ndarray, user: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Return the rows that put a POI far away, and are not those of its true visitors.

    A true visitor has a row near it. If one also has it elsewhere, others may too.
    """
    rows = np.flatnonzero(far)
    if not len(rows):
        return rows
    near = ~far & np.isin(poi, poi[rows])
    visits = sorted_distinct(pair_key(user[near], poi[near]))
    by_visitor = is_among(pair_key(user[rows], poi[rows]), visits)
    lat, lon = (degrees[rows].round(3) for degrees in table.coordinates(required=False))
    spot = pair_key(poi[rows], pd.factorize(lon + 1j * lat)[0])
    return rows[~is_among(spot, sorted_distinct(spot[by_visitor]))]


def _report_elsewhere(
    table: CheckinTable, outsiders: np.ndarray, pois: POITable, poi: np.ndarray
) -> np.ndarray:
    """Return the rows to leave out, which would let outsiders into a private place."""
    rows = outsiders[pois.private[poi[outsiders]]]
    if len(rows):
        warning = InputWarning(
            f"Left out {len(rows):,} check-in(s), first {table.row_label(rows[0])}, that "
            "put the id of a private place far from where others have it.",
            "Give each place an id of its own, across all users.",
            column=table.name("poi"),
            row=table.label(rows[0]),
        )
        warn(warning)
    return rows
