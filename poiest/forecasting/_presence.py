"""What a person's own history says about where they are at a moment.

A visit is presence at a place: from its start to its end, or for a short while if it
has none. Presence is summed near the time of day asked, on days like the one asked,
and with more weight for recent days. Only the days on which the person was seen count
towards a visit's age, so a history keeps its meaning across gaps.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import stats

from poiest._data.queries import Queries
from poiest._data.sequences import Sequences
from poiest._engine.histories import falls_on_weekend
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.geo import EARTH_RADIUS_KM
from poiest._primitives.time import DAY, HOUR, MINUTE, NO_TIME, is_weekend

N_PLACES = 24  # that are weighed for one moment; all others are "somewhere else"
DAWN = 4 * HOUR  # the small hours belong to the day before

_MOST_VISITS, _LONGEST_STAY, _CHECKIN = 1_500, 14 * DAY, 20 * MINUTE
_MOMENTS_AT_ONCE = 512
_DAYS = ("any day", "that kind of day", "that weekday")
_WIDTHS = (0.4, 1.2, 3.0, np.inf)  # hours around the time of day
_HALF_LIVES = (1.5, 10.0, 60.0)  # days
_SUMS = list(product(_DAYS, _WIDTHS, _HALF_LIVES))
_N_WIDTHS, _N_HALF_LIVES = len(_WIDTHS), len(_HALF_LIVES)
_PER_DAY = _N_WIDTHS * _N_HALF_LIVES
# A place's columns after the sums of presence.
_AFTER_LAST, _THEN, _THEN_AT_THIS_HOUR, _DAYS_THERE = range(len(_SUMS), len(_SUMS) + 4)
_N_SHARES = len(_SUMS) + 4
_VISITS, _LATEST, _EARLIEST, _HOURS_SINCE = range(_N_SHARES, _N_SHARES + 4)
_N_COLUMNS = _N_SHARES + 4
# A history's own columns.
_NEW, _NEW_AT_THIS_HOUR, _LASTED, _OUTLASTED, _LEFT_THEN, _N_DAYS = range(6)

# The shares that choose the places, and make the forecast that the network corrects.
_PRIOR = {
    ("that kind of day", 1.2, 10.0): 0.3,
    ("that kind of day", 1.2, 60.0): 0.25,
    ("any day", 1.2, 10.0): 0.15,
    ("that weekday", 1.2, 60.0): 0.1,
    ("any day", 3.0, 60.0): 0.1,
    ("any day", np.inf, 1.5): 0.05,
    ("any day", np.inf, 60.0): 0.05,
}
_PRIOR_COLUMNS = np.array([_SUMS.index(name) for name in _PRIOR])
_PRIOR_WEIGHTS = np.array(list(_PRIOR.values()), dtype=np.float32)
_NEARBY_KM = (0.5, 2.0)
_LEAST_SHARE, _LEAST_PRESENCE = 0.005, 0.05


def _time_near() -> np.ndarray:
    """Return for each width the weighted hours up to each minute of three days.

    The moment asked is the middle minute.
    """
    hours = (np.arange(3 * 1440) + 0.5) / 60 - 36
    apart = ((hours + 12) % 24 - 12)[:, None] / _WIDTHS
    weight = stats.norm.pdf(apart) / stats.norm.pdf(0)
    return np.vstack([np.zeros(_N_WIDTHS), weight.cumsum(axis=0) / 60])


_TIME_NEAR = _time_near()
_DECAY = np.exp2(-np.minimum(np.arange(1_000)[:, None] / _HALF_LIVES, 40))


class Moments(NamedTuple):
    """Questions of the form "where is this person then?", after non-empty histories."""

    queries: Queries  # with their times and clocks
    last_end: np.ndarray  # of each history's last visit, as far as it is known

    def take(self, rows: np.ndarray | slice) -> "Moments":
        """Return some of the questions."""
        return Moments(self.queries[rows], self.last_end[rows])


class Evidence(NamedTuple):
    """The places of Q moments, and what a network reads of them."""

    poi: np.ndarray  # (Q, N_PLACES), filled up with -1
    features: np.ndarray  # (Q, N_PLACES, n_features)
    context: np.ndarray  # (Q, n_context)
    prior: np.ndarray  # (Q, N_PLACES + 1) logarithms; the last is somewhere else


def evidence(X: Sequences, moments: Moments) -> Iterator[tuple[slice, Evidence]]:
    """Choose each moment's likeliest places and describe them, some moments at a time."""
    arrays = X.time, X.clock, X.filled("end"), X.places.entry, X.places.first
    visits = tuple(plain(array, np.int64) for array in arrays)
    row_of = np.full(len(X.places), -1, dtype=np.int32)
    for first in range(0, len(moments.queries), _MOMENTS_AT_ONCE):
        some = slice(first, first + _MOMENTS_AT_ONCE)
        part = moments.take(some)
        yield some, _describe(X, part, *_sum_presence(visits, row_of, part))


