"""Each user's likeliest POIs in some windows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Queries, Sequences, Shaping
from poiest._engine.eligibility import is_eligible
from poiest._engine.ranking import NO_RANKING, Ranker, Ranking, in_order, top_k
from poiest._engine.request_times import CLOCK_SKEW
from poiest._engine.shaping import pick
from poiest._engine.snapshot import Snapshot
from poiest._primitives.arrays import (
    is_among,
    offsets_of,
    pad_runs,
    pair_key,
    rank_in_run,
    split_key,
)
from poiest._primitives.limits import MAX_K
from poiest._primitives.selection import best_in_group
from poiest._primitives.warn import warn
from poiest._training.net import Net
from poiest.exceptions import InputWarning
from poiest.forecasting._intensities import numbered
from poiest.forecasting._origin import (
    UserIntensities,
    in_batches,
    last_seen,
    origins,
    users_clocks,
    visitor_share,
    with_prior,
)
from poiest.forecasting._visit_rates import everyone_in
from poiest.forecasting._window import Bound, TimeWindows

_RETRIEVED = 20  # retrieval finds at least so many POIs, if they qualify
_FOR_NEWCOMERS, _NEWCOMERS_AT_ONCE = 100, 256
# So many POIs are taken before sampling thins out: over all groups, and at least in each.
_SAMPLED, _FEWEST_SAMPLED = 500, 4


# The queries and POIs of some pairs, and (n_pairs, n_windows) the chances of a visit.
_Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]


class _Sample(NamedTuple):
    """A sample of POIs that is scored for everyone, with its importance weights."""

    poi: np.ndarray
    weight: np.ndarray

    def added_to(
        self, X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return some pairs, then the sample's other eligible ones, and their weights."""
        if not len(self.poi):
            return query, poi, np.ones(len(poi))
        asker, i = np.divmod(np.arange(len(queries) * len(self.poi)), len(self.poi))
        more = is_eligible(X, queries, asker, self.poi[i])
        more &= ~is_among(pair_key(asker, self.poi[i]), np.sort(pair_key(query, poi)))
        weight = np.append(np.ones(len(poi)), self.weight[i[more]])
        return np.append(query, asker[more]), np.append(poi, self.poi[i[more]]), weight


_NO_SAMPLE = _Sample(NO_RANKING.poi, NO_RANKING.score)


