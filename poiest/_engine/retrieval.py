"""Retrieving each query's shortlist, and weighing the POIs that are left out of it.

A pool holds the POIs that meet a query's conditions, within reach of its centre. Queries
with the same conditions share one, so it is searched and weighed once.

The POIs that are left out share the chance that the visit is to none of the shortlist,
each by its `log_weight`. So every eligible POI has a probability, and they add up to 1.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import proxy

import numpy as np

from poiest._data.pois import POITable
from poiest._data.sequences import Conditions, Queries, Sequences
from poiest._engine.candidates import Candidates
from poiest._engine.crowd import Crowd
from poiest._engine.eligibility import is_eligible, log_likelihood
from poiest._engine.histories import Histories, Similarity
from poiest._engine.subsets import intersect
from poiest._primitives.arrays import (
    expand_ranges,
    is_among,
    offsets_of,
    pair_key,
    run_offsets,
    sorted_distinct,
    split_key,
)
from poiest._primitives.compiled import kernel
from poiest._primitives.distinct import DistinctInRuns
from poiest._primitives.frozen import per_object
from poiest._primitives.geo import EARTH_RADIUS_KM, km_between
from poiest._primitives.selection import best_labels, log_sum_and_max
from poiest._primitives.time import NO_TIME

_OWN_PLACES = 200
_SIMILAR = 50
_SUCCESSORS = 25
_NEAR_HERE, _NEAR_ANCHOR = 50, 10
_ANCHORS = 3
_MOST_KEPT = 100_000  # centres whose surroundings are remembered
N_POPULAR = 20
GRAVITY_KM = 0.1  # is added to a distance before visitors are divided by it

SHORTEST_LIST = 20  # a shorter one is filled up from farther away
_BY_WEIGHT, _BY_SIMILARITY, _BY_GRAVITY = 400, 50, 50  # POIs taken from a pool
_DEVIATIONS, _NEAREST = 5, 50  # a pool around a point reaches at least this far
_WIDENING = 8
_SUBSETS_KEPT = 8
_SMALL_POOL = 10_000
_PAIRS_AT_ONCE = 2**16  # so that their arrays stay in the processor's cache


class VisitorWeights(NamedTuple):
    """Each POI's weight: its visitors plus one. A private place's visitors do not count."""

    each: np.ndarray  # (n_known + 1,) the last is that of any unknown POI
    logs: np.ndarray
    public: float  # the sum over the public POIs
    logs_of_best: list[float]  # of the POIs with most visitors, best first

    def log_bound(self, n_popular: int) -> float:
        """Return an upper bound on the log weight of any POI outside the n with most visitors."""
        return self.logs_of_best[min(n_popular, len(self.logs_of_best) - 1)]


@per_object
def poi_weights(known: POITable) -> VisitorWeights:
    """Return the weights of the known POIs."""
    each = np.append(known.visitors * known.public + 1.0, 1.0)
    logs = np.log(each[known.most_visitors]).tolist() or [0.0]
    return VisitorWeights(each, np.log(each), each[:-1].sum(where=known.public), logs)


def weight_of(pois: POITable, poi: np.ndarray) -> np.ndarray:
    """Return some POIs' weights."""
    return poi_weights(pois.known).each.take(poi, mode="clip")


def propose(
    pois: POITable, histories: Histories, crowd: Crowd, similarity: Similarity
) -> list[np.ndarray]:
    """Return the (query, POI) keys that each source proposes."""
    places, here = histories.places, histories.last_poi
    everyone, anchors = np.arange(len(here)), histories.anchors
    rank = np.arange(len(anchors)) - histories.anchor_offsets[places.run[anchors]]
    main = anchors[rank < _ANCHORS]
    own = pair_key(places.run, places.code)
    return [
        best_labels(places.offsets, histories.weight, own, _OWN_PLACES),
        _similar(histories, similarity),
        _successors(crowd, here),
        pair_key(everyone[:, None], pois.known.most_visitors[:N_POPULAR]).ravel(),
        popular_near(pois, everyone, here, _NEAR_HERE),
        popular_near(pois, places.run[main], places.code[main], _NEAR_ANCHOR),
    ]


def _similar(histories: Histories, similarity: Similarity) -> np.ndarray:
    """Return the unvisited POIs that share most visitors with each user's places."""
    pairs, places, values = similarity.pairs, histories.places, similarity.values.copy()
    values[pairs.find(places.run, places.code)] = 0
    return best_labels(pairs.offsets, values, pair_key(pairs.run, pairs.code), _SIMILAR)


