"""From all POIs to the few that a route is chosen from."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poiest._data.pois import POITable
from poiest._data.queries import Shaping
from poiest._data.sequences import Sequences
from poiest._engine.columns import column_of
from poiest._engine.crowd import Crowd
from poiest._engine.eligibility import is_eligible
from poiest._engine.shaping import novelty_penalty, pick
from poiest._primitives.geo import distance_km
from poiest._primitives.time import HOUR, is_weekend
from poiest.trips._counts import TripCounts
from poiest.trips._features import (
    Ends,
    Outlines,
    move_features,
    popular_nearby,
    stop_features,
)
from poiest.trips._places import Places
from poiest.trips._request import MAX_MINUTES, Spot, TripRequest
from poiest.trips._search import Problem
from poiest.trips._training import Weights
from poiest.trips._trips import MAX_STOPS
from poiest.trips._walking import DETOUR_FACTOR, walk_km, walk_minutes

_N_SCORED, _N_OPTIONS = 5_000, 40
_SPARE_OF_A_GROUP = 6  # options of one value, beyond the stops that ``max_per`` allows
_MINUTES_A_STOP = 75  # with the walk there: a guess at the length of a plan
_SHORTEST_STAY = 15  # minutes before closing time; a stop in ``via`` need only be open

# Rewards, in units of the log of a stop's chance.
MOVES = 0.25  # times the log of a move's chance, which mostly sets the order
SAME_KIND = -0.5
SECOND_MEAL, MEAL_AFTER_MEAL = -8.0, -3.0  # the first is divided by the number of stops
ROUTINE = -10.0
SHUT, SHUT_AN_HOUR_LONGER = -20.0, -2.0  # leads the search towards opening time
# Where there is time to fill, and no number of stops:
HOUR_AT_STOPS, HOUR_ON_FOOT = 2.0, -1.0
SAME_KIND_IN_SPARE_TIME = -1.25
WELL_KNOWN = 0.5  # times the log of the visitors, or the shop next door would fill it


@dataclass(frozen=True)
class Chooser:
    """What a fitted planner knows, put to one request."""

    X: Sequences
    request: TripRequest
    counts: TripCounts
    crowd: Crowd
    places: Places
    weights: Weights
    avoid_routine: bool

    @property
    def end(self) -> Spot:
        """The end or, for a trip that may end anywhere, the start."""
        return self.request.end or self.request.start

    def qualified(self) -> np.ndarray:
        """Return the POIs that may be stops at some time, less those in ``via``."""
        request, poi = self.request, np.flatnonzero(~np.isnan(self.X.pois.lat[:]))
        eligible = is_eligible(self.X, request.traveller, np.zeros_like(poi), poi)
        if (excluded := self.shaping.excluded[0]) is not None:
            eligible &= ~np.isin(poi, excluded)
        taken = np.isin(poi, [request.start.poi, self.end.poi, *request.via])
        poi = poi[eligible & ~taken]
        # A plan may have time to spare, but not too few stops.
        return poi if request.n_stops else poi[self._routine(poi) > ROUTINE]

    @cached_property
    def shaping(self) -> Shaping:
        """The request's ``exclude``, ``max_per`` and ``novelty``."""
        nothing = np.full(1, None)
        return self.request.traveller.shaping or Shaping(nothing, nothing, np.zeros(1))

    def groups(self, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (POI, value) 1 where ``max_per`` counts it, and each value's limit."""
        members, most = [], []
        for name, limit in self.shaping.max_per[0] or ():
            column = column_of(self.X.pois, name)
            values = [column.values_of(cell) for cell in column.cell[poi]]
            for value in sorted(set().union(*values)):
                members.append([value in own for own in values])
                most.append(limit)
        return np.array(members, float).reshape(len(most), len(poi)).T, np.array(most)

    def shortlist(self, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ``via`` and the most promising of some POIs, with their scores."""
        request, pois = self.request, self.X.pois
        poi = poi[self._may_fit(poi)]
        if len(poi) > _N_SCORED:
            rule = popular_nearby(pois, request.start.xyz, self.end.xyz, poi)
            own = self.X.has_visited(request.traveller, np.zeros_like(poi), poi)
            most = np.argpartition(np.where(own, -np.inf, -rule), _N_SCORED)[:_N_SCORED]
            poi = poi[np.union1d(most, self._best(poi, rule, _N_OPTIONS))]
        score, routine = self._scores(poi), self._routine(poi)
        promise = score + routine
        if request.clock is not None:
            promise += self._timeliness(poi, request.clock[::60][:6]).max(axis=1)
        kept = self._best(poi, promise, _N_OPTIONS)
        if request.n_stops is None and len(kept):  # then an average option is worth 0
            score -= np.median(score[kept[: _N_OPTIONS // 2]])
        elif request.minutes is not None or request.clock is not None:
            quickest = self._best(poi, -self._least_minutes(poi), MAX_STOPS)
            kept = np.append(kept, np.setdiff1d(quickest, kept))
        score = np.append(np.zeros(len(request.via)), (score + routine)[kept])
        return np.append(request.via, poi[kept]), score

    def problem(self, poi: np.ndarray, score: np.ndarray) -> Problem:
        """Return the task of choosing a route through a shortlist."""
        request, km = self.request, self.legs(poi)
        walk = walk_minutes(km, request.speed_kmh).astype(np.int64)
        stay, reward = self._by_minute(poi)
        move = MOVES * self._moves(poi, km / DETOUR_FACTOR)
        if request.n_stops is None:
            reward += HOUR_AT_STOPS * stay / 60
            move += HOUR_ON_FOOT * walk / 60
        same_kind, both_meals = self._sameness(poi)
        pair = same_kind * (SAME_KIND if request.n_stops else SAME_KIND_IN_SPARE_TIME)
        pair += both_meals * SECOND_MEAL / self._length
        move[:-1, :-1] += MEAL_AFTER_MEAL * both_meals
        return Problem(
            reward + score[:, None],
            stay,
            walk,
            move,
            pair,
            *self.groups(poi),
            n_via=len(request.via),
            minutes=self.minutes,
        )

    @property
    def minutes(self) -> int:
        """The longest that the trip may take."""
        if self.request.minutes is not None:
            return self.request.minutes
        return 2**62 if self.request.clock is None else MAX_MINUTES

    def legs(self, poi: np.ndarray) -> np.ndarray:
        """Return the km from POIs and then the start, to POIs and then the end."""
        xyz = self.X.pois.xyz[poi]
        sources = np.vstack([xyz, self.request.start.xyz])
        km = walk_km(sources[:, None], np.vstack([xyz, self.end.xyz]))
        km[:, -1] *= self.request.end is not None
        return km

    @property
    def _length(self) -> float:
        """The number of stops, or a guess at it."""
        return self.request.n_stops or max(self.minutes / _MINUTES_A_STOP, 1)

    def _sameness(self, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (POI, POI) how much it matters that both share a category, or are meals.

        It matters less where there are few kinds to choose from, as on a pub crawl.
        """
        pois, meal = self.X.pois, self.places.serves_meals[self.places.index(poi)]
        kind = np.where(meal, len(pois.categories), pois.category[poi])
        same = (kind[:, None] == kind) & (kind >= 0) & ~np.eye(len(poi), dtype=bool)
        same = same * min((len(np.unique(kind)) - 1) / self._length, 1)
        return same * ~meal, same * meal

    @cached_property
    def _ends(self) -> list[Ends]:
        spots = self.request.start, self.end
        return [Ends.at(s.xyz[None], np.array([s.poi]), self.X.pois) for s in spots]

    def _scores(self, poi: np.ndarray) -> np.ndarray:
        """Return the log of each POI's chance of being a stop, up to a constant."""
        request = self.request
        start, end = self._ends
        outline = Outlines(start, end, np.array([self._length]), request.traveller)
        features = stop_features(self.X, self.counts, outline, np.zeros_like(poi), poi)
        is_loop = distance_km(request.start.xyz, self.end.xyz) == 0
        score = features @ (self.weights.around if is_loop else self.weights.between)
        if request.n_stops is None:
            score += WELL_KNOWN * np.log1p(self.X.pois.visitors[poi])
        if (novelty := self.shaping.novelty) > 0 and len(poi):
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

    def _timeliness(self, poi: np.ndarray, clock: np.ndarray) -> np.ndarray:
        """Return (POI, time) the log of how much likelier than usual a visit is."""
        crowd, pois = self.crowd, self.X.pois
        poi, clock = np.broadcast_arrays(poi[:, None], clock)
        by_hour = crowd.hours.lift(crowd.counts.hourly, pois, poi, clock // HOUR % 24)
        by_day = crowd.weekends.lift(crowd.counts.weekend, pois, poi, is_weekend(clock))
        return by_hour + by_day

    def _least_minutes(self, poi: np.ndarray) -> np.ndarray:
        """Return how long a trip takes with each POI as its one stop."""
        request, xyz = self.request, self.X.pois.xyz[poi]
        km = walk_km(request.start.xyz, xyz)
        if request.end is not None:
            km += walk_km(xyz, request.end.xyz)
        return km / request.speed_kmh * 60 + self.places.stay[self.places.index(poi)]

    def _may_fit(self, poi: np.ndarray) -> np.ndarray:
        """Mark the POIs that are within reach, and open at some time."""
        pois, clock = self.X.pois, self.request.clock
        fits = self._least_minutes(poi) <= self.minutes
        if clock is not None and len(pois.schedules):
            span = np.array([clock.min(), clock.max()])
            opens = pois.schedules.open_minutes(np.arange(len(pois.schedules)), span)
            fits &= np.append(opens[:, 0] > 0, True)[pois.hours[poi]]
        return fits

    def _best(self, poi: np.ndarray, score: np.ndarray, n: int) -> np.ndarray:
        """Return the positions of the n best scores, within a looser ``max_per``."""
        caps = np.full(1, None)
        caps[0] = tuple(
            (name, most + _SPARE_OF_A_GROUP)
            for name, most in self.shaping.max_per[0] or ()
        )
        looser = replace(self.shaping, max_per=caps)
        return pick(self.X.pois, looser, poi[None], np.array([score], float), n)[1]

    def _by_minute(self, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (POI, minute) the stay and the reward on arriving then."""
        pois, clock = self.X.pois, self.request.clock
        usual = self.places.stay[self.places.index(poi)][:, None]
        if clock is None:
            return usual, np.zeros(usual.shape)
        hours, hour = np.unique(clock // HOUR, return_inverse=True)
        reward = self._timeliness(poi, hours * HOUR).astype(float)[:, hour]
        stay = usual.repeat(len(clock), axis=1)
        if len(timed := np.flatnonzero(pois.hours[poi] >= 0)):
            is_open = _is_open(pois, poi[timed], clock)
            cut = np.minimum(usual[timed], _minutes_until(~is_open))
            least = np.minimum(usual[timed], _SHORTEST_STAY)
            cut[(cut < least) & (timed >= len(self.request.via))[:, None]] = 0
            wait = _minutes_until(cut > 0).clip(max=MAX_MINUTES)
            reward[timed] += np.where(
                cut > 0,
                2 * np.log(cut.clip(min=1) / usual[timed]),
                SHUT + SHUT_AN_HOUR_LONGER * wait / 60,
            )
            stay[timed] = cut
        return stay, np.ascontiguousarray(reward)

    def _moves(self, poi: np.ndarray, km: np.ndarray) -> np.ndarray:
        """Return the rewards of the `legs`, of which a middling one is 0."""
        start, end = self._ends
        source, target = np.broadcast_arrays(
            np.append(poi, start.anchor)[:, None], np.append(poi, end.anchor)
        )
        move = move_features(self.counts, source, target, km) @ self.weights.move
        move -= np.median(move)
        move[:, -1] *= self.request.end is not None
        return move


def _is_open(pois: POITable, poi: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Tell (POI, time) whether POIs that have opening hours are open."""
    codes, which = np.unique(pois.hours[poi], return_inverse=True)
    is_open = pois.schedules.is_open(
        codes.repeat(len(clock)), np.tile(clock, len(codes))
    )
    return is_open.reshape(len(codes), -1)[which]


def _minutes_until(marked: np.ndarray) -> np.ndarray:
    """Return for each column the distance to the next that is marked in its row."""
    minute = np.arange(marked.shape[1])
    when = np.where(marked, minute, 2**31)
    return np.minimum.accumulate(when[:, ::-1], axis=1)[:, ::-1] - minute
