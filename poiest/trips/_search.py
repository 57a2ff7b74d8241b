"""Finding the best route: a beam search that inserts one stop at a time.

Every route on the way leads from the start to the end, so its value and its time are
exact. But closing time can make a route possible though none with a stop less is, so
`any_route` also tries routes one by one.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from poiest._primitives.compiled import kernel

_BEAM = 32
_BETWEEN_MEALS = 240  # minutes from one's beginning to the next one's
_MOST_ROUNDS = 20  # of exchanging one stop for another
_HOPELESS = 3.0  # routes that fall so far behind a shorter one are not extended
_MOST_STEPS = 10_000_000  # enough for every route through nine places
_HASHES = np.random.default_rng(0).integers(2**64, size=256, dtype=np.uint64)


class Routes(NamedTuple):
    """Routes of one length, best first."""

    stops: np.ndarray  # (n_routes, n_stops)
    value: np.ndarray
    is_open: np.ndarray  # whether each is at all of its stops while they are open


@dataclass(frozen=True)
class RouteProblem:
    """An orienteering problem on n places, of which the first ``n_via`` are required.

    Times are whole minutes from the start. Tables by minute end with a column that
    holds for all later ones. Row n of ``walk`` and ``move`` is the start, column n the end.
    """

    reward: np.ndarray  # (n, n_minutes) for arriving then
    stay: np.ndarray  # (n, n_minutes) on getting there then, with the wait; 0 if shut
    wait: np.ndarray  # (n, n_minutes) until it opens
    walk: np.ndarray  # (n + 1, n + 1) minutes
    move: np.ndarray  # (n + 1, n + 1) the reward for going from one to the other
    pair: np.ndarray  # (n, n) the reward for having both
    too_soon: np.ndarray  # (n,) the reward for a meal soon after another; 0 if no meal
    groups: np.ndarray  # (n, n_groups) 1 for a member
    most: np.ndarray  # (n_groups,) stops of each group
    n_via: int
    minutes: int

    def hurried(self) -> Self:
        """Return the problem whose best route is the quickest that avoids shut places."""
        reward = np.where(self.stay > 0, -self.stay, 60 * self.reward.clip(max=0) - 1e3)
        nothing = {"pair": 0 * self.pair, "too_soon": 0 * self.too_soon}
        return replace(self, reward=reward, move=-1.0 * self.walk, **nothing)

    def times(self, route: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return when each stop and the end is entered, the stay, and the wait before."""
        arrive, stay, wait = np.zeros((3, len(route) + 1), dtype=np.int64)
        here, now = len(self.reward), 0
        for i, stop in enumerate(route):
            now += self.walk[here, stop]
            minute = min(now, self.stay.shape[1] - 1)
            wait[i] = self.wait[stop, minute]
            arrive[i], stay[i] = now + wait[i], self.stay[stop, minute] - wait[i]
            here, now = stop, arrive[i] + stay[i]
        arrive[-1] = now + self.walk[here, -1]
        return arrive, stay, wait


def best_route(problem: RouteProblem, fewest: int, most: int) -> np.ndarray | None:
    """Return the best route that the beam reaches, with a number of stops in a range."""
    route = _search(problem, max(fewest, problem.n_via), most)
    return None if route is None else _improved(problem, route)


def any_route(problem: RouteProblem, fewest: int, most: int) -> np.ndarray | None:
    """Return a route where `best_route` has none: a quick one, or else the first found."""
    fewest = max(fewest, problem.n_via)
    route = _search(problem.hurried(), fewest, most)
    if route is None:
        route = _depth_first(problem, fewest, most)
    return None if route is None else _improved(problem, route)


def _search(problem: RouteProblem, fewest: int, most: int) -> np.ndarray | None:
    stops = np.empty((1, 0), dtype=np.int64)
    best, best_value = None, -np.inf
    for n_stops in range(1, most + 1):
        routes = _inserted(problem, stops)
        stops = routes.stops
        if not len(stops) or routes.value[0] < best_value - _HOPELESS:
            break
        if n_stops >= fewest and routes.is_open.any():
            first = routes.is_open.argmax()
            if routes.value[first] > best_value:
                best, best_value = stops[first], routes.value[first]
    return best


def _improved(problem: RouteProblem, route: np.ndarray) -> np.ndarray:
    """Take a stop out and put the best one in anywhere, for as long as that gains."""
    value, others = -np.inf, ~np.eye(len(route), dtype=bool)
    for _ in range(_MOST_ROUNDS):
        shorter = np.broadcast_to(route, others.shape)[others].reshape(len(route), -1)
        routes = _inserted(problem, shorter, only_open=True)
        if routes.value[0] <= value + 1e-9:
            break
        route, value = routes.stops[0], routes.value[0]
    return route