def _sample_of(pois: POITable, group: np.ndarray) -> _Sample:
    """Take each group's most visited public POIs, then every second, every fourth, ..."""
    poi = np.flatnonzero(pois.public & (group >= 0))
    poi = poi[np.lexsort((-pois.visitors[poi], group[poi]))]
    rank = rank_in_run(group[poi])
    n_first = max(_SAMPLED // max(int(np.sum(rank == 0)), 1), _FEWEST_SAMPLED)
    weight = 2 ** np.log2(1 + rank // n_first).astype(int)
    return _Sample(poi[rank % weight == 0], weight[rank % weight == 0])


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
    known: Snapshot,
    queries: Queries,
    windows: TimeWindows,
    horizon: int,
    as_of: Bound | None,
) -> Queries:
    """Give each query the origin of its forecast, which no other query affects.

    The windows must be in someone's reach. Anyone whose history goes on into them is
    forecast without those rows. Anyone whose history ends more than the horizon before
    them is taken to have made no visit since.
    """
    X, everyone, clocks = known.X, everyone_in(known), users_clocks(known, queries)
    origin, last = origins(known, clocks), last_seen(X, queries)
    end = origin + (everyone.end_ - everyone.origin)
    if as_of is not None:
        stated = clocks.on_timeline(*as_of)[clocks.code, 0]
        origin, end = np.maximum(origin, stated), np.maximum(end, stated)
    earliest = np.where(last > everyone.end_, np.maximum(origin, last), origin)
    windows.check(clocks, earliest, np.maximum(end, last), horizon)
    periods = windows.on_timeline(clocks)
    if (early := periods.first + CLOCK_SKEW < last).any():
        query, index = queries.history()
        later = np.bincount(query, X.time[index] >= periods.first[query], len(queries))
        queries = replace(queries, stop=queries.stop - early * later.astype(np.int64))
        first = X.users[queries.user[early]].tolist()[0]
        problem = (
            f"{early.sum():,} user(s) have check-ins after the window starts, first "
            f"{first!r}. They are forecast without those."
        )
        cure = "Check those rows' times, or start later."
        warn(InputWarning(problem, cure, parameter="start"))
    origin += np.maximum(periods.last - horizon - end, 0)
    return replace(queries, time=np.maximum(origin, last_seen(X, queries)))


@dataclass(frozen=True)
class VisitQuestion:
    """Which POIs will people visit in these windows?"""

    known: Snapshot
    nets: tuple[Net, Net]  # for own places, and for new ones
    newcomer_rate: float  # first visits in a week
    windows: TimeWindows

    def likeliest(self, queries: Queries, k: int | None, at_least: int) -> Ranking:
        """Rank POIs for each query and window, which are numbered in that order."""
        n_windows, pois = len(self.windows), self.known.X.pois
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
                    wider = 8 * max(at_least, _RETRIEVED)
                    more = self.likeliest(queries[again], k, wider)
                    asker, step = np.divmod(more.query, n_windows)
                    parts.append((again[asker] * n_windows + step, *more[1:]))
                kept = ~short[query]
                query, window = query[kept], window[kept]
                poi, chance = poi[kept], chance[kept]
            parts.append((rows[query] * n_windows + window, poi, chance))
        return Ranking(*in_order([NO_RANKING, *parts]))

    def likeliest_groups(
        self, queries: Queries, group: np.ndarray, k: int | None
    ) -> Ranking:
        """Rank groups by the chance of any visit, given each POI's group or -1.

        Visits to different POIs count as independent. The ranking's ``poi`` holds groups.
        """
        pois, parts = self.known.X.pois, [NO_RANKING]
        plain, sample = replace(queries, shaping=None), _sample_of(pois, group)
        for rows, (query, poi, chance) in self._chances(plain, 0, sample):
            counts = group[poi] >= 0
            shaping = queries.shaping
            for i, excluded in enumerate(shaping.excluded[rows] if shaping else ()):
                if excluded is not None:
                    counts &= (query != i) | ~is_among(poi, excluded)
            keys, entry = numbered(pair_key(query, group[poi])[counts])
            none = np.ones((len(keys), len(self.windows)))
            np.multiply.at(none, entry, 1 - chance[counts])
            pairs = *split_key(keys), 1 - none
            asked, poi, chance = _likeliest(pairs, pois, None, k or MAX_K)
            query, window = np.divmod(asked, len(self.windows))
            parts.append(Ranking(rows[query] * len(self.windows) + window, poi, chance))
        return Ranking(*in_order(parts))

    def _chances(
        self, queries: Queries, at_least: int, sample: _Sample = _NO_SAMPLE
    ) -> Iterator[tuple[np.ndarray, _Pairs]]:
        """Yield a few rows of the queries at a time, with their chances."""
        n_windows, n_more = len(self.windows), len(sample.poi)
        for rows, people in in_batches(self.known, queries, n_windows, n_more):
            yield rows, self._of_people(people, at_least, sample)
        rows = np.flatnonzero(queries.length == 0)
        step = max(_NEWCOMERS_AT_ONCE // (n_windows // 100 + n_more // 500 + 1), 1)
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            yield some, self._of_newcomers(queries[some], at_least, sample)

    def _of_people(
        self, people: UserIntensities, at_least: int, sample: _Sample
    ) -> _Pairs:
        """Score users' own places, and new ones."""
        X, places, also = people.X, people.histories.places, []
        if at_least > _RETRIEVED:
            popular = top_k(Ranker(), X, people.queries, at_least)
            also.append(pair_key(popular.query, popular.poi))
        own, (asker, new) = people.own_places(), people.new_places(*also)
        query, poi = np.append(places.run[own], asker), np.append(places.code[own], new)
        query, poi, weight = sample.added_to(X, people.queries, query, poi)
        periods = self.windows.on_timeline(people.clocks).take(query)
        each = [(self.nets[0], len(own)), (self.nets[1], len(poi) - len(own))]
        intensities = people.intensities(query, poi, own_shapes=True)
        chance = intensities.forecast_each(each, periods).probability
        return query, poi, _of_any(chance, weight)

    def _of_newcomers(self, queries: Queries, at_least: int, sample: _Sample) -> _Pairs:
        """Score popular POIs for the average person, at the hours that suit each."""
        known = self.known
        query, poi, _ = top_k(Ranker(), known.X, queries, max(at_least, _FOR_NEWCOMERS))
        query, poi, weight = sample.added_to(known.X, queries, query, poi)
        popular = with_prior(known, poi, self.newcomer_rate * visitor_share(known, poi))
        chance = popular.forecast(None, self.windows).probability
        return query, poi, _of_any(chance, weight)


def _of_any(chance: np.ndarray, n_pois: np.ndarray) -> np.ndarray:
    """Return the chance of a visit to any of so many POIs that are alike."""
    several = n_pois > 1
    chance[several] = 1 - (1 - chance[several]) ** n_pois[several, None]
    return chance
