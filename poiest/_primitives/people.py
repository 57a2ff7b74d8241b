"""Noticing that a table with no user column may hold several people.

The rows decide first: one person is not in two places at once, and ids recur. Where
they leave it open, the whole words of a column's name do.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from poiest._primitives.geo import distance_km, unit_vectors
from poiest._primitives.text import matches, sample
from poiest._primitives.time import DAY, HOUR, NO_TIME

ONE_PERSON = "me"  # the user of a table that has no user column
MAX_KM_AN_HOUR = 1200  # an airliner with a tailwind
_NEAR_KM = 1
_ENOUGH_STEPS, _SHARES = 20, (0.5, 0.9, 0.99)  # steps and quantiles that compare tracks


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PEOPLE = _words("""
    user uid person people customer client visitor member driver rider guest tourist
    traveler traveller device phone account subject participant employee patient student
    player vehicle individual who
""")
# Stretches of one person's time, which cannot overlap.
_RUNS = _words("session trajectory traj trail trip track segment journey tour route")
# These say nothing of people, even as in ``venue_id`` or ``week_number``.
_THINGS = _words("""
    poi venue place loc location spot category cat address street city state country
    district region zip postal postcode brand checkin visit fix point row index photo
    beer brewery time timestamp date day weekday hour minute second week month year
    zone timezone tz status activity mode type kind class
""")
_FACTS = _words("""
    rate rating score star price cost amount total note comment shout text description
    tag purpose mood weather source provider visibility private privacy post url flavor
    duration offset count target split accuracy acc hacc vacc speed velocity alt
    altitude ele elevation height heading bearing course direction batt battery sat nsat
    satellite hdop vdop pdop valid validity quality signal distance temperature
""")
_ID_WORDS = _words("id uuid identifier no nr num number code key name")
_MEASURING = _words("is has n num number")  # as the first of several words
_KNOWN = _PEOPLE | _RUNS | _THINGS | _FACTS | _ID_WORDS
_KNOWN |= _words("start end local utc created updated first last full of sub is has")

_NO_ID = (
    r"(?i)^(-?\d+[.,]\d+( \S+)?|\d+[-/]\d+[-/]\d.*|\d\d?:\d\d.*|[\[{].*|true|false)$"
)
_LIKE_AN_ID = r"^([A-Za-z]+[-_]?\d{2,}|[0-9a-f-]{12,})$"


class _Name(Enum):
    """What a column's name says of it."""

    PEOPLE = auto()
    RUN = auto()
    ID = auto()  # of something else, or of people
    UNKNOWN = auto()
    FACT = auto()


@dataclass(eq=False)
class Trace:
    """When and where the rows of a table are. Coordinates may be NaN."""

    time: np.ndarray  # microseconds
    lat: np.ndarray
    lon: np.ndarray
    poi: np.ndarray | None = None  # codes, unless the rows are GPS fixes

    @cached_property
    def order(self) -> np.ndarray:
        """The rows that have a time, from the earliest to the latest."""
        order = np.argsort(self.time, kind="stable")
        return order[self.time[order] != NO_TIME]

    def km(self, rows: np.ndarray) -> np.ndarray:
        """Return the distance from each of some rows to the next."""
        xyz = unit_vectors(self.lat[rows], self.lon[rows])
        return distance_km(xyz[:-1], xyz[1:])

    def clashes(self, rows: np.ndarray) -> np.ndarray:
        """Mark the steps from row to row that no one person could take."""
        time, km = self.time[rows], self.km(rows)
        hours = np.diff(time) / HOUR
        clash = km > _NEAR_KM + MAX_KM_AN_HOUR * hours
        if self.poi is not None:
            clash |= np.isnan(km) & (hours == 0) & (np.diff(self.poi[rows]) != 0)
        return clash & (time[1:] % DAY != 0)  # a date alone tells no moment

    @cached_property
    def n_clashes(self) -> int:
        """How often the rows, as one person's, are in two places at once."""
        return int(self.clashes(self.order).sum())

    @property
    def is_crowded(self) -> bool:
        """Whether the rows clash too often for a few wild fixes to explain it."""
        return self.n_clashes >= max(2, len(self.time) / 20)


