"""From all POIs to the few that a route is chosen from."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from typing import Any, Self

import numpy as np

from poiest._data.privacy import MIN_VISITORS
from poiest._data.sequences import Sequences, Shaping
from poiest._engine.candidates import Reasons
from poiest._engine.crowd import Crowd
from poiest._engine.eligibility import is_eligible, is_unwanted_routine
from poiest._engine.reasons import strongest
from poiest._engine.shaping import novelty_penalty, pick
from poiest._engine.subsets import column_of
from poiest._primitives.geo import distance_km
from poiest._primitives.selection import best_in_group
from poiest._primitives.time import HOUR, is_weekend
from poiest.trips._places import StopTraits, is_landmark, suits_the_hour
from poiest.trips._request import SHORTEST_STAY, Plan, TripRequest, is_open, open_share
from poiest.trips._training import (
    STOP_SIGNALS,
    Ends,
    Outlines,
    TripWeights,
    popular_nearby,
    stop_features,
)
from poiest.trips._trips import TripCounts, walk_km, walk_minutes

_N_SCORED, _N_OPTIONS, _OF_A_KIND = 1_000, 40, 10
_SPARE_OF_A_GROUP = 6  # options of one value, beyond the stops that ``max_per`` allows

# In units of the log of a stop's chance:
ROUTINE = -10.0
WELL_KNOWN = 0.5  # times log visitors, so that spare time is not spent next door
FAR = -2.0  # for each further leg that it takes to get there
NAMELESS = -3.0  # for a place that a plan could not say anything about
WORD = 5.0  # for each word of the query that it matches


@dataclass(frozen=True)
class Chooser:
    """Scores POIs as stops for one request, with what a fitted planner has learned."""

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
        # Routine places may be needed to reach ``n_stops``, but never to fill time.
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
            hours = request.clock[: request.likely_minutes : 60][:12]
            promise += self.timeliness(poi, hours).max(axis=1)
        if self.keeps_customs:  # each hour needs options that suit it
            promise += ROUTINE * ~_best_of_each_kind(self.X.pois.kind[poi], promise)
        # A far place costs the stops that lead there.
        minutes = np.minimum(*self._walks(poi)) if request.end else self._walks(poi)[0]
        n_legs = minutes / 60 * request.speed_kmh / request.longest_leg_km
        promise += FAR * np.maximum(n_legs - 1, 0)
        kept = self._best(poi, promise)
        if request.n_stops is None and len(kept):  # then an average option is worth 0
            score -= np.median(score[kept[: _N_OPTIONS // 2]])
        kept = np.append(kept, np.setdiff1d(scored.searchsorted(quickest), kept))
        score = np.append(np.zeros(len(request.via)), (score + routine)[kept])
        return np.append(request.via, poi[kept]), score

    def groups(self, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which POIs have each value that ``max_per`` limits, and the limits."""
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
        """Return the log of how much likelier than usual a visit is, by POI and time."""
        crowd, pois = self.crowd, self.X.pois
        by_custom = suits_the_hour(pois, poi, clock) * self.keeps_customs
        poi, clock = np.broadcast_arrays(poi[:, None], clock)
        by_hour = crowd.hours.lift(crowd.counts.hourly, pois, poi, clock // HOUR % 24)
        by_day = crowd.weekends.lift(crowd.counts.weekend, pois, poi, is_weekend(clock))
        return by_custom + by_hour + by_day

    @property
    def keeps_customs(self) -> bool:
        """Whether stops keep their kinds' usual hours; not if kinds were asked for."""
        conditions = self.request.traveller.conditions
        is_specific = conditions is not None and conditions.is_specific[0]
        return self.request.clock is not None and not is_specific

    def reasons(self, plan: Plan) -> Reasons:
        """Name what speaks most for each of a plan's stops, against the other options."""
        request, n = self.request, len(plan.poi)
        options, _ = self.shortlist(self.qualified)
        poi = np.append(plan.poi, np.setdiff1d(options, plan.poi))
        terms = self._terms(poi)
        lifts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(n))
        for signal, term in zip(cycle(STOP_SIGNALS), terms.T):
            lifts[signal] += term[:n] - term.mean()
        query = np.zeros(n, dtype=np.int64)
        lifts["your visits"] *= self.X.has_visited(request.traveller, query, plan.poi)
        for signal in "category", "similar places":
            lifts[signal] *= request.traveller.length[0] > 0
        lifts["popularity"] *= self.X.pois.visitors[plan.poi] >= MIN_VISITORS
        if request.clock is not None:
            clock = request.clock[plan.arrive[:n]]
            lifts["the time of day"] = self.timeliness(plan.poi, clock).diagonal()
        reasons = strongest(lifts, {}, otherwise="on the way")
        reasons.text[np.isin(plan.poi, request.via)] = "asked for"
        return reasons

    @cached_property
    def ends(self) -> list[Ends]:
        """The start and the goal, as the features read them."""
        spots = self.request.start, self.request.goal
        return [Ends.at(s.xyz[None], np.array([s.poi]), self.X.pois) for s in spots]

    @cached_property
    def _shaping(self) -> Shaping:
        """The request's ``exclude``, ``max_per`` and ``novelty``."""
        return self.request.traveller.shaping or Shaping.of(1)

    def _walks(self, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the minutes from the start to each POI, and from there to the end."""
        request, xyz = self.request, self.X.pois.xyz[poi]
        there, on = walk_km(request.start.xyz, xyz), walk_km(xyz, request.goal.xyz)
        on *= request.end is not None
        speed = request.speed_kmh
        return walk_minutes(there, speed), walk_minutes(on, speed)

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
        if request.minutes:  # a trip with no duration may last until others open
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
        first = self._best(poi, np.where(can_be_first, merit, -np.inf))
        return np.union1d(quickest, first)

    def _worth_scoring(self, poi: np.ndarray, openness: np.ndarray) -> np.ndarray:
        """Return the positions of the traveller's POIs, and popular ones on the way."""
        if len(poi) <= _N_SCORED:
            return np.arange(len(poi))
        request = self.request
        rule = popular_nearby(self.X.pois, request.start.xyz, request.goal.xyz, poi)
        rule += openness + self._routine(poi)
        own = self.X.has_visited(request.traveller, np.zeros_like(poi), poi)
        most = np.argpartition(np.where(own, -np.inf, -rule), _N_SCORED)[:_N_SCORED]
        return np.append(most, self._best(poi, rule))

    def _terms(self, poi: np.ndarray) -> np.ndarray:
        """Return what each of the `stop_features` adds to the score of each POI."""
        request, (start, end) = self.request, self.ends
        outline = Outlines(start, end, np.array([request.length]), request.traveller)
        features = stop_features(self.X, self.counts, outline, np.zeros_like(poi), poi)
        is_loop = distance_km(start.xyz, end.xyz) == 0
        return features * (self.weights.around if is_loop else self.weights.between)

    def _scores(self, poi: np.ndarray) -> np.ndarray:
        """Return the log of each POI's chance of being a stop, up to a constant."""
        request, score = self.request, self._terms(poi).sum(axis=1)
        score += NAMELESS * self.X.pois.nameless[poi]
        if (matches := self._shaping.matches[0]) is not None:
            score += WORD * matches.among(poi)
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
        """Return each POI's penalty for being routine, relative to the least routine."""
        by_use = self.places.routine[self.places.index(poi)]
        by_purpose = is_unwanted_routine(self.X.pois, self.request.traveller, 0, poi)
        by_purpose &= ~is_landmark(self.X.pois, self.counts, poi)
        # With no public POI, all are one person's.
        if len(self.X.pois.known.most_visitors):
            # A private place that no word describes is likely the traveller's home.
            by_purpose |= self.X.pois.private[poi] & (self.X.pois.kind[poi] < 0)
        routine = np.maximum(by_use, by_purpose) * self.avoid_routine
        return ROUTINE * (routine - routine.min(initial=1))

    def _best(self, poi: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Return the positions of the best scores, within a looser ``max_per``."""
        caps = np.full(1, None)
        if len(poi) > _N_OPTIONS and (max_per := self._shaping.max_per[0]):
            caps[0] = tuple((name, n + _SPARE_OF_A_GROUP) for name, n in max_per)
        looser = replace(self._shaping, max_per=caps, matches=np.full(1, None))
        merit = np.array([score], float)
        return pick(self.X.pois, looser, poi[None], merit, _N_OPTIONS)[1]


def _best_of_each_kind(kind: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Mark the best few POIs of each kind, and all of no known kind."""
    marked = kind < 0
    marked[best_in_group(kind + 1, score, _OF_A_KIND)] = True
    return marked
