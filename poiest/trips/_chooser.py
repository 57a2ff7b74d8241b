"""From all POIs to the few that a route is chosen from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from poiest._data.sequences import Sequences, Shaping
from poiest._engine.crowd import Crowd
from poiest._engine.eligibility import is_eligible
from poiest._engine.shaping import novelty_penalty, pick
from poiest._engine.subsets import column_of
from poiest._primitives.geo import distance_km
from poiest._primitives.time import HOUR, is_weekend
from poiest.trips._places import StopTraits
from poiest.trips._request import SHORTEST_STAY, TripRequest, is_open, open_share
from poiest.trips._training import (
    Ends,
    Outlines,
    TripWeights,
    popular_nearby,
    stop_features,
)
from poiest.trips._trips import TripCounts, walk_km, walk_minutes

_N_SCORED, _N_OPTIONS = 1_000, 40
_SPARE_OF_A_GROUP = 6  # options of one value, beyond the stops that ``max_per`` allows

# In units of the log of a stop's chance:
ROUTINE = -10.0
WELL_KNOWN = (
    0.5  # times the log of the visitors, or the shop next door fills spare time
)


@dataclass(frozen=True)
class Chooser:
    """What a fitted planner knows, put to one request."""

    X: Sequences
    request: TripRequest
    counts: TripCounts
    crowd: Crowd
    places: StopTraits
    weights: TripWeights
    avoid_routine: bool

    def asked_for(self, **changes: Any) -> Self:
        """Return the chooser for a request that differs in some fields."""
        return replace(self, request=replace(self.request, **changes))

    @cached_property
    def qualified(self) -> np.ndarray:
        """The POIs that may be stops at some time, less those in ``via``."""
        request, poi = self.request, np.flatnonzero(~np.isnan(self.X.pois.lat[:]))
        poi = poi[is_eligible(self.X, request.traveller, np.zeros_like(poi), poi)]
        if (excluded := self._shaping.excluded[0]) is not None:
            poi = poi[~np.isin(poi, excluded)]
        poi = poi[~np.isin(poi, [request.start.poi, request.goal.poi, *request.via])]
        # A plan may have time to spare, but not too few stops.
        return poi if request.n_stops else poi[self._routine(poi) > ROUTINE]

    def shortlist(
        self, poi: np.ndarray, with_quickest: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return ``via`` and the most promising of some POIs, with their scores.

        ``with_quickest`` adds those that are the easiest to fit in.
        """
        request = self.request
        poi, openness = self._may_fit(poi)
        quickest = self._quickest(poi, openness) if with_quickest else poi[:0]
        scored = np.union1d(self._worth_scoring(poi, openness), quickest)
        poi = poi[scored]
        score, routine = self._scores(poi), self._routine(poi)
        promise = score + routine + openness[scored]
        if request.clock is not None:
            hours = request.clock[: request.likely_minutes : 60][:6]
            promise += self.timeliness(poi, hours).max(axis=1)
        kept = self._best(poi, promise)
        if request.n_stops is None and len(kept):  # then an average option is worth 0
            score -= np.median(score[kept[: _N_OPTIONS // 2]])
        kept = np.append(kept, np.setdiff1d(scored.searchsorted(quickest), kept))
        score = np.append(np.zeros(len(request.via)), (score + routine)[kept])
        return np.append(request.via, poi[kept]), score

    def groups(self, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (POI, value) 1 where ``max_per`` counts it, and each value's limit."""
        members, most = [], []
        for name, limit in self._shaping.max_per[0] or ():
            column = column_of(self.X.pois, name)
            values = [column.values_of(cell) for cell in column.cell[poi]]
            for value in sorted(set().union(*values)):
                members.append([value in own for own in values])
                most.append(limit)
        groups = np.array(members, float).reshape(len(most), len(poi)).T.copy()
        return groups, np.array(most, float)

    def timeliness(self, poi: np.ndarray, clock: np.ndarray) -> np.ndarray:
        """Return (POI, time) the log of how much likelier than usual a visit is."""
        crowd, pois = self.crowd, self.X.pois
        poi, clock = np.broadcast_arrays(poi[:, None], clock)
        by_hour = crowd.hours.lift(crowd.counts.hourly, pois, poi, clock // HOUR % 24)
        by_day = crowd.weekends.lift(crowd.counts.weekend, pois, poi, is_weekend(clock))
        return by_hour + by_day

    @cached_property
    def ends(self) -> list[Ends]:
        """The start and the goal, as the features read them."""
        spots = self.request.start, self.request.goal
        return [Ends.at(s.xyz[None], np.array([s.poi]), self.X.pois) for s in spots]

    @cached_property
    def _shaping(self) -> Shaping:
        """The request's ``exclude``, ``max_per`` and ``novelty``."""
        nothing = np.full(1, None)
        return self.request.traveller.shaping or Shaping(nothing, nothing, np.zeros(1))

    def _walks(self, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the minutes from the start to each POI, and from there to the end."""
        request, xyz = self.request, self.X.pois.xyz[poi]
        there, on = walk_km(request.start.xyz, xyz), walk_km(xyz, request.goal.xyz)
        on *= request.end is not None
        return walk_minutes(there, request.speed_kmh), walk_minutes(
            on, request.speed_kmh
        )

    def _may_fit(self, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the POIs within reach, and the log of the share of the trip that each is open."""
        pois, request = self.X.pois, self.request
        stay = self.places.stay[self.places.index(poi)]
        if request.clock is not None:  # closing time may cut a stay short
            stay = np.where(pois.hours[poi] < 0, stay, stay.clip(max=SHORTEST_STAY))
        poi = poi[sum(self._walks(poi)) + stay <= request.time_limit]
        if request.clock is None:
            return poi, np.zeros(len(poi))
        share = open_share(pois, poi, request.clock[: request.likely_minutes])
        if request.minutes:  # or else the trip may last until more places open
            poi, share = poi[share > 0], share[share > 0]
        return poi, np.log(share + 1e-6)

    def _quickest(self, poi: np.ndarray, openness: np.ndarray) -> np.ndarray:
        """Return the positions of the quickest stops, and of the quickest first stops."""
        (there, on), clock = self._walks(poi), self.request.clock
        merit = -(there + self.places.stay[self.places.index(poi)] + on)
        quickest = self._best(poi, merit + 10 * openness)
        if clock is None:
            return quickest
        can_be_first = is_open(self.X.pois, poi, clock[there.astype(int)])
        return np.union1d(
            quickest, self._best(poi, np.where(can_be_first, merit, -np.inf))
        )

    def _worth_scoring(self, poi: np.ndarray, openness: np.ndarray) -> np.ndarray:
        """Return the positions of one's own POIs, and of those popular for their detour."""
        if len(poi) <= _N_SCORED:
            return np.arange(len(poi))
        request = self.request
        rule = popular_nearby(self.X.pois, request.start.xyz, request.goal.xyz, poi)
        rule += openness + self._routine(poi)
        own = self.X.has_visited(request.traveller, np.zeros_like(poi), poi)
        most = np.argpartition(np.where(own, -np.inf, -rule), _N_SCORED)[:_N_SCORED]
        return np.append(most, self._best(poi, rule))

    def _scores(self, poi: np.ndarray) -> np.ndarray:
        """Return the log of each POI's chance of being a stop, up to a constant."""
        request = self.request
        start, end = self.ends
        outline = Outlines(start, end, np.array([request.length]), request.traveller)
        features = stop_features(self.X, self.counts, outline, np.zeros_like(poi), poi)
        is_loop = distance_km(start.xyz, end.xyz) == 0
        score = features @ (self.weights.around if is_loop else self.weights.between)
        if request.n_stops is None:
            score += WELL_KNOWN * np.log1p(self.X.pois.visitors[poi])
        if (novelty := self._shaping.novelty) > 0 and len(poi):
            # Popularity acts through several features, so take out what goes with it.
            popular = novelty_penalty(np.ones(1), self.X.pois.visitors[poi])
            popular -= popular.mean()
            slope = popular @ score / max(popular @ popular, 1e-9)
            score -= novelty * max(slope, 0) * popular
        return score

    def _routine(self, poi: np.ndarray) -> np.ndarray:
        """Return what a routine place loses; nothing, if all are such."""
        routine = self.places.routine[self.places.index(poi)] * self.avoid_routine
        return ROUTINE * (routine - routine.min(initial=1))

    def _best(self, poi: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Return the positions of the best scores, within a looser ``max_per``."""
        caps = np.full(1, None)
        if len(poi) > _N_OPTIONS and (max_per := self._shaping.max_per[0]):
            caps[0] = tuple((name, n + _SPARE_OF_A_GROUP) for name, n in max_per)
        looser, merit = replace(self._shaping, max_per=caps), np.array([score], float)
        return pick(self.X.pois, looser, poi[None], merit, _N_OPTIONS)[1]