class Suspects(NamedTuple):
    """The columns that may be the user."""

    likely: list[Any]  # with one of these, the rows are not taken for one person's
    possible: list[Any]  # these are only mentioned to the caller


def find_suspects(
    columns: Iterable[pd.Series], trace: Trace, known_users: pd.Index | None = None
) -> Suspects:
    """Return the names of the columns that may tell people apart, likeliest first.

    >>> frame = pd.DataFrame({"rating": [4, 5, 5], "fahrer": ["a", "b", "a"]})
    >>> trace = Trace(np.arange(3), np.zeros(3), np.zeros(3), poi=np.zeros(3, int))
    >>> find_suspects([frame["rating"], frame["fahrer"]], trace)
    Suspects(likely=['fahrer'], possible=[])
    """
    suspects = Suspects([], [])
    for column in sorted(columns, key=lambda column: _name_of(column).value):
        if not _could_be_ids(column):
            continue
        group, values = pd.factorize(column)
        if len(values) < 2 or _labels_one_track(column, group, trace):
            continue
        if _is_likely(column, group, trace, known_users):
            suspects.likely.append(column.name)
        elif _is_possible(column, group, trace):
            suspects.possible.append(column.name)
    return suspects


def overlapping(time: np.ndarray, group: np.ndarray) -> tuple[int, int] | None:
    """Return two groups of which one has half of its rows before the other ends."""
    spans = pd.Series(time).groupby(group).agg(["min", "median", "max"])
    spans = spans.sort_values(["min", "max"])
    inside = (spans["median"] < spans["max"].cummax().shift()).to_numpy()
    if not inside.any():
        return None
    later = int(inside.argmax())
    return spans["max"].iloc[:later].idxmax(), spans.index[later]


def _is_likely(
    column: pd.Series, group: np.ndarray, trace: Trace, known_users: pd.Index | None
) -> bool:
    name = _name_of(column)
    if name is _Name.PEOPLE:
        return True
    if not _recurs(group):
        return False
    if name is _Name.RUN:
        rows = trace.order[group[trace.order] >= 0]
        return overlapping(trace.time[rows], group[rows]) is not None
    if name is _Name.FACT:
        return _settles_clashes(group, trace) and not _describes_places(group, trace)
    if known_users is not None:
        is_known = column.astype(str).isin(known_users.astype(str))
        if is_known.all():
            return True
    if _describes_places(group, trace):
        return name is _Name.ID and _settles_clashes(group, trace)
    is_number = name is _Name.UNKNOWN and column.dtype.kind != "O"
    return not (is_number and trace.poi is None and _is_along_one_path(group, trace))


def _is_possible(column: pd.Series, group: np.ndarray, trace: Trace) -> bool:
    name, some = _name_of(column), sample(column)
    if name is _Name.FACT:
        like_ids = _recurs(group) and bool(matches(some, _LIKE_AN_ID).all())
        return like_ids and not _describes_places(group, trace)
    if _recurs(group):
        return True
    # Each row may be another person's, unless these are row numbers or prose.
    if column.dtype.kind != "O":
        return name is _Name.ID and not (column.diff().iloc[1:] == 1).all()
    return not matches(some, " ").any()


def _could_be_ids(column: pd.Series) -> bool:
    if column.dtype.kind == "f":
        return bool((column.dropna() % 1 == 0).all())
    if column.dtype.kind != "O" or column.dtype.name == "geometry":
        return column.dtype.kind in "iu"
    given = column.dropna()
    if column.dtype == object and not given.map(pd.api.types.is_hashable).all():
        return False
    return not matches(sample(given), _NO_ID).all()


