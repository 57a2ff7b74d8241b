"""Each user's likeliest POIs in some windows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Shaping
from poiest._engine.ranking import NO_RANKING, Ranker, Ranking, in_order, top_k
from poiest._engine.request_times import CLOCK_SKEW
from poiest._engine.shaping import pick
from poiest._primitives.arrays import offsets_of, pad_runs, pair_key
from poiest._primitives.limits import MAX_K
from poiest._primitives.selection import best_in_group
from poiest._primitives.warn import warn
from poiest._training.net import Net
from poiest.exceptions import InputWarning
from poiest.forecasting._origin import Origin, UserIntensities, in_batches
from poiest.forecasting._unvisited import is_unvisited
from poiest.forecasting._window import Bound, TimeWindows

_RETRIEVED = 20  # retrieval finds at least so many POIs, if they qualify
_FOR_NEWCOMERS, _NEWCOMERS_AT_ONCE = 100, 256


# The queries and POIs of some pairs, and (n_pairs, n_windows) the chances of a visit.
_Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]


def _likeliest(
    pairs: _Pairs, pois: POITable, shaping: Shaping | None, k: int
) -> Ranking:
    """Rank the POIs for each query and window, less those that are shut throughout."""
    query, poi, chance = pairs
    n_windows, chance = chance.shape[1], chance.ravel()
    group = (query[:, None] * n_windows + np.arange(n_windows)).ravel()
    merit = np.where(chance > 0, chance, -np.inf)
    if shaping is None:
        best = best_in_group(group, merit, k)
    else:
        order = np.argsort(group, kind="stable")
        offsets = offsets_of(np.bincount(group))
        item = pad_runs(offsets, order, -1)
        merit = np.append(merit, -np.inf)[item]
        shaping = shaping[np.arange(len(item)) // n_windows]
        best = item[pick(pois, shaping, poi[item // n_windows], merit, k)]
    return Ranking(group[best], poi[best // n_windows], chance[best])


def with_origins(
    origin: Origin,
    queries: Queries,
    windows: TimeWindows,
    horizon: int,
    as_of: Bound | None,
) -> Queries:
    """Tell each query from when it looks ahead, by its own history alone.

    The windows must be in someone's reach. Anyone whose history goes on into them is
    forecast without those rows. Anyone whose history ends more than the horizon before
    them has been silent since.
    """
    X, clocks = origin.X, origin.users_clocks(queries)
    known, last = origin.time_by(clocks), origin.last_seen(queries)
    earliest = known - origin.doubt
    if as_of is not None:
        stated = clocks.on_timeline(*as_of)[clocks.code, 0]
        known, earliest = np.maximum(known, stated), np.maximum(earliest, stated)
    time, is_newer = np.maximum(known, last), last > origin.activity.end
    earliest[is_newer] = np.maximum(earliest, last)[is_newer]
    windows.check(clocks, earliest, time, horizon)
    periods = windows.on_timeline(clocks)
    if (early := periods.first + CLOCK_SKEW < last).any():
        query, index = queries.history()
        later = np.bincount(query, X.time[index] >= periods.first[query], len(queries))
        queries = replace(queries, stop=queries.stop - early * later.astype(np.int64))
        time = np.maximum(known, origin.last_seen(queries))
        warn(
            InputWarning(
                f"{early.sum():,} user(s) have check-ins after the window starts, first "
                f"{X.users[queries.user[early]].tolist()[0]!r}. They are forecast without those.",
                "Check those rows' times, or start later.",
                parameter="start",
            )
        )
    return replace(queries, time=np.maximum(time, periods.last - horizon))


@dataclass(frozen=True)
class VisitQuestion:
    """Which POIs will people visit in these windows?"""

    origin: Origin
    nets: tuple[Net, Net]  # for own places, and for new ones
    newcomer_rate: float  # first visits in a week
    windows: TimeWindows

    def likeliest(self, queries: Queries, k: int | None, at_least: int) -> Ranking:
        """Rank POIs for each query and window, which are numbered in that order."""
        n_windows, pois = len(self.windows), self.origin.X.pois
        plain, parts = replace(queries, shaping=None), []
        for rows, pairs in self._chances(plain, at_least):
            shaping = None if queries.shaping is None else queries.shaping[rows]
            group, poi, chance = _likeliest(pairs, pois, shaping, k or MAX_K)
            query, window = np.divmod(group, n_windows)
            if shaping is not None and k is not None and at_least < len(pois):
                # Shaping may leave a list short, which more of the catalogue can fill.
                short = np.bincount(query, minlength=len(rows)) < k * n_windows
                short &= np.bincount(pairs[0], minlength=len(rows)) >= at_least
                if len(again := rows[short]):
                    more = self.likeliest(
                        queries[again], k, 8 * max(at_least, _RETRIEVED)
                    )
                    asker, step = np.divmod(more.query, n_windows)
                    parts.append((again[asker] * n_windows + step, *more[1:]))
                kept = ~short[query]
                query, window, poi, chance = (
                    a[kept] for a in (query, window, poi, chance)
                )
            parts.append((rows[query] * n_windows + window, poi, chance))
        return Ranking(*in_order([NO_RANKING, *parts]))

    def _chances(
        self, queries: Queries, at_least: int
    ) -> Iterator[tuple[np.ndarray, _Pairs]]:
        """Yield a few rows of the queries at a time, with their chances."""
        for rows, people in in_batches(self.origin, queries, len(self.windows)):
            yield rows, self._of_people(people, at_least)
        rows = np.flatnonzero(queries.length == 0)
        step = _NEWCOMERS_AT_ONCE // (len(self.windows) // 100 + 1)
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            yield some, self._of_newcomers(queries[some], max(at_least, _FOR_NEWCOMERS))

    def _of_people(self, people: UserIntensities, at_least: int) -> _Pairs:
        """Score users' own places, new ones, and those that no one has visited."""
        places, also = people.histories.places, []
        if at_least > _RETRIEVED:
            popular = top_k(Ranker(), people.X, people.queries, at_least)
            also.append(pair_key(popular.query, popular.poi))
        own, (asker, new) = people.own_places(), people.new_places(*also)
        unvisited = is_unvisited(people.X.pois, new)
        query = np.concatenate([places.run[own], asker[~unvisited], asker[unvisited]])
        poi = np.concatenate([places.code[own], new[~unvisited], new[unvisited]])
        periods = self.windows.on_timeline(people.clocks).take(query)
        n = len(poi) - int(unvisited.sum())
        known = people.intensities(query[:n], poi[:n], own_shapes=True)
        each = [(self.nets[0], len(own)), (self.nets[1], n - len(own))]
        chance = known.forecast_each(each, periods.take(slice(n))).probability
        if n < len(poi):
            rest = people.unvisited(query[n:], poi[n:])
            forecast = rest.forecast(None, periods.take(slice(n, None)))
            chance = np.concatenate([chance, forecast.probability])
        return query, poi, chance

    def _of_newcomers(self, queries: Queries, n: int) -> _Pairs:
        """Score popular POIs for the average person, at the hours that suit each."""
        query, poi, _ = top_k(Ranker(), self.origin.X, queries, n)
        popular = self.origin.newcomers(poi, self.newcomer_rate)
        forecast = popular.forecast(None, self.windows.on_timeline(popular.clocks))
        return query, poi, forecast.probability