def _successors(crowd: Crowd, here: np.ndarray) -> np.ndarray:
    query, poi, travellers = crowd.counts.travellers.rows(here)
    offsets = run_offsets(query, len(here))
    return best_labels(offsets, travellers, pair_key(query, poi), _SUCCESSORS)


def popular_near(
    pois: POITable, query: np.ndarray, centre: np.ndarray, n: int
) -> np.ndarray:
    """Propose n of the 3n public POIs nearest to each centre, by visitors over distance."""
    placed = ~np.isnan(pois.lat[centre])
    query, centres = query[placed], centre[placed].tolist()
    kept = _kept_near(pois.known).setdefault(n, {})
    near: dict[int, Any] = {poi: kept.get(poi) for poi in centres}
    if missing := [poi for poi, found in near.items() if found is None]:
        points = pois.xyz.take(np.array(missing), axis=0)
        near.update(zip(missing, _best_near(pois.known, points, n), strict=True))
        if len(kept) < _MOST_KEPT:
            kept.update({poi: near[poi] for poi in missing if poi < pois.n_known})
    rows = np.array([near[poi] for poi in centres], dtype=np.int64, ndmin=2)
    return pair_key(query[:, None], rows).ravel()


@per_object
def _kept_near(known: POITable) -> dict[int, dict[int, np.ndarray]]:
    """Return the cache of what `popular_near` has found around known POIs, by its n."""
    return {}


def _best_near(known: POITable, points: np.ndarray, n: int) -> np.ndarray:
    km, poi = known.spatial.nearest(points, 3 * n)
    score = (known.visitors[poi] + 1) / (km + GRAVITY_KM)
    offsets = np.arange(len(poi) + 1) * poi.shape[1]
    best = best_labels(offsets, score.ravel(), poi.ravel(), n)
    return best.astype(np.int32).reshape(len(poi), min(n, poi.shape[1]))


class Taken(NamedTuple):
    """What some queries take from their pools, and the log weight of what they leave."""

    rows: np.ndarray
    keys: np.ndarray  # (query, POI)
    log_rest: np.ndarray
    log_upper_bound: np.ndarray
    n_eligible: np.ndarray


def has_pool(pois: POITable, conditions: Conditions) -> np.ndarray:
    """Mark the queries whose conditions rule out much of the catalogue."""
    near = np.isfinite(conditions.radius_km) | np.isfinite(conditions.spread_km)
    timed = (conditions.open_at != NO_TIME) & (len(pois) <= _SMALL_POOL)
    return near | conditions.has_subset | timed


class _Members:
    """The POIs of some pools, one after another, and what is known of each."""

    def __init__(
        self, pois: POITable, offsets: np.ndarray, poi: np.ndarray, evidence: np.ndarray
    ) -> None:
        self.entries = DistinctInRuns(offsets, poi)
        self.evidence = evidence  # the log likelihood of the query's point
        self.log_weight = poi_weights(pois.known).logs.take(poi, mode="clip") + evidence
        self.visitors = pois.visitors.take(poi) + 1.0
        self.xyz = pois.xyz.take(poi, axis=0)


@per_object
def _kept_members(known: POITable) -> Callable[[bytes], _Members]:
    """Return a cache of the pools that are just a subset, since apps repeat a ``where``."""
    table = proxy(known)

    def members(subset: bytes) -> _Members:
        poi = np.frombuffer(subset, dtype=np.int64)
        poi = poi[poi < len(table)]
        poi = poi[table.public[poi]]
        return _Members(table, np.array([0, len(poi)]), poi, np.zeros(len(poi)))

    return lru_cache(_SUBSETS_KEPT)(members)


class _Pools(NamedTuple):
    """The pools of some queries."""

    rows: np.ndarray
    of_row: np.ndarray  # each one's pool
    members: _Members