def _inserted(
    problem: RouteProblem, stops: np.ndarray, only_open: bool = False
) -> Routes:
    """Return the best routes that have one more stop than one of those given."""
    n_routes, length = stops.shape
    n, via = len(problem.reward), slice(problem.n_via)
    has = np.zeros((n_routes, n), dtype=bool)
    has[np.arange(n_routes)[:, None], stops] = True
    full = has @ problem.groups >= problem.most
    allowed = ~has & (full @ problem.groups.T == 0)
    # The required stops go in first.
    allowed[~has[:, via].all(axis=1), problem.n_via :] = False

    value = np.full((n_routes, n, length + 1), -np.inf)
    is_open = np.zeros(value.shape, dtype=bool)
    tables = problem.reward, problem.stay, problem.walk, problem.move, problem.too_soon
    _try_insertions(stops, allowed, *tables, problem.minutes, value, is_open)
    with_others = has @ problem.pair
    pairs = (with_others * has).sum(axis=1, keepdims=True) / 2 + with_others
    value += pairs[..., None]
    if only_open:
        value[~is_open] = -np.inf

    # A route may turn up once for each of its stops, so more than a beam is taken.
    flat, n_best = value.ravel(), min(4 * _BEAM * (length + 1), value.size)
    best = np.argpartition(-flat, n_best - 1)[:n_best]
    best = best[np.lexsort((best, -flat[best]))]
    best = best[flat[best] > -np.inf]
    parent, new, position = np.unravel_index(best, value.shape)
    longer = np.empty((len(best), length + 1), dtype=np.int64)
    is_new = np.arange(length + 1) == position[:, None]
    longer[is_new], longer[~is_new] = new, stops[parent].ravel()
    kept = _varied(longer)
    return Routes(longer[kept], flat[best[kept]], is_open.ravel()[best[kept]])


def _varied(stops: np.ndarray) -> np.ndarray:
    """Choose distinct routes for the beam: other sets of stops before other orders."""

    def is_first(hashes: np.ndarray) -> np.ndarray:
        first = np.zeros(len(hashes), dtype=bool)
        first[np.unique(hashes, return_index=True)[1]] = True
        return first

    hashes = _HASHES[stops]
    distinct = is_first(hashes @ _HASHES[-stops.shape[1] :])
    new_set = is_first(hashes.sum(axis=1))
    turn = np.append(np.flatnonzero(new_set), np.flatnonzero(distinct & ~new_set))
    return np.sort(turn[:_BEAM])


def _depth_first(problem: RouteProblem, fewest: int, most: int) -> np.ndarray | None:
    """Return the first route that keeps to every limit, if the steps suffice."""
    stay = problem.stay
    if not stay[: problem.n_via].any(axis=1).all():
        return None
    route, now = np.full((2, most + 1), -1)
    length = _try_routes(
        stay,
        problem.walk,
        problem.groups,
        problem.most.copy(),
        np.zeros(len(stay), dtype=bool),
        problem.n_via,
        fewest,
        problem.minutes,
        route,
        now,
    )
    return route[:length] if length else None


@kernel
def _try_routes(
    stay: np.ndarray,
    walk: np.ndarray,
    groups: np.ndarray,
    room: np.ndarray,
    taken: np.ndarray,
    n_via: int,
    fewest: int,
    minutes: int,
    route: np.ndarray,
    now: np.ndarray,
) -> int:
    """Extend and backtrack until ``route`` is whole; return its length, or 0.

    ``room`` is what is left of each group, and ``now[i]`` when the walk to stop i begins.
    """
    n, last_minute, most = len(stay), stay.shape[1] - 1, len(route) - 1
    length, n_missing, now[0] = 0, n_via, 0
    for _ in range(_MOST_STEPS):
        route[length] += 1
        stop, step = route[length], 1
        if stop == n or length == most:  # nothing more to try here: take a stop back
            if length == 0:
                break
            route[length], stop, step = -1, route[length - 1], -1
        else:
            arrive = now[length] + walk[route[length - 1] if length else n, stop]
            now[length + 1] = leave = arrive + stay[stop, min(arrive, last_minute)]
            fits = arrive < leave and leave + walk[stop, n] <= minutes
            fits &= not taken[stop] and (stop < n_via or n_missing < most - length)
            for group in range(len(room)):
                fits &= groups[stop, group] <= room[group]
            if not fits:
                continue
        length, taken[stop] = length + step, step > 0
        n_missing -= step * (stop < n_via)
        for group in range(len(room)):
            room[group] -= step * groups[stop, group]
        if length >= fewest and n_missing == 0:
            return length
    return 0


@kernel
def _try_insertions(
    stops: np.ndarray,
    allowed: np.ndarray,
    reward: np.ndarray,
    stay: np.ndarray,
    walk: np.ndarray,
    move: np.ndarray,
    too_soon: np.ndarray,
    minutes: int,
    value: np.ndarray,
    is_open: np.ndarray,
) -> None:
    """Follow each route with each place at each position; value those that are in time."""
    n, last_minute, length = len(reward), reward.shape[1] - 1, stops.shape[1]
    for route in range(len(stops)):
        for new in range(n):
            if not allowed[route, new]:
                continue
            for position in range(length + 1):
                here, now, total, all_open = n, 0, 0.0, True
                last_meal = -_BETWEEN_MEALS
                for i in range(length + 1):
                    stop = new if i == position else stops[route, i - (i > position)]
                    now += walk[here, stop]
                    minute = min(now, last_minute)
                    total += move[here, stop] + reward[stop, minute]
                    if too_soon[stop]:
                        total += too_soon[stop] * (now - last_meal < _BETWEEN_MEALS)
                        last_meal = now
                    all_open &= stay[stop, minute] > 0
                    here, now = stop, now + stay[stop, minute]
                if now + walk[here, n] <= minutes:
                    value[route, new, position] = total + move[here, n]
                    is_open[route, new, position] = all_open
