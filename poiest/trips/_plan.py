"""A plan for a request, or the limit that stands in its way.

Rewards are in units of the log of a stop's chance.
"""

import numpy as np

from poiest._primitives.geo import distance_km
from poiest._primitives.limits import MAX_STOPS
from poiest._primitives.time import HOUR, spell_time
from poiest._primitives.warn import warn
from poiest.exceptions import Argument, InputError, InputWarning, Text
from poiest.trips._chooser import Chooser
from poiest.trips._places import MEAL, NO_KIND, variety_of
from poiest.trips._request import (
    LONGEST_WAIT,
    MAX_MINUTES,
    Plan,
    TripRequest,
    minutes_until,
    stays_by_minute,
)
from poiest.trips._search import RouteProblem, any_route, best_route
from poiest.trips._training import move_features
from poiest.trips._trips import DETOUR_FACTOR, walk_minutes

MOVES = 0.25  # times the log of a move's chance, which mostly sets the order
SAME_KIND = -0.5, 0.0  # for two stops of one kind, and more if they are in a row
SECOND_MEAL = -8.0  # divided by the number of stops
MEAL_TOO_SOON = -10.0  # replaces SECOND_MEAL where the time of day is known
MEAL_AFTER_MEAL, FOOD_AFTER_FOOD, HOUR_WAITED = -3.0, -1.0, -3.0
KM_TOO_FAR = -1.0  # for each km beyond an easy leg
TOO_LONG = -50.0  # for a leg beyond the longest, and again for each km beyond
CUT_SHORT = 2.0  # times the log of the share of a stay that closing time leaves
SHUT, SHUT_AN_HOUR_LONGER = -20.0, -2.0  # leads the search towards opening time
# Where there is time to fill, and no number of stops:
HOUR_AT_STOPS, HOUR_ON_FOOT = 2.0, -1.0
SAME_KIND_IN_SPARE_TIME = -1.25, -1.0


def problem_of(chooser: Chooser, poi: np.ndarray, score: np.ndarray) -> RouteProblem:
    """Return the task of choosing a route through a shortlist."""
    request, km = chooser.request, chooser.request.legs(chooser.X.pois.xyz[poi])
    walk = walk_minutes(km, request.speed_kmh).astype(np.int64)
    stay, reward, wait = _by_minute(chooser, poi)
    pair, after = _variety(chooser, poi)
    move = MOVES * _moves(chooser, poi, km / DETOUR_FACTOR) + after
    excess = np.maximum(km - request.longest_leg_km, 0)
    move += KM_TOO_FAR * np.maximum(km - request.easy_leg_km, 0)
    move += TOO_LONG * (excess + (excess > 0))
    if request.n_stops is None:
        reward += HOUR_AT_STOPS * stay / 60
        move += HOUR_ON_FOOT * walk / 60
    is_meal = variety_of(chooser.X.pois, poi) == MEAL
    return RouteProblem(
        reward + score[:, None],
        wait + stay,
        wait,
        walk,
        move,
        pair,
        MEAL_TOO_SOON * is_meal * chooser.keeps_customs,
        *chooser.groups(poi),
        n_via=len(request.via),
        minutes=request.time_limit,
    )