class PoolSearch:
    """Takes the best POIs that are not ``listed`` from the pools of some ``rows``."""

    def __init__(
        self,
        X: Sequences,
        queries: Queries,
        rows: np.ndarray,
        listed: np.ndarray,
        similarity: Similarity | None,
    ) -> None:
        self.X, self.queries, self.similarity = X, queries, similarity
        self.conditions = queries.conditions or Conditions.of(len(queries))
        # A pool holds what a stranger may see. The user's own places can differ.
        line, own = X.visited(queries[rows])
        self.rows, visitor = rows, rows[line]
        keys, eligible = pair_key(visitor, own), is_eligible(X, queries, visitor, own)
        self.listed, self.ruled_out = listed, keys[~eligible]
        personal = keys[eligible & ~X.pois.public[own]]
        self.has_own_pool = np.zeros(len(queries), dtype=bool)
        self.has_own_pool[split_key(personal[~is_among(personal, listed)])[0]] = True
        stop = np.where(self.has_own_pool, queries.stop, queries.start)
        # `_members` applies the subsets.
        others = replace(self.conditions, subset=np.full(len(queries), None))
        self.strangers = replace(queries, stop=stop, conditions=others)

    def __iter__(self) -> Iterator[Taken]:
        """Yield the queries' POIs. A pool with too few is widened, and comes again."""
        rows, radius = self.rows, self.conditions.radius_km
        reach = _reach_km(self.X.pois, self.conditions, rows)
        while len(rows):
            short = []
            for pools in self._pools(rows, reach):
                yield (taken := self._take(pools, reach[pools.rows]))
                short.append(taken.rows[taken.n_eligible < SHORTEST_LIST])
            rows = np.concatenate(short)
            rows = rows[reach[rows] < radius[rows]]
            reach = np.minimum(reach, EARTH_RADIUS_KM) * _WIDENING
            reach = np.minimum(np.where(reach < EARTH_RADIUS_KM, reach, np.inf), radius)

    def _pools(self, rows: np.ndarray, reach: np.ndarray) -> Iterator[_Pools]:
        """Yield the pools of a few queries at a time."""
        if len(rows) == 1 and self._is_just_a_subset(rows[0]):
            subset = self.conditions.subset[rows[0]].astype(np.int64).tobytes()
            yield _Pools(rows, np.array([0]), _kept_members(self.X.pois.known)(subset))
            return
        number: dict[Any, int] = {}
        members: list[np.ndarray] = []
        asked_by, of_row, n_pairs = [], [], 0
        for end, (row, key) in enumerate(zip(rows, self._keys(rows), strict=True), 1):
            if key not in number:
                number[key] = len(members)
                members.append(self._members(row, reach[row]))
                asked_by.append(row)
            of_row.append(number[key])
            n_pairs += len(members[number[key]])
            if end == len(rows) or n_pairs > _PAIRS_AT_ONCE:
                sizes = np.array([len(codes) for codes in members])
                query, poi = np.repeat(asked_by, sizes), np.concatenate(members)
                offsets = offsets_of(sizes)
                if not (kept := is_eligible(self.X, self.strangers, query, poi)).all():
                    offsets = np.flatnonzero(kept).searchsorted(offsets)
                    query, poi = query[kept], poi[kept]
                evidence = log_likelihood(self.X, self.queries, query, poi)
                found = _Members(self.X.pois, offsets, poi, evidence)
                yield _Pools(rows[end - len(of_row) : end], np.array(of_row), found)
                number, members, asked_by, of_row, n_pairs = {}, [], [], [], 0

    def _is_just_a_subset(self, row: int) -> bool:
        """Tell whether a query's pool depends on no point, time or history."""
        asked = self.conditions
        is_placed = min(asked.radius_km[row], asked.spread_km[row]) < np.inf
        is_personal = self.has_own_pool[row] or asked.open_at[row] != NO_TIME
        return asked.has_subset[row] and not (is_placed or is_personal)

    def _keys(self, rows: np.ndarray) -> Iterator[tuple[Any, ...]]:
        """Return a value for each query, which is equal for those that share a pool."""
        columns = [
            map(id, a[rows]) if a.dtype == object else map(bytes, a[rows, None])
            for a in vars(self.conditions).values()
        ]
        return zip(np.where(self.has_own_pool[rows], rows, -1), *columns, strict=True)

    def _members(self, row: int, reach: float) -> np.ndarray:
        """Return POIs that include all within reach that meet a query's conditions."""
        pois, subset = self.X.pois, self.conditions.subset[row]
        more = [np.empty(0, dtype=np.int64)]
        if self.has_own_pool[row]:
            own = self.X.visited(self.strangers[[row]])[1]
            more.append(own[~pois.public[own]])
        if reach < np.inf and not _is_small(subset):
            whole = more[0]
            more.append(pois.known.spatial.within(self.conditions.centre[row], reach))
            if self.conditions.radius_km[row] == np.inf:  # these might be anywhere
                more.append(pois.known.unlocated[pois.public[pois.known.unlocated]])
        elif subset is None:
            whole = np.flatnonzero(pois.public)
        else:
            whole = subset.compress(pois.public.take(subset))
        found = np.concatenate(more)
        return np.append(whole, found if subset is None else intersect(found, subset))

    def _take(self, pools: _Pools, reach: np.ndarray) -> Taken:
        """Take the POIs that weigh most, are most like the user's places, or lie close."""
        X, rows, members = self.X, pools.rows, pools.members
        entries = members.entries
        start, stop = entries.offsets[pools.of_row], entries.offsets[pools.of_row + 1]
        offsets = offsets_of(stop - start)

        def locate(query: np.ndarray, poi: np.ndarray) -> tuple[np.ndarray, ...]:
            """Return which sorted (query, POI) pairs are in these pools, and where.

            That is their line among the rows, their entry, and their place in a list
            that has each line's pool in turn.
            """
            line, index = expand_ranges(*query.searchsorted([rows, rows + 1]))
            entry = entries.find(pools.of_row[line], poi[index])
            line, index, entry = (a[entry >= 0] for a in (line, index, entry))
            return index, line, entry, entry + (offsets[:-1] - start)[line]

        weight, gravity = np.empty((2, offsets[-1]))
        label = np.empty(offsets[-1], dtype=np.int64)
        here = np.full((len(rows), 3), np.nan)
        if self.similarity is not None:
            here = X.pois.xyz.take(X.poi[self.queries.stop[rows] - 1], axis=0)
        of_members = members.log_weight, members.visitors, members.evidence, members.xyz
        results = weight, gravity, label
        _weigh_pools(start, offsets, entries.code, *of_members, here, *results)
        _, line, _, at = locate(*split_key(self.ruled_out))
        n_eligible = stop - start - np.bincount(line, minlength=len(rows))
        at = np.append(at, locate(*split_key(self.listed))[3])
        weight[at] = gravity[at] = -np.inf

        best = [best_labels(offsets, weight, label, _BY_WEIGHT)]
        if self.similarity is not None:
            best.append(best_labels(offsets, gravity, label, _BY_GRAVITY))
            pairs = self.similarity.pairs
            similar, line, entry, at = locate(pairs.run, pairs.code)
            alike = np.log(self.similarity.values[similar]) + members.evidence[entry]
            alike[weight[at] == -np.inf] = -np.inf
            runs = run_offsets(line, len(rows))
            best.append(best_labels(runs, alike, label[at], _BY_SIMILARITY))
        poi, taken = split_key(np.concatenate(best))

        weight[taken] = -np.inf
        rest, largest = log_sum_and_max(offsets, weight)
        bound = np.maximum(largest, self._log_weight_beyond(rows, reach))
        query = rows[offsets.searchsorted(taken, "right") - 1]
        return Taken(rows, pair_key(query, poi), rest, bound, n_eligible)

    def _log_weight_beyond(self, rows: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """Return an upper bound on the log weight of an eligible POI that lies beyond its pool."""
        known, bound = self.X.pois.known, np.full(len(rows), -np.inf)
        cut = reach < self.conditions.radius_km[rows]
        deviations = reach[cut] / self.conditions.spread_km[rows[cut]]
        bound[cut] = poi_weights(known).log_bound(0) - 0.5 * deviations**2
        return bound


@kernel
def _weigh_pools(
    start: np.ndarray,
    offsets: np.ndarray,
    poi: np.ndarray,
    log_weight: np.ndarray,
    visitors: np.ndarray,
    evidence: np.ndarray,
    xyz: np.ndarray,
    here: np.ndarray,
    weight: np.ndarray,
    gravity: np.ndarray,
    label: np.ndarray,
) -> None:
    """List each query's pool, with each POI's log weight and its pull on the user.

    A label is the key of the POI and its place in the list.
    """
    for line in range(len(start)):
        for i in range(offsets[line], offsets[line + 1]):
            entry = start[line] + i - offsets[line]
            weight[i], label[i] = log_weight[entry], poi[entry] << 32 | i
            km = km_between(xyz, entry, here, line)
            gravity[i] = visitors[entry] / (km + GRAVITY_KM)
            if evidence[entry]:
                gravity[i] *= math.exp(evidence[entry])


def _is_small(subset: np.ndarray | None) -> bool:
    """Tell whether reading all of a subset is quicker than a search around a point."""
    return subset is not None and len(subset) <= _SMALL_POOL // 4


def _reach_km(pois: POITable, conditions: Conditions, rows: np.ndarray) -> np.ndarray:
    """Return how far each query's pool reaches from its centre."""
    reach = conditions.radius_km.copy()
    is_small = np.array([_is_small(subset) for subset in conditions.subset[rows]])
    wanted = _DEVIATIONS * conditions.spread_km
    rows = rows[(wanted[rows] < reach[rows]) & ~is_small]
    if len(rows):
        centres = conditions.centre[rows]
        km, _ = pois.known.spatial.nearest(centres, _NEAREST)
        wanted = np.maximum(wanted[rows], km.max(axis=1, initial=0))
        reach[rows] = np.minimum(reach[rows], wanted)
    return reach


class Shortlist(NamedTuple):
    """Sorted (query, POI) pairs, and the weight of each query's other eligible POIs."""

    query: np.ndarray
    poi: np.ndarray
    log_rest: np.ndarray  # the log of the others' summed weight
    log_upper_bound: np.ndarray  # the log of the most that one of them weighs


def log_weight(
    X: Sequences, queries: Queries, query: np.ndarray, poi: np.ndarray
) -> np.ndarray:
    """Weigh (query, POI) pairs by visitors alone, and by the evidence of ``near``."""
    logs = poi_weights(X.pois.known).logs.take(poi, mode="clip")
    return logs + log_likelihood(X, queries, query, poi)


def shortlist(
    X: Sequences,
    queries: Queries,
    proposals: list[np.ndarray],
    similarity: Similarity | None,
    n_popular: int = N_POPULAR,
) -> Shortlist:
    """Keep the eligible proposals, and retrieve more within each query's conditions.

    The proposals include the ``n_popular`` POIs with most visitors, for every query.
    Queries with no history have no ``similarity``.
    """
    keys, n = sorted_distinct(np.concatenate(proposals)), len(queries)
    keys = keys[is_eligible(X, queries, *split_key(keys))]
    query, poi = split_key(keys)
    rest = _eligible_weight(X, queries) - np.bincount(query, weight_of(X.pois, poi), n)
    has_rest, nothing = rest > 0, np.full(n, -np.inf)
    log_rest = np.log(rest, out=nothing.copy(), where=has_rest)
    bound = np.where(has_rest, poi_weights(X.pois.known).log_bound(n_popular), nothing)
    pooled = has_rest & (np.bincount(query, minlength=n) < SHORTEST_LIST)
    if queries.conditions is not None:
        pooled |= has_pool(X.pois, queries.conditions)
    if len(rows := pooled.nonzero()[0]):
        added = [keys]
        for taken in PoolSearch(X, queries, rows, keys, similarity):
            added.append(taken.keys)
            log_rest[taken.rows] = taken.log_rest
            bound[taken.rows] = taken.log_upper_bound
        query, poi = split_key(sorted_distinct(np.concatenate(added)))
    return Shortlist(query, poi, log_rest, bound)


def softmax(
    X: Sequences,
    queries: Queries,
    found: Shortlist,
    logits: np.ndarray,
    rest_logit: np.ndarray | float = 0.0,
    **fields: Any,
) -> Candidates:
    """Turn the logits of a shortlist into log probabilities, for every POI.

    The logit of a POI that is not listed is its `log_weight` plus ``rest_logit``.
    """
    listed = log_sum_and_max(run_offsets(found.query, len(queries)), logits)[0]
    total = np.logaddexp(listed, found.log_rest + rest_logit)
    total[total == -np.inf] = 0  # nothing is eligible
    shift = rest_logit - total

    def score_others(rows: np.ndarray) -> np.ndarray:
        poi = np.arange(len(X.pois))
        distinct = rows[:1] if queries.conditions is None else rows
        weights = [log_weight(X, queries, np.full_like(poi, i), poi) for i in distinct]
        return weights + shift[rows, None]

    return Candidates.of_pairs(
        found.query,
        found.poi,
        logits - total[found.query],
        found.log_upper_bound + shift,
        score_others,
        in_logs=True,
        unvisited=shift,
        **fields,
    )


def _eligible_weight(X: Sequences, queries: Queries) -> np.ndarray:
    """Sum the weight of what may be shown, for queries that allow about all public POIs."""
    pois, (visitor, own) = X.pois, X.visited(queries)
    allowed = ~pois.closed[own]
    if queries.conditions is not None:
        allowed &= ~queries.conditions.exclude_visited[visitor]
    change = weight_of(pois, own) * np.subtract(allowed, pois.public[own], dtype=float)
    return poi_weights(pois.known).public + np.bincount(visitor, change, len(queries))
