"""Sums of a person's presence at their places, near a moment that is asked about.

A visit is presence at a place: from its start to its end, or for a short while if it
has none, spread over its day if it has a date alone. Presence is summed near the time of
day asked, on days like the one asked, and with more weight for recent days. Only the days
on which the person was seen count towards a visit's age, so a history keeps its meaning
across gaps.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from poiest._data.sequences import Queries, Sequences
from poiest._engine.histories import falls_on_weekend
from poiest._primitives.compiled import kernel, plain
from poiest._primitives.time import DAY, HOUR, MINUTE, NO_TIME

N_PLACES = 24  # the places weighed for one moment; all others are "somewhere else"
DAWN = 4 * HOUR  # the small hours belong to the day before
CHECKIN = 20 * MINUTE  # the presence of a visit that has no end
LEAST_PRESENCE = 0.05  # hours, added to every total

_MOST_VISITS, _LONGEST_STAY, _MOMENTS_AT_ONCE = 1_500, 14 * DAY, 512
_DAYS = ("any day", "that kind of day", "that weekday")
_WIDTHS = (0.4, 1.2, 3.0, np.inf)  # hours around the time of day
_HALF_LIVES = (1.5, 10.0, 60.0)  # days
_N_WIDTHS, _N_HALF_LIVES = len(_WIDTHS), len(_HALF_LIVES)
_PER_DAYS = _N_WIDTHS * _N_HALF_LIVES

# A place's columns are these hours of presence, four more sums, and four facts.
HOURS = list(product(_DAYS, _WIDTHS, _HALF_LIVES))
_N_SUMS = len(HOURS) + 4
_N_COLUMNS = _N_SUMS + 4
_AFTER_LAST = len(HOURS)  # visits straight after one to the history's last place
_AS_LONG_AFTER = len(HOURS) + 1  # hours, as long after a visit there as the moment is
_AS_LONG_AFTER_NEAR = len(HOURS) + 2  # those of them near the time of day
_DAYS_THERE = len(HOURS) + 3
_VISITS, _AGE_OF_LATEST, _AGE_OF_FIRST, _HOURS_SINCE = range(_N_SUMS, _N_COLUMNS)

# The mixture of shares that chooses the places, and that the network corrects.
USUAL = {
    ("that kind of day", 1.2, 10.0): 0.3,
    ("that kind of day", 1.2, 60.0): 0.25,
    ("any day", 1.2, 10.0): 0.15,
    ("that weekday", 1.2, 60.0): 0.1,
    ("any day", 3.0, 60.0): 0.1,
    ("any day", np.inf, 1.5): 0.05,
    ("any day", np.inf, 60.0): 0.05,
}
USUAL_COLUMNS = np.array([HOURS.index(key) for key in USUAL])
USUAL_WEIGHTS = np.array(list(USUAL.values()), dtype=np.float32)
_LAST_PLACES_SHARE = 0.01  # a floor, so that the last place is nearly always weighed

# These describe a whole history. The last three count its earlier stays at the last place.
_OWN = np.dtype(
    [
        ("days", "f4"),
        ("new", "f4"),  # hours of first visits
        ("new_near", "f4"),  # those of them near the time of day
        ("lasted", "f4"),  # stays that were at least as long as the last one
        ("left_then", "f4"),  # those of them that were no longer
        ("outlasted", "f4"),  # those that would have reached the moment
    ]
)


def _hours_near() -> np.ndarray:
    """Return for each width the weighted hours up to each minute of three days.

    The moment asked is at `_MIDDLE`.
    """
    hours = (np.arange(2 * _MIDDLE) + 0.5 - _MIDDLE) / 60
    weight = np.exp(-0.5 * (((hours + 12) % 24 - 12)[:, None] / _WIDTHS) ** 2)
    return np.vstack([np.zeros(_N_WIDTHS), weight.cumsum(axis=0) / 60])


_MIDDLE = 36 * 60
_HOURS_NEAR = _hours_near()
_DECAY = np.exp2(-np.minimum(np.arange(1_000)[:, None] / _HALF_LIVES, 40))


class Moments(NamedTuple):
    """Questions of the form "where is this person then?", after non-empty histories."""

    start: np.ndarray  # the history is this range of the check-ins
    stop: np.ndarray
    time: np.ndarray
    clock: np.ndarray
    last_end: np.ndarray  # of the history's last visit, as far as it is known
    may_go_on: np.ndarray  # whether that visit may go on after its record stops

    @classmethod
    def of(
        cls, queries: Queries, last_end: np.ndarray, cut_off: np.ndarray | bool
    ) -> Self:
        """Return the moments of timed queries; ``cut_off`` ends may not be real ones."""
        time, clock = np.asarray(queries.time), np.asarray(queries.clock)
        start, may_go_on = queries.latest(_MOST_VISITS).start, last_end == NO_TIME
        return cls(start, queries.stop, time, clock, last_end, may_go_on | cut_off)


class Presence(NamedTuple):
    """The likeliest places at Q moments, and the sums that describe them."""

    place: np.ndarray  # (Q, N_PLACES) among ``X.places``, filled up with -1
    sums: np.ndarray  # (Q, N_PLACES, n_sums), which start with the `HOURS`
    facts: np.ndarray  # (Q, N_PLACES, 4)
    totals: np.ndarray  # (Q, n_sums) over all of the history's places
    own: np.ndarray  # (Q,) with the fields of `_OWN`


def sum_presence(X: Sequences, moments: Moments) -> Iterator[tuple[Moments, Presence]]:
    """Yield some of the moments at a time, in order, with their sums."""
    arrays = X.time, X.clock, X.filled("end"), X.places.entry, X.places.first
    visits = *(plain(array, np.int64) for array in arrays), X.date_only
    row_of = np.full(len(X.places), -1, dtype=np.int32)
    place_of, score = np.empty(_MOST_VISITS, np.int64), np.empty(_MOST_VISITS)
    table = np.zeros((_MOST_VISITS, _N_COLUMNS), dtype=np.float32)
    for first in range(0, len(moments.time), _MOMENTS_AT_ONCE):
        some = Moments(*(array[first : first + _MOMENTS_AT_ONCE] for array in moments))
        n = len(some.time)
        place, own = np.full((n, N_PLACES), -1), np.zeros(n, dtype=_OWN)
        columns = np.zeros((n, N_PLACES, _N_COLUMNS), dtype=np.float32)
        totals = np.zeros((n, _N_SUMS), dtype=np.float32)
        asked, results = np.column_stack(some[:5]), (place, columns, totals, own)
        _sum_for_each(visits, asked, (row_of, place_of, table, score), results)
        sums, facts = columns[:, :, :_N_SUMS], columns[:, :, _N_SUMS:]
        yield some, Presence(place, sums, facts, totals, own)


@kernel
def _sum_for_each(
    visits: tuple[np.ndarray, ...],
    asked: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    results: tuple[np.ndarray, ...],
) -> None:
    """Fill a table with a row for each of a history's places, and keep the best rows."""
    row_of, place_of, table, score = scratch
    place, columns, totals, own = results
    for q in range(len(asked)):
        n = _sum_history(visits, asked[q], row_of, place_of, table, own[q])
        for row in range(n):
            # Each of `_DAYS` includes the narrower ones.
            for column in range(2 * _PER_DAYS - 1, -1, -1):
                table[row, column] += table[row, column + _PER_DAYS]
            for column in range(_N_SUMS):
                totals[q, column] += table[row, column]
        for row in range(n):
            score[row] = 0
            for i, column in enumerate(USUAL_COLUMNS):
                share = table[row, column] / (totals[q, column] + LEAST_PRESENCE)
                score[row] += USUAL_WEIGHTS[i] * share
        score[0] = max(score[0], _LAST_PLACES_SHARE)
        for rank in range(min(n, N_PLACES)):
            best = 0
            for row in range(n):
                if score[row] > score[best]:
                    best = row
            place[q, rank], score[best] = place_of[best], -1
            for column in range(_N_COLUMNS):
                columns[q, rank, column] = table[best, column]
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
    own: np.void,
) -> int:
    """Go back through one history; return how many places it has."""
    time, clock, end, entry, first, date_only = visits
    start, last, at, last_end = asked[0], asked[1] - 1, asked[2], asked[4]
    at_clock, seen = asked[3] - DAWN, max(last_end, time[last])
    n, age, previous_day, earlier = 0, -1, NO_TIME, last
    for i in range(last, start - 1, -1):
        if row_of[entry[i]] < 0:
            row_of[entry[i]], place_of[n] = n, entry[i]
            n += 1
        row, is_latest = table[row_of[entry[i]]], table[row_of[entry[i]], _VISITS] == 0
        left = last_end if i == last else min(end[i], time[i + 1])
        stay = min(max(left, time[i]) - time[i], _LONGEST_STAY)
        begin = clock[i] - DAWN + min(stay - CHECKIN, 0) // 2
        until, hours, hours_near = begin + max(stay, CHECKIN), 0.0, 0.0
        share = 1.0
        if date_only[i] and not stay:
            begin, until, share = clock[i], clock[i] + DAY, CHECKIN / DAY
        while until > begin:  # a day at a time
            day = (until - 1) // DAY
            since = max(begin, day * DAY)
            age, previous_day = age + (day != previous_day), day
            decay = _DECAY[min(age, len(_DECAY) - 1)]
            whole, near = _add_hours(row, day, since, until, at_clock, decay, share)
            hours, hours_near = hours + whole, hours_near + near
            if is_latest:
                row[_AGE_OF_LATEST] = age
                row[_HOURS_SINCE] = max(seen - time[i] - stay, 0) / HOUR
            if is_latest or age != row[_AGE_OF_FIRST]:
                row[_DAYS_THERE] += decay[-1]
            row[_AGE_OF_FIRST], until, is_latest = age, since, False
        row[_VISITS] += 1
        weight = _DECAY[min(age, len(_DECAY) - 1), -1]
        if first[entry[i]] == i:
            own["new"] += hours
            own["new_near"] += hours_near
        if i > start and entry[i - 1] == entry[last]:
            row[_AFTER_LAST] += weight
        earlier = min(earlier, i - 1)
        while earlier >= start and time[earlier] > time[i] + stay // 2 - (at - seen):
            earlier -= 1
        if earlier >= start and entry[earlier] == entry[last]:
            row[_AS_LONG_AFTER] += hours
            row[_AS_LONG_AFTER_NEAR] += hours_near
        longer = stay - (seen - time[last])
        if i < last and entry[i] == entry[last] and longer > -HOUR // 4:
            own["lasted"] += weight
            own["left_then"] += weight * (longer < HOUR // 4)
            own["outlasted"] += weight * (stay > at - time[last])
    own["days"] = age + 1
    return n


@kernel
def _add_hours(
    row: np.ndarray,
    day: int,
    since: int,
    until: int,
    at: int,
    decay: np.ndarray,
    share: float,
) -> tuple[float, float]:
    """Add a share of presence within one day, to the narrowest of `_DAYS` that holds that day.

    Return its decayed hours: all of them, and those near the time of day.
    """
    minute = _MIDDLE - at % DAY // MINUTE
    low = _HOURS_NEAR[minute + (since - day * DAY) // MINUTE]
    high = _HOURS_NEAR[minute + (until - day * DAY) // MINUTE]
    alike = falls_on_weekend(day) == falls_on_weekend(at // DAY)
    column = _PER_DAYS * (alike + ((day - at // DAY) % 7 == 0))
    for w in range(_N_WIDTHS):
        for h in range(_N_HALF_LIVES):
            row[column + w * _N_HALF_LIVES + h] += (high[w] - low[w]) * share * decay[h]
    weight = share * decay[-1]
    return (high[-1] - low[-1]) * weight, (high[1] - low[1]) * weight