def _by_minute(chooser: Chooser, poi: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the stay, the reward and the wait, by POI and minute of getting there."""
    pois, request, clock = chooser.X.pois, chooser.request, chooser.request.clock
    usual = chooser.places.stay[chooser.places.index(poi)][:, None]
    if clock is None:
        return usual, np.zeros(usual.shape), 0 * usual
    times, time = np.unique(clock // (HOUR // 2), return_inverse=True)
    reward = chooser.timeliness(poi, times * (HOUR // 2)).take(time, axis=1)
    if (pois.hours[poi] < 0).all():
        stay = usual.repeat(len(clock), axis=1)
        return stay, reward, 0 * stay
    stay = stays_by_minute(pois, poi, usual[:, 0], len(request.via), clock)
    reward += CUT_SHORT * np.log(stay.clip(min=1) / usual)
    until_open = minutes_until(stay > 0).clip(max=MAX_MINUTES)
    wait = np.where(until_open <= LONGEST_WAIT, until_open, 0)
    entered = np.arange(len(clock)) + wait
    stay, reward = (np.take_along_axis(a, entered, 1) for a in (stay, reward))
    shut = SHUT + SHUT_AN_HOUR_LONGER * until_open / 60
    return stay, np.where(stay > 0, reward + HOUR_WAITED * wait / 60, shut), wait


def _variety(chooser: Chooser, poi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rewards for having two POIs, and for going from one to the other.

    Sameness matters less where there are few kinds to choose from, as on a pub crawl.
    """
    request, pois = chooser.request, chooser.X.pois
    ends = [request.start.poi, -1 if request.end is None else request.end.poi]
    kind, (start, end) = (variety_of(pois, p) for p in (poi, np.array(ends)))
    matters = min((len(np.unique(kind)) - 1) / request.length, 1)
    again, in_a_row = SAME_KIND if request.n_stops else SAME_KIND_IN_SPARE_TIME

    def sameness(a: np.ndarray, b: np.ndarray, meal: float, other: float) -> np.ndarray:
        same = (a[:, None] == b) & (b != NO_KIND)
        return matters * same * np.where(b == MEAL, meal, other)

    second_meal = 0 if chooser.keeps_customs else SECOND_MEAL / request.length
    pair = sameness(kind, kind, second_meal, again)
    np.fill_diagonal(pair, 0)
    sources, targets = np.append(kind, start), np.append(kind, end)
    eats = np.append(pois.purpose(poi) == "food", False)
    after = sameness(sources, targets, MEAL_AFTER_MEAL, in_a_row)
    food_again = FOOD_AFTER_FOOD * chooser.keeps_customs * np.outer(eats, eats)
    return pair, np.minimum(after, food_again)


def _moves(chooser: Chooser, poi: np.ndarray, km: np.ndarray) -> np.ndarray:
    """Return the log of each leg's chance, less the median of all legs."""
    start, end = chooser.ends
    source, target = np.append(poi, start.anchor), np.append(poi, end.anchor)
    source, target = np.broadcast_arrays(source[:, None], target)
    move = move_features(chooser.counts, source, target, km) @ chooser.weights.move
    move -= np.median(move)
    move[:, -1] *= chooser.request.end is not None
    return move


def make_plan(chooser: Chooser) -> Plan:
    """Return the best plan, or raise an `InputError` that names what prevents one."""
    request, qualified = chooser.request, chooser.qualified
    _check_the_direct_walk(chooser)
    _check_enough(chooser, len(qualified))
    if plan := _best_plan(chooser, qualified):
        return plan
    error = _obstacle(chooser, qualified)
    if request.n_stops or len(request.via) or request.end is None:
        raise error
    problem, cure = error.parts
    words: Text = [*problem, " The plan goes straight to the end."]
    warn(InputWarning(words, cure, parameter=error.parameter))
    return _direct(chooser)


def check_the_ends(chooser: Chooser) -> None:
    """Refuse a start or an end from which no possible stop is within a day's walk."""
    request = chooser.request
    stops = chooser.X.pois.xyz[np.append(chooser.qualified, request.via)]
    for name, spot in {"start": request.start, "end": request.end}.items():
        if spot is None or not len(stops):
            continue
        km = distance_km(spot.xyz, stops[np.argmax(stops @ spot.xyz)])
        if walk_minutes(DETOUR_FACTOR * km, request.speed_kmh) > MAX_MINUTES:
            raise InputError(
                [
                    Argument(name),
                    f" is {km:,.0f} km from the nearest place that could be a stop, "
                    "which is over a day's walk.",
                ],
                "Give a place in the area of the stops; a point has its latitude first.",
                parameter=name,
            )


def _best_plan(chooser: Chooser, qualified: np.ndarray) -> Plan | None:
    """Search among the most promising POIs, and then more thoroughly among more.

    A plan with a leg that is too long is the last resort.
    """
    request, plan = chooser.request, None
    if request.n_stops == 0:
        return _direct(chooser)
    for is_thorough in False, True:
        poi, score = chooser.shortlist(qualified, with_quickest=is_thorough)
        if len(poi) < (request.n_stops or 1):
            continue
        problem = problem_of(chooser, poi, score)
        search = any_route if is_thorough and plan is None else best_route
        route = search(problem, request.n_stops or 1, request.n_stops or MAX_STOPS)
        if route is not None:
            km = request.legs(chooser.X.pois.xyz[poi[route]])
            km = np.roll(km, 1, axis=0).diagonal()  # the start's row first
            plan = Plan(poi[route], km, *problem.times(route))
            if km.max() <= request.longest_leg_km:
                break
    return plan


def check_the_legs(request: TripRequest, plan: Plan) -> None:
    """Refuse a plan that breaks ``max_leg_km``; if none was given, warn of a long leg."""
    if plan.km.max() <= request.longest_leg_km * (1 + 1e-9):
        return
    problem = (
        f"No plan was found whose legs are at most {request.easy_leg_km:.3g} km. The "
        f"best has one of {plan.km.max():,.1f} km."
    )
    cure: Text = ["Raise ", Argument("max_leg_km"), ", or start nearer to the stops."]
    if request.max_leg_km is not None:
        raise InputError(problem, cure, parameter="max_leg_km")
    warn(InputWarning(problem, cure, parameter="max_leg_km"))


def _direct(chooser: Chooser) -> Plan:
    km = chooser.request.legs(np.empty((0, 3)))[0]
    arrive = walk_minutes(km, chooser.request.speed_kmh).astype(np.int64)
    return Plan(np.empty(0, dtype=np.int64), km, arrive, 0 * arrive, 0 * arrive)


def _check_the_direct_walk(chooser: Chooser) -> None:
    direct = _direct(chooser)
    if direct.arrive[-1] > chooser.request.time_limit:
        what = f"The walk of {direct.km[-1]:,.1f} km from the start to the end"
        raise _too_long(chooser.request, what, direct.arrive[-1], "")


def _check_enough(chooser: Chooser, n_qualified: int) -> None:
    """Refuse ``via`` against ``max_per``, and conditions that leave too few POIs."""
    request = chooser.request
    members, most = chooser.groups(request.via)
    if (members.sum(axis=0) > most).any():
        via, max_per = Argument("via"), Argument("max_per")
        raise InputError(
            [via, " has more stops of a kind than ", max_per, " allows."],
            "Drop some of them, or allow more.",
            parameter="max_per",
        )
    n, wanted = n_qualified + len(request.via), request.n_stops
    if n >= (1 if wanted is None else wanted):
        return
    asked: Text = [] if wanted is None else [", but ", Argument("n_stops", wanted)]
    problem = [f"{n} place(s) qualify as stops", *asked, "."]
    if request.conditions:
        named = [p for name in request.conditions for p in (" or ", Argument(name))]
        cure: Text = ["Loosen ", *named[1:], "."]
    else:
        cure = [
            "A stop is public, not closed, and has coordinates. List more venues in a "
            "catalogue, as ",
            Argument("pois"),
            ", with private=False.",
        ]
    raise InputError(problem, cure, parameter=next(iter(request.conditions), "n_stops"))


def _obstacle(chooser: Chooser, qualified: np.ndarray) -> InputError:
    """Find the limit at fault, from the quickest plan without hours or a duration."""
    request = chooser.request
    n_stops = request.n_stops or max(len(request.via), 1)
    what = f"{n_stops} stop(s)" + (" that include via" if len(request.via) else "")
    free = chooser.asked_for(n_stops=n_stops, clock=None, minutes=None)
    problem = problem_of(free, *free.shortlist(qualified, with_quickest=True))
    route = any_route(problem.hurried(), n_stops, n_stops)
    if route is None:
        return InputError(
            [f"No plan with {what} was found within ", Argument("max_per"), "."],
            "Allow more of a kind, or ask for fewer stops.",
            parameter="max_per",
        )
    minutes = problem.times(route)[0][-1]
    if request.clock is None or minutes > request.time_limit:
        quickest = f"The quickest plan found with {what}"
        return _too_long(request, quickest, minutes, "ask for fewer stops, ")
    at = Argument("at", spell_time(request.clock[0], is_instant=False))
    return InputError(
        [f"No plan with {what} was found within the opening hours from ", at, "."],
        f"A plan waits {LONGEST_WAIT // 60} hours at most. Start at another time, or ask "
        "for other stops.",
        parameter="at",
    )


def _too_long(
    request: TripRequest, what: str, minutes: int, other_cure: str
) -> InputError:
    limit: Text = [Argument("duration"), f" allows {_spelled(request.time_limit)}."]
    if request.minutes is None:
        limit = ["a trip with ", Argument("at"), " lasts a day at most."]
    return InputError(
        [f"{what} takes {_spelled(minutes)}, but ", *limit],
        [f"Allow more time, {other_cure}or raise ", Argument("speed_kmh"), "."],
        parameter="duration",
    )


def _spelled(minutes: int) -> str:
    return f"{minutes // 60:,} h {minutes % 60} min".removeprefix("0 h ")