def _recurs(group: np.ndarray) -> bool:
    return bool(group.max() + 1 < (group >= 0).sum())


def _describes_places(group: np.ndarray, trace: Trace) -> bool:
    """Tell whether each POI has just one value of a column."""
    if trace.poi is None:
        return False
    poi, group = trace.poi[group >= 0], group[group >= 0]
    value = np.zeros(poi.max() + 2, dtype=group.dtype)
    value[poi] = group
    return bool((value[poi] == group)[poi >= 0].all())


def _settles_clashes(group: np.ndarray, trace: Trace) -> bool:
    """Tell whether the rows are often in two places at once, but no group's are."""
    if not trace.is_crowded or 2 * (group.max() + 1) > len(group):
        return False
    rows = trace.order[np.argsort(group[trace.order], kind="stable")]
    within = trace.clashes(rows) & (np.diff(group[rows]) == 0)
    return bool(10 * within.sum() <= trace.n_clashes)


def _is_along_one_path(group: np.ndarray, trace: Trace) -> bool:
    """Tell whether a column changes from one fix to the next, as a reading does."""
    changes = np.diff(group[trace.order]) != 0
    is_far = trace.km(trace.order) > _NEAR_KM
    moved_on = (np.diff(trace.time[trace.order]) > 0) & ~is_far
    return bool((changes & moved_on).sum() >= 0.9 * changes.sum())


def _labels_one_track(column: pd.Series, group: np.ndarray, trace: Trace) -> bool:
    """Tell whether fixes make one smooth track, whatever a column of no known name says.

    The steps from one person's fix to another's are longer than each one's own.
    """
    if trace.poi is not None or _name_of(column) is not _Name.UNKNOWN:
        return False
    rows = trace.order[np.argsort(group[trace.order], kind="stable")]
    within = trace.km(rows)[np.diff(group[rows]) == 0]
    between = trace.km(trace.order)[np.diff(group[trace.order]) != 0]
    if min(len(within), len(between)) < _ENOUGH_STEPS:
        return False
    longer = np.quantile(between, _SHARES) > 2 * np.quantile(within, _SHARES)
    return not longer.any() and _is_along_one_path(group, trace)


def _name_of(column: pd.Series) -> _Name:
    name = re.sub(r"\(.*\)|\[.*\]", "", str(column.name)[:200])
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = [part for word in re.findall(r"[^\W\d_]+", spaced) for part in _parts(word)]
    if len(words) > 1 and words[0] in _MEASURING:
        return _Name.FACT
    if words[-1:] == ["index"] and column.dtype.kind == "O":  # labels, not row numbers
        return _Name.UNKNOWN
    is_id = bool(words) and words[-1] in _ID_WORDS
    while words and words[-1] in _ID_WORDS:
        words.pop()
    last, said = "".join(words[-1:]), set(words)
    if last in _PEOPLE or (said & _PEOPLE and not said & (_RUNS | _THINGS | _FACTS)):
        return _Name.PEOPLE
    if last in _RUNS:
        return _Name.RUN
    if is_id and last not in _THINGS:
        return _Name.ID
    return _Name.FACT if said & (_THINGS | _FACTS) else _Name.UNKNOWN


def _parts(word: str) -> list[str]:
    """Return a word in the singular, or the known words that it runs together.

    >>> _parts("categories"), _parts("userid"), _parts("loyaltynum"), _parts("poster")
    (['category'], ['user', 'id'], ['loyalty', 'num'], ['poster'])
    """
    forms = word, word.removesuffix("s"), re.sub("ies$", "y", word)
    if known := [form for form in forms if form in _KNOWN]:
        return known[:1]
    for cut in range(2, min(len(word) - 1, 12)):
        if word[:cut] in _KNOWN and _KNOWN.issuperset(rest := _parts(word[cut:30])):
            return [word[:cut], *rest]
    if ending := re.fullmatch(r"(.{4,}?)(id|num|number)", word):
        return list(ending.groups())
    return [word]