def _describe(
    X: Sequences,
    moments: Moments,
    place: np.ndarray,
    sums: np.ndarray,
    totals: np.ndarray,
    own: np.ndarray,
) -> Evidence:
    queries, last_end = moments
    real, last = place >= 0, queries.stop - 1
    poi = np.where(real, X.places.code[place], -1)
    shares = sums[:, :, :_N_SHARES] / (totals[:, None] + np.float32(_LEAST_PRESENCE))
    usual = shares[:, :, _PRIOR_COLUMNS] @ _PRIOR_WEIGHTS
    overall = shares[:, :, _SUMS.index(("any day", np.inf, 60.0))]
    xyz = X.pois.xyz[np.where(real, poi, X.poi[last, None])]
    km = _pairwise_km(xyz, np.concatenate([xyz, X.pois.xyz[X.poi[last]][:, None]], 1))
    both = np.stack([usual, overall], axis=2)
    nearby = [(1 + (km[:, :, :-1] / scale) ** 2) ** -2 @ both for scale in _NEARBY_KM]
    rows = np.arange(len(poi))
    anchors = km[:, :, 0], km[rows, :, overall.argmax(axis=1)], km[:, :, -1]
    is_last = poi == X.poi[last, None]
    features = np.concatenate(
        [
            np.log(np.concatenate([shares, both[:, :, :1], *nearby], 2) + _LEAST_SHARE),
            np.log1p(sums[:, :, _N_SHARES:]),
            np.log(np.stack(anchors, axis=2) + 0.1),
            is_last[:, :, None],
        ],
        axis=2,
        dtype=np.float32,
    )
    present = totals[:, [_SUMS.index(("any day", w, 60.0)) for w in (np.inf, 1.2)]]
    new = (own[:, [_NEW, _NEW_AT_THIS_HOUR]] + 0.1) / (present + 0.5)
    covered = usual.sum(axis=1)
    seen = np.maximum(last_end, X.time[last])
    angles = [
        clock % DAY * (2 * np.pi / DAY)
        for clock in (queries.clock, seen + X.clock[last] - X.time[last])
    ]
    context = np.column_stack(
        [
            *np.log(new + _LEAST_SHARE).T,
            covered,
            *np.log(shares.max(axis=1)[:, _PRIOR_COLUMNS] + _LEAST_SHARE).T,
            *np.log1p(totals[:, 1::_N_HALF_LIVES]).T,
            np.log1p(own[:, _N_DAYS]),
            (own[:, _OUTLASTED] + 0.1) / (own[:, _LASTED] + 0.5),
            (own[:, _LEFT_THEN] + 0.1) / (own[:, _LASTED] + 0.5),
            np.log(np.clip((queries.time - seen) / HOUR, 0.05, 28 * 24)),
            np.exp(-np.maximum(queries.time - seen, 0) / (3 * HOUR)),
            np.log1p((seen - X.time[last]) / HOUR),
            last_end == NO_TIME,
            is_weekend(queries.clock - DAWN),
            *np.sin(angles),
            *np.cos(angles),
        ]
    )
    known = (1 - new[:, :1]) * (usual + (1 - covered[:, None]) * overall / 2) * real
    with np.errstate(divide="ignore"):
        prior = np.log(np.column_stack([known, 1 - known.sum(axis=1)]))
    return Evidence(poi, features, context.astype(np.float32), prior.astype(np.float32))


