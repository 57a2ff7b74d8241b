"""From the caller's ids and times to codes on one timeline."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from poiest._data.catalogue import apply_catalogue, as_attribute
from poiest._data.checkins import Checkins
from poiest._data.description import (
    describe_by_majority,
    describe_gaps,
    lies_beyond,
    refuse_placeholder,
    with_homes_marked,
)
from poiest._data.pois import POITable
from poiest._data.rows import Rows
from poiest._data.sequences import Encoding, Sequences, queries_after, recounted
from poiest._data.table import CheckinTable
from poiest._data.timeline import on_timeline
from poiest._primitives.arrays import is_among, offsets_of, pair_key, sorted_distinct
from poiest._primitives.ids import Ids
from poiest._primitives.warn import warn
from poiest.exceptions import InputWarning

# A row that puts an id farther than this from where the model has it means another
# place. Public venues can be as large as a park, or move as a ferry does.
ELSEWHERE_PRIVATE_KM, _ELSEWHERE_PUBLIC_KM = 1.0, 25.0

_CELLS_IN_A_DEGREE = 2**16  # of under 2 m, so that rounding errors move no point
# Tells for (user, POI) pairs whether the model remembers a visit.
Remembers = Callable[[np.ndarray, np.ndarray], np.ndarray]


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
    pois = describe_by_majority(pois, table, poi, order)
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
    offsets = offsets_of(sizes)
    X = Sequences(
        **checkins.arrays(),
        offsets=offsets,
        users=user_ids[users],
        user_codes=np.arange(len(users)),
        aware=aware,
        pois=pois,
        queries=queries_after(offsets),
        encoding=Encoding(max_len),
        fingerprint=0,
    )
    X = counted(X)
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
        poi[
            withheld | (outside & lies_beyond(_ELSEWHERE_PUBLIC_KM, table, pois, code))
        ] = -1
    if len(rows := np.flatnonzero(poi < 0)):
        poi[rows], unknown = _unknown_pois(
            table, pois, user, rows, code, known, withheld
        )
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
    of_row = [
        firsts.setdefault(*item)
        for item in zip(keys, rows[order].tolist(), strict=True)
    ]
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
    """Return the rows that are far from a POI, and that none of its visitors explains.

    A visitor has a row near it. Where one also has it elsewhere, others may too.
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
