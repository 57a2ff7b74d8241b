"""What makes a route good, besides the chances of its stops.

Rewards are in units of the log of a stop's chance.
"""

import numpy as np

from poiest._primitives.time import HOUR
from poiest.trips._chooser import Chooser
from poiest.trips._features import move_features
from poiest.trips._hours import minutes_until, stays_by_minute
from poiest.trips._places import MEAL, NO_KIND
from poiest.trips._request import MAX_MINUTES
from poiest.trips._search import Problem
from poiest.trips._walking import DETOUR_FACTOR, walk_minutes

MOVES = 0.25  # times the log of a move's chance, which mostly sets the order
SAME_KIND = -0.5, 0.0  # for a second stop of a kind, and if it follows the first
SECOND_MEAL, MEAL_AFTER_MEAL = -8.0, -3.0  # the first is divided by the number of stops
CUT_SHORT = 2.0  # times the log of the share of a stay that closing time leaves
SHUT, SHUT_AN_HOUR_LONGER = -20.0, -2.0  # leads the search towards opening time
# Where there is time to fill, and no number of stops:
HOUR_AT_STOPS, HOUR_ON_FOOT = 2.0, -1.0
SAME_KIND_IN_SPARE_TIME = -1.25, -1.0


def problem_of(chooser: Chooser, poi: np.ndarray, score: np.ndarray) -> Problem:
    """Return the task of choosing a route through a shortlist."""
    request, km = chooser.request, chooser.request.legs(chooser.X.pois.xyz[poi])
    walk = walk_minutes(km, request.speed_kmh).astype(np.int64)
    stay, reward = _by_minute(chooser, poi)
    pair, after = _variety(chooser, poi)
    move = MOVES * _moves(chooser, poi, km / DETOUR_FACTOR) + after
    if request.n_stops is None:
        reward += HOUR_AT_STOPS * stay / 60
        move += HOUR_ON_FOOT * walk / 60
    return Problem(
        reward + score[:, None],
        stay,
        walk,
        move,
        pair,
        *chooser.groups(poi),
        n_via=len(request.via),
        minutes=request.time_limit,
    )


def _by_minute(chooser: Chooser, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (POI, minute) the stay and the reward on arriving then."""
    pois, request, clock = chooser.X.pois, chooser.request, chooser.request.clock
    usual = chooser.places.stay[chooser.places.index(poi)]
    if clock is None:
        return usual[:, None], np.zeros((len(poi), 1))
    hours, hour = np.unique(clock // HOUR, return_inverse=True)
    reward = chooser.timeliness(poi, hours * HOUR).astype(float).take(hour, axis=1)
    if (pois.hours[poi] < 0).all():
        return usual[:, None].repeat(len(clock), axis=1), reward
    stay = stays_by_minute(pois, poi, usual, len(request.via), clock)
    wait = minutes_until(stay > 0).clip(max=MAX_MINUTES)
    reward += np.where(
        stay > 0,
        CUT_SHORT * np.log(stay.clip(min=1) / usual[:, None]),
        SHUT + SHUT_AN_HOUR_LONGER * wait / 60,
    )
    return stay, reward


def _variety(chooser: Chooser, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rewards for having two POIs, and for each leg from one to the next.

    Sameness matters less where there are few kinds to choose from, as on a pub crawl.
    """
    request, places = chooser.request, chooser.places
    ends = [request.start.poi, -1 if request.end is None else request.end.poi]
    kind, (start, end) = (places.kind[places.index(p)] for p in (poi, np.array(ends)))
    matters = min((len(np.unique(kind)) - 1) / request.length, 1)
    again, in_a_row = SAME_KIND if request.n_stops else SAME_KIND_IN_SPARE_TIME

    def sameness(a: np.ndarray, b: np.ndarray, meal: float, other: float) -> np.ndarray:
        same = (a[:, None] == b) & (b != NO_KIND)
        return matters * same * np.where(b == MEAL, meal, other)

    pair = sameness(kind, kind, SECOND_MEAL / request.length, again)
    np.fill_diagonal(pair, 0)
    sources, targets = np.append(kind, start), np.append(kind, end)
    return pair, sameness(sources, targets, MEAL_AFTER_MEAL, in_a_row)


def _moves(chooser: Chooser, poi: np.ndarray, km: np.ndarray) -> np.ndarray:
    """Return the log of each leg's chance, less that of a middling one."""
    start, end = chooser.ends
    source, target = np.broadcast_arrays(
        np.append(poi, start.anchor)[:, None], np.append(poi, end.anchor)
    )
    move = move_features(chooser.counts, source, target, km) @ chooser.weights.move
    move -= np.median(move)
    move[:, -1] *= chooser.request.end is not None
    return move