def _pairwise_km(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return chords between each query's points. Without coordinates they are far."""
    chord = np.sqrt(np.maximum(2 - 2 * first @ second.swapaxes(1, 2), 0), dtype="f4")
    return np.nan_to_num(EARTH_RADIUS_KM * chord, nan=100.0, copy=False)


def _sum_presence(
    visits: tuple[np.ndarray, ...], row_of: np.ndarray, moments: Moments
) -> tuple[np.ndarray, ...]:
    """Return the chosen places and their columns, the shares' totals, and own columns."""
    (queries, last_end), n = moments, len(moments.queries)
    place = np.full((n, N_PLACES), -1)
    sums = np.zeros((n, N_PLACES, _N_COLUMNS), dtype=np.float32)
    totals, own = np.zeros((n, _N_SHARES), np.float32), np.zeros((n, 6), np.float32)
    start = queries.latest(_MOST_VISITS).start
    asked = start, queries.stop, queries.time, queries.clock, last_end
    _sum_for_each(
        visits,
        np.column_stack(asked),
        row_of,
        np.empty(_MOST_VISITS, dtype=np.int64),
        np.zeros((_MOST_VISITS, _N_COLUMNS), dtype=np.float32),
        np.empty(_MOST_VISITS, dtype=np.float32),
        (place, sums, totals, own),
    )
    return place, sums, totals, own


@kernel
def _sum_for_each(
    visits: tuple[np.ndarray, ...],
    asked: np.ndarray,
    row_of: np.ndarray,
    place_of: np.ndarray,
    table: np.ndarray,
    score: np.ndarray,
    results: tuple[np.ndarray, ...],
) -> None:
    """Fill ``table`` with a row for each of a history's places, and keep the best."""
    place, sums, totals, own = results
    for q in range(len(asked)):
        n = _sum_history(visits, asked[q], row_of, place_of, table, own[q])
        total = totals[q]
        for row in range(n):
            for column in range(2 * _PER_DAY - 1, -1, -1):
                table[row, column] += table[row, column + _PER_DAY]
            for column in range(_N_SHARES):
                total[column] += table[row, column]
        for row in range(n):
            score[row] = 1e-9 + (row == 0)  # the last place is always weighed
            for i, column in enumerate(_PRIOR_COLUMNS):
                share = table[row, column] / (total[column] + _LEAST_PRESENCE)
                score[row] += _PRIOR_WEIGHTS[i] * share
        score[0] = max(score[0] - 1, 0.01)
        for rank in range(min(n, N_PLACES)):
            best = 0
            for row in range(n):
                if score[row] > score[best]:
                    best = row
            place[q, rank], score[best] = place_of[best], -1
            for column in range(_N_COLUMNS):
                sums[q, rank, column] = table[best, column]
        for row in range(n):
            row_of[place_of[row]] = -1
            for column in range(_N_COLUMNS):
                table[row, column] = 0


@kernel
def _sum_history(
    visits: tuple[np.ndarray, ...],
    asked: np.ndarray,
    row_of: np.ndarray,
    place_of: np.ndarray,
    table: np.ndarray,
    own: np.ndarray,
) -> int:
    """Go back through one history; return how many places it has.

    Presence goes to the narrowest of `_DAYS` that holds its day.
    """
    time, clock, end, entry, first = visits
    start, last, at, at_clock, last_end = (
        asked[0],
        asked[1] - 1,
        asked[2],
        asked[3],
        asked[4],
    )
    day_asked, minute_asked = (
        (at_clock - DAWN) // DAY,
        (at_clock - DAWN) % DAY // MINUTE,
    )
    seen = max(last_end, time[last])
    n, age, previous_day, earlier = 0, -1, NO_TIME, last
    for i in range(last, start - 1, -1):
        if row_of[entry[i]] < 0:
            row_of[entry[i]], place_of[n] = n, entry[i]
            n += 1
        row = table[row_of[entry[i]]]
        left = last_end if i == last else min(end[i], time[i + 1])
        stay = min(max(left, time[i]) - time[i], _LONGEST_STAY)
        begin = clock[i] - DAWN + min(stay - _CHECKIN, 0) // 2
        until, present, at_this_hour = begin + max(stay, _CHECKIN), 0.0, 0.0
        while until > begin:  # a day at a time
            day = (until - 1) // DAY
            since = max(begin, day * DAY)
            age, previous_day = age + (day != previous_day), day
            decay = _DECAY[min(age, len(_DECAY) - 1)]
            low = _TIME_NEAR[(since - day * DAY) // MINUTE - minute_asked + 2160]
            high = _TIME_NEAR[(until - day * DAY) // MINUTE - minute_asked + 2160]
            alike = falls_on_weekend(day) == falls_on_weekend(day_asked)
            column = _PER_DAY * (alike + ((day - day_asked) % 7 == 0))
            for w in range(_N_WIDTHS):
                for h in range(_N_HALF_LIVES):
                    row[column + w * _N_HALF_LIVES + h] += (high[w] - low[w]) * decay[h]
            present += (high[-1] - low[-1]) * decay[-1]
            at_this_hour += (high[1] - low[1]) * decay[-1]
            if row[_VISITS] == 0 and until == begin + max(stay, _CHECKIN):
                row[_LATEST], row[_HOURS_SINCE] = age, (seen - time[i] - stay) / HOUR
                row[_DAYS_THERE] += decay[-1]
            elif age != row[_EARLIEST]:
                row[_DAYS_THERE] += decay[-1]
            row[_EARLIEST], until = age, since
        row[_VISITS] += 1
        weight = _DECAY[min(age, len(_DECAY) - 1), -1]
        if first[entry[i]] == i:
            own[_NEW] += present
            own[_NEW_AT_THIS_HOUR] += at_this_hour
        if i > start and entry[i - 1] == entry[last]:
            row[_AFTER_LAST] += weight
        # Was the person last seen at the same place as now, as long before this visit?
        earlier = min(earlier, i - 1)
        while earlier >= start and time[earlier] > time[i] + stay // 2 - (at - seen):
            earlier -= 1
        if earlier >= start and entry[earlier] == entry[last]:
            row[_THEN] += present
            row[_THEN_AT_THIS_HOUR] += at_this_hour
        if (
            i < last
            and entry[i] == entry[last]
            and stay + HOUR // 4 > seen - time[last]
        ):
            own[_LASTED] += weight
            own[_OUTLASTED] += weight * (stay > at - time[last])
            own[_LEFT_THEN] += weight * (stay - HOUR // 4 < seen - time[last])
    own[_N_DAYS] = age + 1
    return n
